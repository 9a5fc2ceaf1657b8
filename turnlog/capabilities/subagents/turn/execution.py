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

from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.record.publication import Publisher, interruption
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.record.writer import Writer
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import SteadyClock, wall_clock
from turnlog.model.dialects.failures import after_work
from turnlog.model.errors import BUG, Code, Failure, TurnlogError
from turnlog.model.events import CANCELLED, Answered, Asked, Called, Decided, Event, Logged, Outcome, Reported, Said
from turnlog.model.machines import Quota
from turnlog.model.records import Ask, Native, Run
from turnlog.model.states import RunStatus
from turnlog.model.updates import RunUpdate, settled
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.outbox import Ending

from ..answers.schemas import Judgement, judge
from ..approvals.pending import Approvals
from ..approvals.policy import Policy
from ..catalog.targets import Catalog
from ..checks.checker import Checker, Findings, may_check, without_checks
from ..files import Changes, Files, Timeline
from ..processes.environment import child_environment
from ..providers.base import AskResponse, ContextLost
from ..providers.conversation import Conversation
from ..providers.terminals import resume_command
from ..supervision.retries import briefly, persistently
from .fix_rounds import after_faults, answer_faults, check_faults, with_judgement
from .on_limit import after_limit
from .preparation import Prepared, briefed, prepare
from .receipts import closing_update
from .recording import TurnRecording
from .timers import Timer
from .watch import LookSchedule, Watch

logger = logging.getLogger(__name__)

_STOP_SECONDS = 20


