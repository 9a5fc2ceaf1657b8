"""One claimed run, from its launch to its publication. Every way out of it ends the run exactly once."""

import logging
import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from turnlog.capabilities.history.record.publication import interruption
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.model.errors import BUG, Code, Failure, TurnlogError
from turnlog.model.events import CANCELLED, Answered, Asked, Called, Decided, Event, Logged, Outcome, Reported, Said
from turnlog.model.records import Ask, Native, Run
from turnlog.model.states import RunStatus
from turnlog.model.updates import settled
from turnlog.storage import crashpoints
from turnlog.storage.outbox import Ending

from ..approvals.pending import Approvals
from ..approvals.policy import Policy
from ..files import Changes
from ..machinery import Machinery
from ..processes.environment import child_environment
from ..providers.base import AskResponse, ContextLost
from ..providers.conversation import Conversation
from ..providers.terminals import resume_command
from ..supervision.retries import briefly, persistently
from .children import end_children
from .preparation import Prepared, briefed, prepare
from .receipts import closing_update, edited_paths
from .timers import Timer

logger = logging.getLogger(__name__)


class Execution:
    """It is its conversation's `Listener`. It is never cancelled in the ordinary course: `abort` ends it."""

    def __init__(self, parts: Machinery, run: Run) -> None:
        self._parts = parts
        self._run = run
        self._recorder = Recorder(run, parts.redactor, parts.store.now)
        self._aborted: Outcome | None = None
        self._preparing = anyio.CancelScope()
        self._conversation: Conversation | None = None
        self._prepared: Prepared | None = None
        self._approvals: Approvals | None = None
        self._snapshot: anyio.Event | None = None
        self._step_timer = Timer()
        self._run_timer = Timer()
        self._tasks: TaskGroup
        self._sent = False
        self._seen_running = False
        self._accepted = False
        self._cut_over = False
        self._ended = False
        self._shutting_down = False

    @property
    def waiting(self) -> bool:
        return not self._ended and self._approvals is not None and self._approvals.waiting

    def has_call(self, key: str) -> bool:
        return self._recorder.has_call(key)

    async def deliver_answers(self) -> None:
        if self._approvals:
            await self._approvals.deliver()

    def abort(self, outcome: Outcome) -> None:
        self._aborted = self._aborted or outcome
        self._preparing.cancel()
        if self._conversation:
            self._conversation.abort(outcome)

    def interrupt(self) -> None:
        self._shutting_down = True
        run = replace(self._run, dispatched_at=0 if self._sent else None)
        self.abort(Outcome.failed(interruption(run, "turnlog was shut down")))

    async def run(self) -> None:
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._step_timer.run)
            self._tasks.start_soon(self._run_timer.run)
            outcome = await self._outcome()
            self._ended = True
            if self._snapshot:
                await self._snapshot.wait()
            self._tasks.cancel_scope.cancel()
        if self._sent:
            await end_children(self._parts, self._run.id, shutting_down=self._shutting_down)
        await self._publish(outcome)

    async def _outcome(self) -> Outcome:
        try:
            return await self._play()
        except TurnlogError as error:
            return Outcome.failed(error.failure)
        except OSError as error:
            message = f"The turn could not be set up: {error}. Check the disk, then send it again."
            return Outcome.failed(Failure(Code.STORAGE_UNAVAILABLE, message, retryable=not self._sent))
        except Exception:
            logger.exception("The run %s hit a bug", self._run.id)
            return Outcome.failed(BUG)

    async def _play(self) -> Outcome:
        with self._preparing:
            prepared = self._prepared = await persistently(prepare, self._parts, self._run)
            folder = await self._folder(prepared)
        if self._aborted:
            return self._aborted
        self._snapshot = anyio.Event()
        self._tasks.start_soon(self._take_snapshot, folder, self._snapshot)
        try:
            return await self._converse(prepared, folder, native=True)
        except ContextLost as lost:
            self.emit(Logged(f"[The CLI could not continue its own session, so it gets a digest: {lost}]\n"))
            return await self._converse(prepared, folder, native=False)

    async def _folder(self, prepared: Prepared) -> Path:
        parts, seconds = self._parts, prepared.turn.timeout_seconds
        environment = child_environment(parts.config)
        folder = await parts.files.prepare(
            parts.owner,
            self._run,
            prepared.session,
            setup=prepared.workspace.setup,
            environment=environment,
            emit=self.emit,
        )
        self._run = self._recorder.run = replace(self._run, folder=str(folder))
        self._recorder.note(folder=str(folder))
        late = (
            f"The turn ran past its limit of {seconds:g} s. Read the receipt, then resume with more `timeoutSeconds`."
        )
        self._run_timer.set(seconds, lambda: self._time_out(late))
        policy = Policy(
            access=prepared.spec.access,
            folder=folder,
            attachments=parts.state.attachments(prepared.session.id),
            allow=prepared.workspace.allow,
            granted=set(prepared.granted),
        )
        self._approvals = Approvals(
            parts, policy, self._recorder, self._tasks, self.emit, lambda: self._run_timer.hold(self.waiting)
        )
        return folder

    async def _take_snapshot(self, folder: Path, taken: anyio.Event) -> None:
        """Beside the CLI's start-up. The prompt waits for it."""
        try:
            await anyio.to_thread.run_sync(self._parts.files.begin, self._parts.owner, self._run, folder)
        finally:
            taken.set()

    async def _converse(self, prepared: Prepared, folder: Path, *, native: bool) -> Outcome:
        with anyio.CancelScope() as self._preparing:
            if not self._aborted:
                spec, context = await persistently(briefed, self._parts, prepared, folder, native)
        if self._aborted:
            return self._aborted
        self._recorder.note(context=context)
        if spec.resume and not spec.resume.fork:
            self.emit(Reported(native=Native(spec.resume.native.session_id, spec.resume.native.path)))
        seconds = self._parts.config.launch_seconds
        slow = f"{prepared.setup.provider.label} was not ready within {seconds:g} s. Run `turnlog doctor`."
        self._step_timer.set(seconds, lambda: self._time_out(slow))
        self._conversation = Conversation(prepared.setup.provider, spec, self)
        return await self._conversation.run()

    def _time_out(self, message: str) -> None:
        self.abort(Outcome.failed(Failure(Code.TIMEOUT, message, retryable=not self._sent)))

    async def dispatching(self) -> None:
        parts = self._parts
        self._step_timer.set(math.inf)
        crashpoints.reached("launch")
        if self._snapshot:
            await self._snapshot.wait()
        await parts.commits.flush(self._run.id)
        if not await persistently(parts.store.mark_dispatched, parts.owner, self._run.id, parts.lease.id):
            self.abort(CANCELLED)
            await anyio.sleep_forever()
        self._sent = True
        crashpoints.reached("dispatch")
        self._step_timer.set(parts.config.dispatch_seconds, self._dispatch_overdue)

    def _dispatch_overdue(self) -> None:
        if self._seen_running:
            self._accept()
        else:
            seconds = self._parts.config.dispatch_seconds
            self._time_out(f"The CLI did not take the prompt within {seconds:g} s. Check the receipt, then resume.")

    async def accepted(self) -> None:
        self._accept()

    def _accept(self) -> None:
        if not self._accepted:
            self._accepted = True
            self._step_timer.set(math.inf)
            self._tasks.start_soon(self._commit_cut_over)

    async def _commit_cut_over(self) -> None:
        try:
            await persistently(self._parts.store.cut_over, self._parts.owner, self._run.id)
        except Exception:
            logger.exception("The cut-over of %s is left to its publication", self._run.id)
            return
        self._cut_over = True
        crashpoints.reached("cut-over")

    def emit(self, event: Event) -> None:
        if self._ended:
            return  # a late answer: the recorder now belongs to the thread that publishes
        self._recorder.feed(event)
        native = event.native if isinstance(event, Reported) else None
        if native and self._prepared:
            command = resume_command(self._prepared.setup, native, self._run.folder or "")
            self._recorder.note(resume_command=command and self._parts.redactor.text(command))
        self._seen_running |= self._sent and isinstance(event, Said | Answered | Called | Asked)
        urgent = native is not None or isinstance(event, Called | Asked | Decided)
        self._parts.commits.touch(self._parts.owner, self._recorder, urgent=urgent)

    def ask(self, key: str, ask: Ask, reply: Callable[[AskResponse], None], call_key: str | None) -> None:
        if self._approvals:
            self._approvals.ask(key, ask, reply, call_key)

    def withdraw(self, key: str) -> None:
        if self._approvals:
            self._approvals.withdraw(key)

    async def room(self) -> None:
        await self._parts.commits.room(self._recorder)

    async def _publish(self, outcome: Outcome) -> None:
        parts, recorder = self._parts, self._recorder
        if outcome.error and outcome.error.retryable and self._sent and recorder.call_count:
            outcome = Outcome.failed(replace(outcome.error, retryable=False))  # its tools would run again
        changes = Changes(files=())
        if self._snapshot:
            edited = edited_paths(recorder.calls)
            changes = await anyio.to_thread.run_sync(lambda: parts.files.close(self._run, edited=edited))
        stored = await briefly(parts.store.get_run, parts.owner, self._run.id)
        earlier = parts.commits.release(recorder)
        accepted = self._accepted or self._seen_running or outcome.status is RunStatus.COMPLETED

        def publish() -> None:
            shutil.rmtree(parts.state.scratch / self._run.id, ignore_errors=True)
            last = closing_update(recorder, outcome, changes)
            updates = (*earlier, settled(last, stored) if stored else last)
            parts.publisher.publish(Ending(parts.owner, updates, recorder.call_count, accepted and not self._cut_over))

        await anyio.to_thread.run_sync(publish)
        parts.signals.send(self._run.id)  # the store does not, if it is down
