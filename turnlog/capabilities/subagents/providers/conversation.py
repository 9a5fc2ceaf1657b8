"""Connects a driver to its CLI's process, and turns whatever the CLI does into exactly one outcome."""

import codecs
import json
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from pkgutil import resolve_name
from typing import Protocol

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from turnlog.model import limits
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.events import CANCELLED, COMPLETED, Called, Event, Logged, Outcome, Reported
from turnlog.model.records import Ask, Json, Usage
from turnlog.model.spending.caps import Caps, tokens_of

from ..processes.guarded import Guarded, guarded
from .base import AskResponse, ContextLost, Driver, TurnSpec
from .declaration import Provider

logger = logging.getLogger(__name__)

_CANCEL_SECONDS = 1.0
_EXIT_SECONDS = 5.0  # after its turn, for a CLI to finish writing its own files
_DRAIN_SECONDS = 2.0
_LAST_WORDS_SECONDS = 3.0
_USAGE_SECONDS = 0.25
_STDERR_TAIL = 4000
_SKIPPED_CHARS = 2000
_MESSAGES_AT_ONCE = 100  # one read can hold thousands, and requests must be served meanwhile


class Meter:
    """What one turn has spent, held against its caps.

    A driver's sources lag behind one another, so the highest reading of each figure counts.
    """

    def __init__(self, caps: Caps, *, cli_caps_cost: bool) -> None:
        self._before = caps
        self._during_turn = replace(caps, max_cost_usd=None) if cli_caps_cost else caps
        self._spent = Usage()

    @property
    def caps(self) -> Caps:
        """With this turn's spending added."""
        return self._before.after(self._spent)

    def add(self, reading: Usage) -> Failure | None:
        """A reading is of the whole turn so far. Returns the failure for a cap that is now exceeded."""
        costs = [cost for cost in (self._spent.cost_usd, reading.cost_usd) if cost is not None]
        most = max(self._spent, reading, key=lambda usage: tokens_of(usage) or 0)
        self._spent = replace(most, cost_usd=max(costs, default=None))
        return self.caps.exceeded()

    def check(self, reading: Usage) -> Failure | None:
        """As `add`, for a reading during the turn. That must have each figure that only turnlog watches."""
        return self.add(reading) or self._during_turn.unmeasured(reading)

    def settle(self, outcome: Outcome) -> Outcome:
        """The last request may be the one that goes past a cap. The outcome must not depend on when that was seen."""
        failure = outcome == COMPLETED and (self.caps.exceeded() or self._before.unmeasured(self._spent))
        return Outcome.failed(failure) if failure else outcome


