"""What a program holds while it records a run. Any thread may use these, and none of them waits for the store."""

import itertools
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Literal, Self

from turnlog.model.clock import Clock, wall_clock
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.events import (
    CANCELLED,
    COMPLETED,
    Answered,
    Asked,
    Called,
    Decided,
    Event,
    Logged,
    Outcome,
    Reported,
)
from turnlog.model.records import Answer, Ask, AskKind, Decision, ToolKind, Usage
from turnlog.model.states import CallStatus, InteractionStatus

from .redaction.redactor import Redactor, described

Kind = Literal["execute", "read", "edit", "search", "fetch", "other"]
Reply = Literal["accepted", "declined", "cancelled", "failed"]

_DECISIONS = {"accepted": Decision.ALLOW, "declined": Decision.DENY}


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, TurnlogError):
        return error.failure
    code = Code.TIMEOUT if isinstance(error, TimeoutError) else Code.INTERNAL_ERROR
    return Failure(code, f"{type(error).__name__}: {described(error)}".removesuffix(": "))


class Sink:
    """Where a run's events go. This one takes none, for a run that is not being recorded."""

    redactor = Redactor()
    clock: Clock = staticmethod(wall_clock)

    def has_room(self) -> bool:
        """Whether something new may begin."""
        return False

    def feed(self, *events: Event, **facts: Any) -> None: ...

    def end(self, outcome: Outcome) -> None: ...

    def text(self, value: object) -> str:
        return value if isinstance(value, str) else self.redactor.json(value)


_NOWHERE = Sink()


class OpenCall:
    """A tool call. In a `with` block it ends by itself: failed on an exception, cancelled on a cancellation."""

    def __init__(self, sink: Sink, key: str) -> None:
        self.result: object = None
        """Text, or any value, which is stored as JSON."""
        self.exit_code: int | None = None
        """One other than 0 makes the call `failed`."""
        self._sink = sink
        self._key = key

    def end(self, status: Literal["completed", "failed", "denied", "cancelled"] = "completed") -> None:
        """The first end wins."""
        ending, sink, self._sink = CallStatus(status), self._sink, _NOWHERE
        if sink is not _NOWHERE:
            result = None if self.result is None else sink.text(self.result)
            sink.feed(Called(key=self._key, status=ending, result=result, exit_code=self.exit_code))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception):
            self.result = failure_of(error).message if self.result is None else self.result
            self.end("failed")
        else:
            self.end("cancelled" if error else "completed")


class OpenInteraction:
    """A question or a permission request. Its run is `waiting` until it is answered."""

    def __init__(self, sink: Sink, key: str) -> None:
        self._sink = sink
        self._key = key

    def answer(self, status: Reply, message: object = None, *, by: str | None = None) -> None:
        """The first answer wins."""
        sink = self._sink
        answer = Answer(
            status=InteractionStatus(status),
            at=sink.clock(),
            decision=_DECISIONS.get(status),
            message=None if message is None else sink.text(message),
            decided_by=by and sink.redactor.text(by),
        )
        sink.feed(Decided(self._key, answer))


class OpenRun:
    """A run that is being recorded. In a `with` block it ends by itself, as an `OpenCall` does."""

    def __init__(self, run_id: str | None = None, sink: Sink = _NOWHERE) -> None:
        self.id = run_id
        """`None` if it is not being recorded. Its methods then do nothing."""
        self.result: object = None
        """Text, or any value, which is stored as JSON."""
        self._sink = sink
        self._next_key: Callable[[], int] = itertools.count().__next__

    def tool_call(
        self,
        name: str,
        arguments: object = None,
        *,
        kind: Kind = "other",
        title: str | None = None,
        paths: Sequence[str] = (),
    ) -> OpenCall:
        key = str(self._next_key())
        touched = (paths,) if isinstance(paths, str) else tuple(map(str, paths))
        called = Called(key=key, name=name, kind=ToolKind(kind), title=title, arguments=arguments, paths=touched)
        return OpenCall(self._begin(called), key)

    def ask(
        self,
        title: str,
        *,
        kind: Literal["question", "permission"] = "question",
        detail: object = None,
        options: Sequence[str] = (),
    ) -> OpenInteraction:
        """Record that the program asks its user something. It does the asking itself."""
        key = str(self._next_key())
        text = None if detail is None else self._sink.text(detail)
        ask = Ask(kind=AskKind(kind), title=title, detail=text, options=tuple(options))
        return OpenInteraction(self._begin(Asked(key=key, ask=ask)), key)

    def log(self, text: str) -> None:
        """Add to the run's `output`, as it is: end each line yourself."""
        self._begin(Logged(self._sink.text(text)))

    def report(self, *, model: str | None = None, usage: Usage | None = None) -> None:
        """`usage` is that of the whole run, and replaces any that was reported before."""
        self._sink.feed(Reported(model=model, usage=usage))

    def complete(self) -> None:
        self.end(COMPLETED)

    def fail(self, error: str | BaseException) -> None:
        self.end(Outcome.failed(Failure(Code.PROVIDER_ERROR, error) if isinstance(error, str) else failure_of(error)))

    def cancel(self) -> None:
        self.end(CANCELLED)

    def end(self, outcome: Outcome) -> None:
        """The first end wins. Calls and interactions that are still open become `cancelled`."""
        sink, self._sink = self._sink, _NOWHERE
        if self.result is not None and sink is not _NOWHERE:
            sink.feed(Answered(sink.text(self.result)))
        sink.end(outcome)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception):
            self.fail(error)
        else:
            self.end(CANCELLED if error else COMPLETED)

    def _begin(self, event: Event) -> Sink:
        """Record the start of a call or a request, and give the sink for its later events."""
        if not self._sink.has_room():
            return _NOWHERE
        self._sink.feed(event)
        return self._sink