class Execution:
    """Receives its CLI's events as the `Listener` of a `Conversation`. End it with `abort`, not by cancelling it."""

    def __init__(
        self,
        run: Run,
        *,
        store: Store,
        writer: Writer,
        publisher: Publisher,
        signals: Signals,
        redactor: Redactor,
        catalog: Catalog,
        files: Files,
        state: StateFolder,
        look_schedule: LookSchedule,
    ) -> None:
        self._run = run
        self._store = store
        self._publisher = publisher
        self._signals = signals
        self._redactor = redactor
        self._catalog = catalog
        self._files = files
        self._state = state
        self._look_schedule = look_schedule
        self._recorder = Recorder(run, redactor, SteadyClock(store.now, run.started_at or run.created_at))
        self._recording = TurnRecording(writer, self._recorder)
        self._aborted: Outcome | None = None
        self._preparing = anyio.CancelScope()
        self._conversation: Conversation | None = None
        self._prepared: Prepared | None = None
        self._approvals: Approvals | None = None
        self._snapshot: anyio.Event | None = None
        self._quotas: dict[str, Quota] = {}
        self._timeline: Timeline | None = None
        self._findings = Findings()
        self._step_timer = Timer()
        self._run_timer = Timer()
        self._tasks: TaskGroup
        self._watch: Watch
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
        return self._recorder.call(key) is not None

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
        try:
            await self._publish(await self._checked(await self._execute()))
        finally:
            self._recording.release()  # after a bug, the supervisor ends the run

    async def _execute(self) -> Outcome:
        async with anyio.create_task_group() as self._tasks:
            self._watch = Watch(self._tasks, self._look_schedule)
            self._tasks.start_soon(self._step_timer.run)
            self._tasks.start_soon(self._run_timer.run)
            outcome = await self._outcome()
            self._watch.release_asks()
            self._ended = True
            if self._snapshot:
                await self._snapshot.wait()
            self._tasks.cancel_scope.cancel()
        if outcome.status is RunStatus.COMPLETED and self._is_judged:
            await anyio.to_thread.run_sync(self._keep_answer)
        if self._sent:
            await _end_children(
                self._store, self._publisher, self._signals, self._run, shutting_down=self._shutting_down
            )
        return outcome

    @property
    def _is_judged(self) -> bool:
        """Whether checks or a validation may come between the agent's end and the run's."""
        return bool((prepared := self._prepared) and (prepared.workspace.checks or prepared.turn.result_schema))

    def _keep_answer(self) -> None:
        if answer := self._recorder.answer():
            self._publisher.keep_answer(self._run.id, answer)

    async def _checked(self, outcome: Outcome) -> Outcome:
        """The outcome once the workspace's checks are done. Only an `abort` that cuts them short changes it."""
        if not (outcome.status is RunStatus.COMPLETED and (prepared := self._prepared)):
            return outcome
        if not prepared.workspace.checks:
            self._findings = without_checks(prepared)
            return outcome
        checker = Checker(
            run=self._run,
            prepared=prepared,
            store=self._store,
            files=self._files,
            redactor=self._redactor,
            recording=self._recording,
            environment=child_environment(self._catalog.config),
        )
        await anyio.to_thread.run_sync(self._files.settle, self._run, self._timeline)
        with anyio.CancelScope() as self._preparing:
            if not self._aborted:
                self._findings = await checker.findings()
                return outcome
        return self._aborted if self._aborted and may_check(prepared) else outcome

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
            prepared = self._prepared = await persistently(
                prepare, self._store, self._catalog, self._files, self._state, self._run
            )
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
        seconds = prepared.turn.timeout_seconds
        environment = child_environment(self._catalog.config)
        folder = await self._files.prepare(
            LOCAL_OWNER,
            self._run,
            prepared.session,
            copy=prepared.workspace.copy,
            setup=prepared.workspace.setup,
            environment=environment,
            emit=self.emit,
            starts_from=prepared.turn.starts_from,
        )
        self._run = self._recorder.run = replace(self._run, folder=str(folder))
        self._recording.feed(folder=str(folder))
        late = (
            f"The turn ran past its limit of {seconds:g} s. Read the receipt, then resume with more `timeoutSeconds`."
        )
        self._run_timer.set(seconds, lambda: self._time_out(late))
        policy = Policy(
            access=prepared.spec.access,
            folder=folder,
            attachments=self._state.attachments(prepared.session.id),
            allow=prepared.workspace.allow,
            granted=set(prepared.granted),
        )
        self._approvals = Approvals(
            self._store,
            self._redactor,
            policy,
            self._recorder,
            self._tasks,
            emit=self.emit,
            flush=self._recording.flush,
            on_change=self._waiting_changed,
        )
        return folder

    def _waiting_changed(self) -> None:
        self._run_timer.hold(self.waiting)
        self._watch.set_waiting(self.waiting)

    async def _take_snapshot(self, folder: Path, taken: anyio.Event) -> None:
        """Take the opening snapshot while the CLI starts. The prompt waits for it."""
        try:
            self._timeline = await anyio.to_thread.run_sync(self._files.begin, LOCAL_OWNER, self._run, folder)
        finally:
            taken.set()

    async def _converse(self, prepared: Prepared, folder: Path, *, native: bool) -> Outcome:
        with anyio.CancelScope() as self._preparing:
            if not self._aborted:
                spec, context = await persistently(briefed, self._store, prepared, folder, native)
        if self._aborted:
            return self._aborted
        self._recording.feed(context=context)
        if spec.resume and not spec.resume.fork:
            self.emit(Reported(native=Native(spec.resume.native.session_id, spec.resume.native.path)))
        seconds = self._catalog.config.launch_seconds
        slow = f"{prepared.setup.provider.label} was not ready within {seconds:g} s. Run `turnlog doctor`."
        self._step_timer.set(seconds, lambda: self._time_out(slow))
        self._conversation = Conversation(prepared.setup.provider, spec, self)
        return await self._conversation.run()

    def _time_out(self, message: str) -> None:
        self.abort(Outcome.failed(Failure(Code.TIMEOUT, message, retryable=not self._sent)))

    async def dispatching(self) -> None:
        self._step_timer.set(math.inf)
        crashpoints.reached("launch")
        if self._snapshot:
            await self._snapshot.wait()
        await self._recording.flush()
        if not await persistently(self._store.mark_dispatched, LOCAL_OWNER, self._run.id, self._run.lease_id or ""):
            self.abort(CANCELLED)
            await anyio.sleep_forever()
        self._sent = True
        crashpoints.reached("dispatch")
        self._watch.start(self._timeline)
        self._step_timer.set(self._catalog.config.dispatch_seconds, self._dispatch_overdue)

    def _dispatch_overdue(self) -> None:
        if self._seen_running:
            self._accept()
        else:
            seconds = self._catalog.config.dispatch_seconds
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
            await persistently(self._store.cut_over, LOCAL_OWNER, self._run.id)
        except Exception:
            logger.exception("That the CLI took the prompt of %s will be stored with its end", self._run.id)
            return
        self._cut_over = True
        crashpoints.reached("cut-over")

    def emit(self, event: Event) -> None:
        if self._ended:
            return  # a late answer, which must not change the receipt that is being made
        if isinstance(event, Called) and event.at:  # a parser has only this machine's clock
            event = replace(event, at=self._recorder.clock() - max(0, wall_clock() - event.at))
        if isinstance(event, Reported):
            self._quotas |= {quota.window: quota for quota in event.quotas}
        native = event.native if isinstance(event, Reported) else None
        if native and self._prepared:
            command = resume_command(self._prepared.setup, native, self._run.folder or "")
            self._recording.feed(resume_command=command and self._redactor.text(command))
        self._seen_running |= self._sent and isinstance(event, Said | Answered | Called | Asked)
        calls_before = self._recorder.call_count
        self._recording.feed(event, urgent=native is not None or isinstance(event, Called | Asked | Decided))
        if isinstance(event, Called) and (call := self._recorder.latest_call):
            self._watch.called(event, call, new=self._recorder.call_count > calls_before)

    def ask(self, key: str, ask: Ask, reply: Callable[[AskResponse], None], call_key: str | None) -> None:
        if approvals := self._approvals:
            call = self._recorder.call(call_key) if call_key else None
            self._watch.ask(call, ask, reply, lambda answer: approvals.ask(key, ask, answer, call_key))

    def withdraw(self, key: str) -> None:
        if self._approvals:
            self._watch.release_asks()
            self._approvals.withdraw(key)

    async def room(self) -> None:
        with self._watch.not_reading():
            await self._recording.room()

    def _judgement(self, outcome: Outcome) -> Judgement | None:
        """Of the answer of a turn that completed and has a schema. It blocks."""
        schema = self._prepared.turn.result_schema if self._prepared else None
        if schema is None or outcome.status is not RunStatus.COMPLETED:
            return None
        return judge(self._recorder.true_answer, schema, self._redactor)

    def _with_what_follows(self, last: RunUpdate, judged: Judgement | None, *, accepted: bool) -> RunUpdate:
        """The last update, with any turn that is to continue this one. It blocks."""
        if not (last.end and self._prepared):
            return last
        self._catalog.limits.learn(self._run.provider or "", last.end, list(self._quotas.values()))
        turn = self._prepared.turn
        caps = self._conversation.meter.caps if self._conversation and turn.caps else turn.caps
        prepared = replace(self._prepared, run=self._run, turn=replace(turn, caps=caps))
        faults = [*check_faults(self._findings, prepared), *answer_faults(judged, last.end, turn)]
        end = with_judgement(after_faults(last.end, faults, prepared, self._redactor), judged)
        return replace(last, end=after_limit(end, prepared, self._catalog, self._redactor, accepted=accepted))

    async def _publish(self, outcome: Outcome) -> None:
        recorder = self._recorder
        if outcome.error and outcome.error.retryable and self._sent and recorder.call_count:
            outcome = Outcome.failed(after_work(outcome.error))
        changes = Changes(files=())
        if self._snapshot:
            changes = await anyio.to_thread.run_sync(self._files.close, self._run, self._timeline)
        stored = await briefly(self._store.get_run, LOCAL_OWNER, self._run.id)
        earlier = self._recording.release()
        accepted = self._accepted or self._seen_running or outcome.status is RunStatus.COMPLETED

        def publish() -> None:
            shutil.rmtree(self._state.scratch / self._run.id, ignore_errors=True)
            workspace = self._prepared.workspace if self._prepared else None
            judged = self._judgement(outcome)
            last = closing_update(recorder, outcome, changes, findings=self._findings, workspace=workspace)
            last = self._with_what_follows(last, judged, accepted=accepted)
            updates = (*earlier, settled(last, stored) if stored else last)
            self._publisher.publish(Ending(LOCAL_OWNER, updates, recorder.call_count, accepted and not self._cut_over))

        await anyio.to_thread.run_sync(publish)
        # A store that is down wakes nobody, so this process's waiters are woken here.
        self._signals.send(self._run.id)


async def _end_children(store: Store, publisher: Publisher, signals: Signals, run: Run, *, shutting_down: bool) -> None:
    """The runs that an agent delegated on this machine end before its own run does.

    They may work in its folder, so its receipt, the reply to a `stop` and a turn that interrupts it all wait for them.
    Any that this misses are still asked to stop when the run's end is stored. In a shutdown, those that this process
    executes are already ending, as `interrupted`.
    """

    def stop_them() -> bool:
        live = store.live_runs(LOCAL_OWNER, run.machine_id)
        children = [each for each in live if each.caller_run_id == run.id and not each.relayed]
        for child in children:
            if child.stop_requested_at is None and not (shutting_down and child.lease_id == run.lease_id):
                store.request_stop(LOCAL_OWNER, child.id)
        return bool(children) and not publisher.behind

    with signals.subscribe(run.machine_id or "") as changes, anyio.move_on_after(_STOP_SECONDS):
        while await briefly(stop_them):
            await changes.wait()