class LineReader:
    """Splits on the byte `\\n` alone, since JSON may hold Unicode's other line breaks as they are."""

    def __init__(self, limit: int = limits.LINE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> Iterator[Json | str]:
        """Each whole line, as a JSON object or else as text. Empty `data` means end of file, and ends the last line."""
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            self._keep(end)
            line = self._partial.decode(errors="replace").strip()
            self._partial = bytearray()
            if line:
                yield _message(line)
        self._keep(rest)

    def _keep(self, data: bytes) -> None:
        if len(self._partial) + len(data) > self._limit:
            self._partial = bytearray()
            raise TurnlogError(
                Code.LIMIT_EXCEEDED,
                f"The CLI wrote a line longer than the limit of {self._limit // limits.MIB} MiB. "
                "Resume, and ask for less output at a time.",
            )
        self._partial += data


def _message(line: str) -> Json | str:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return line
    return value if isinstance(value, dict) else line


class Listener(Protocol):
    """The run's side of a conversation."""

    def emit(self, event: Event) -> None: ...

    def ask(self, key: str, ask: Ask, reply: Callable[[AskResponse], None], call_key: str | None) -> None: ...

    def withdraw(self, key: str) -> None: ...

    async def room(self) -> None:
        """Return once more events can be taken. Until then the CLI is not read, which bounds memory."""

    async def dispatching(self) -> None:
        """The CLI is ready. The prompt's first byte follows once this returns."""

    async def accepted(self) -> None:
        """The CLI has the prompt."""


class Conversation:
    """One process, one turn. It is the driver's `Link`."""

    def __init__(self, provider: Provider, spec: TurnSpec, listener: Listener) -> None:
        self._spec = spec
        self._listener = listener
        self._driver: Driver = resolve_name(provider.driver)(spec, self)
        self.meter = Meter(spec.caps, cli_caps_cost=self._driver.caps_cost)
        self._called = anyio.Event()
        self._outgoing: deque[bytes] = deque()
        self._outgoing_bytes = 0
        self._posted = anyio.Event()
        self._flushed = anyio.Event()
        self._steps = anyio.CancelScope()
        self._outcome: Outcome | None = None
        self._lost: ContextLost | None = None
        self._sent = False
        self._cli_done = anyio.Event()
        """The CLI itself ended the turn, or exited."""
        self._received = 0
        self._stderr = ""
        self._stderr_done = anyio.Event()
        self._stdout_done = anyio.Event()
        self._tasks: TaskGroup

    def post(self, message: Json) -> None:
        line = json.dumps(message, separators=(",", ":")).encode() + b"\n"
        self._outgoing_bytes += len(line)
        if self._outgoing_bytes > limits.LINE_BYTES:
            self.abort(Outcome.failed(Failure(Code.PROVIDER_ERROR, "The CLI stopped reading its input.")))
            return
        self._outgoing.append(line)
        self._posted.set()

    async def flush(self) -> None:
        while self._outgoing:
            self._flushed = anyio.Event() if self._flushed.is_set() else self._flushed
            await self._flushed.wait()

    def emit(self, event: Event) -> None:
        if isinstance(event, Called):
            self._called.set()
        elif isinstance(event, Reported) and event.usage and self._spec.caps:
            self._stop_for(self.meter.add(event.usage))
        self._listener.emit(event)

    def ask(self, key: str, ask: Ask, reply: Callable[[AskResponse], None], call_key: str | None = None) -> None:
        self._listener.ask(key, ask, reply, call_key)

    def withdraw(self, key: str) -> None:
        self._listener.withdraw(key)

    def end(self, outcome: Outcome) -> None:
        self._cli_done.set()
        self.abort(outcome)

    def abort(self, outcome: Outcome) -> None:
        """End the turn from our side, with this outcome unless it already has one."""
        self._outcome = self._outcome or outcome
        self._steps.cancel()

    def start_soon(self, work: Callable[[], Awaitable[None]]) -> None:
        self._tasks.start_soon(self._attempt, work)

    async def run(self) -> Outcome:
        """Play the turn, and return once no process of it is left. Raises `ContextLost` only before the prompt."""
        spec = self._spec
        try:
            launch = await anyio.to_thread.run_sync(self._driver.launch)
            command = [*spec.command, *launch.arguments]
            async with guarded(command, spec.folder, {**spec.environment, **launch.environment}, spec.run_id) as cli:
                await self._converse(cli)
        except TurnlogError as error:
            self.abort(Outcome.failed(error.failure))
        if self._lost:
            raise self._lost
        outcome = self._outcome or CANCELLED
        return self.meter.settle(await self._settle(outcome)) if self._sent else outcome

    async def _converse(self, cli: Guarded) -> None:
        async with anyio.create_task_group() as self._tasks:
            for pump in (self._write, self._read, self._read_stderr, self._watch_exit):
                self._tasks.start_soon(pump, cli)
            with self._steps:
                await self._attempt(self._take_steps)
            await self._wind_down(cli)
            self._tasks.cancel_scope.cancel()

    async def _take_steps(self) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        await self._driver.open()
        await self._listener.dispatching()
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._sent = True
        if self._spec.caps and self._driver.logs_usage:
            self.start_soon(self._follow_usage)
        await self._driver.send()
        await self._listener.accepted()
        await anyio.sleep_forever()

    async def _follow_usage(self) -> None:
        """A CLI logs a request when that ends, or when its calls do, so news of a call is a good time to look."""
        while self._outcome is None:
            with anyio.move_on_after(_USAGE_SECONDS):
                await self._called.wait()
            self._called = anyio.Event()
            self._hold_to_caps(await anyio.to_thread.run_sync(self._driver.logged_usage))

    def _hold_to_caps(self, usage: Usage | None) -> None:
        self._stop_for(self.meter.check(usage) if usage else None)

    def _stop_for(self, failure: Failure | None) -> None:
        if failure:
            self.abort(Outcome.failed(failure))

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except ContextLost as lost:
            self._lose(lost)
        except TurnlogError as error:
            self.abort(Outcome.failed(error.failure))
        except Exception as error:
            logger.exception("The driver of %s failed", self._spec.run_id)
            message = f"The CLI gave a reply that turnlog could not use ({error!r:.200}). Run `turnlog doctor`."
            self.abort(Outcome.failed(Failure(Code.PROVIDER_ERROR, message)))

    def _lose(self, lost: ContextLost) -> None:
        if self._outcome is None and not self._sent:
            self._lost = lost
        self.abort(Outcome.failed(Failure(Code.PROVIDER_ERROR, f"The CLI could not continue its session: {lost}")))

    async def _wind_down(self, cli: Guarded) -> None:
        """Protocol cancel, close stdin, then the guard's SIGTERM and SIGKILL."""
        if self._sent and not self._cli_done.is_set():
            with anyio.move_on_after(_CANCEL_SECONDS):
                await self._attempt(self._driver.cancel)
                await self._cli_done.wait()
        await self._hear_out()
        cli.stdin.close()
        if self._cli_done.is_set():
            with anyio.move_on_after(_EXIT_SECONDS):
                await cli.exit_code()
        await cli.end()
        with anyio.move_on_after(_DRAIN_SECONDS):
            await self._stdout_done.wait()
            await self._stderr_done.wait()

    async def _hear_out(self) -> None:
        if not (quiet := self._driver.quiet_seconds()):
            return
        with anyio.move_on_after(_LAST_WORDS_SECONDS):
            heard = None
            while heard != self._received:
                heard = self._received
                with anyio.move_on_after(quiet):
                    await self._stdout_done.wait()

    async def _settle(self, outcome: Outcome) -> Outcome:
        try:
            events, settled = await anyio.to_thread.run_sync(self._driver.settle, outcome)
        except Exception:
            logger.exception("Could not read the CLI's own record of %s", self._spec.run_id)
            return outcome
        for event in events:
            self.emit(event)
        return settled

    async def _write(self, cli: Guarded) -> None:
        while True:
            await self._posted.wait()
            self._posted = anyio.Event()
            while self._outgoing:
                if not await cli.stdin.write(self._outgoing[0]):
                    return  # its exit, or a timer, ends the turn
                self._outgoing_bytes -= len(self._outgoing.popleft())
            self._flushed.set()

    async def _read(self, cli: Guarded) -> None:
        reader = LineReader()
        try:
            while True:
                data = await cli.stdout.read()
                for count, message in enumerate(reader.feed(data), 1):
                    self._receive(message)
                    if count % _MESSAGES_AT_ONCE == 0:
                        await anyio.lowlevel.checkpoint()
                if not data:
                    break
                await self._listener.room()
        except TurnlogError as error:
            self.abort(Outcome.failed(error.failure))
            return
        finally:
            self._stdout_done.set()
        code = None
        with anyio.move_on_after(_DRAIN_SECONDS):
            code = await cli.exit_code()
            await self._stderr_done.wait()
        try:
            self.end(Outcome.failed(self._driver.explain_exit(code, self._stderr)))
        except ContextLost as lost:
            self._lose(lost)

    async def _watch_exit(self, cli: Guarded) -> None:
        """A killed guard leaves the CLI unguarded, with its output still open."""
        if await cli.exit_code() is None:
            self.abort(Outcome.failed(Failure(Code.INTERRUPTED, "The process that guards the CLI was killed.")))

    def _receive(self, message: Json | str) -> None:
        self._received += 1
        if isinstance(message, str):
            self.emit(Logged(f"[not a protocol message] {message[:_SKIPPED_CHARS]}\n", stderr=True))
            return
        try:
            self._driver.receive(message)
            if self._spec.caps:
                self._hold_to_caps(self._driver.usage())
        except ContextLost as lost:
            self._lose(lost)
        except TurnlogError as error:
            self.abort(Outcome.failed(error.failure))
        except Exception as error:  # noqa: BLE001 - no event of a CLI may fail its turn
            self.emit(Logged(f"[message not understood: {error!r:.200}]\n", stderr=True))

    async def _read_stderr(self, cli: Guarded) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while data := await cli.stderr.read():
            text = decoder.decode(data)
            self._stderr = (self._stderr + text)[-_STDERR_TAIL:]
            self.emit(Logged(text, stderr=True))
            await self._listener.room()
        self._stderr_done.set()
