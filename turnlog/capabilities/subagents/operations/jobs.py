"""`revert`, `apply`, `commit`, `publish`, `discard` and `delete`. Each is stored as a job for the session's machine."""

from functools import partial

import anyio.to_thread

from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.capabilities.history.query.replies.hints import joined
from turnlog.capabilities.history.query.replies.shapes import OperationReply
from turnlog.capabilities.history.query.replies.truncation import fit
from turnlog.capabilities.history.query.replies.views import file_view, present, session_view
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Access, Caller
from turnlog.model.advice import Advice, Argument
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix, new_id
from turnlog.model.lifecycle import next_time
from turnlog.model.turns import Job, JobKind, JobResult, areas_of
from turnlog.storage.contract import Store

from ..admission.arguments import SessionArguments
from ..admission.lookups import session_named, unless_busy
from ..admission.permissions import Permissions
from ..catalog.targets import Catalog
from ..machines.location import Locator
from ..supervision.supervisor import Supervisor

_WAIT_SECONDS = 30
_NEEDS = {JobKind.DELETE: Access.READ, JobKind.DISCARD: Access.READ, JobKind.PUBLISH: Access.FULL}
"""The access that a job needs, where that is not `edit`."""


class Jobs:
    def __init__(
        self,
        store: Store,
        rows: Overlay,
        signals: Signals,
        catalog: Catalog,
        supervisor: Supervisor,
        locator: Locator,
        redactor: Redactor,
    ) -> None:
        self._store = store
        self._rows = rows
        self._signals = signals
        self._catalog = catalog
        self._supervisor = supervisor
        self._locator = locator
        self._redactor = redactor

    async def submit(self, caller: Caller, args: SessionArguments) -> tuple[OperationReply, str | None]:
        job = await self._supervisor.accept(partial(self.add, caller, args), lambda job: job.id)
        offline = await anyio.to_thread.run_sync(self._locator.offline_note, job.machine_id)

        def result() -> JobResult | None:
            return (self._store.get_job(caller.owner, job.id) or job).result

        # Unlike a turn, a job has no handle to poll, so `waitSeconds` cannot shorten the wait.
        done = await self._signals.until(result, [job.id], 0 if offline else max(args.wait, _WAIT_SECONDS))
        if done and done.error:
            raise TurnlogError.of(done.error)
        reply = await anyio.to_thread.run_sync(self._reply, caller.owner, job, done, offline)
        return fit(reply, args.max_chars), done.note if done else offline

    def add(self, caller: Caller, args: SessionArguments) -> Job:
        """Check the request and store it. It blocks."""
        store, kind, here = self._store, JobKind(args.operation), self._catalog.machine_id
        permissions = Permissions.of(caller, store, here)
        permissions.require(_NEEDS.get(kind, Access.EDIT), str(kind))
        session = session_named(store, caller.owner, args)
        permissions.require_for_job(session, kind)
        machine_id = session.machine_id or here
        if machine_id != here and all(machine.id != machine_id for machine in self._catalog.machines()):
            if kind not in (JobKind.DELETE, JobKind.DISCARD):
                raise TurnlogError(
                    Code.NOT_FOUND, "That session's machine is not known here. Run `turnlog serve` on it."
                )
            machine_id = here  # its files are out of reach, but its history is not
        if args.dry_run and (offline := self._locator.offline_note(machine_id)):  # its answer would reach nobody
            raise TurnlogError(Code.TIMEOUT, f"No dry run can be made now. {offline}")
        message = args.message and self._redactor.text(args.message)
        if message != args.message and not args.force:
            why = "Redaction finds a secret or a NUL in ", Argument("message"), ". "
            advice = "Reword it, or use ", Argument("force"), " to commit it as history would keep it, redacted."
            raise TurnlogError(Code.INVALID_REQUEST, *why, *advice)
        now = next_time(session, store.now())  # its run has this time
        job = Job(
            id=new_id(Prefix.JOB, now),
            kind=kind,
            machine_id=machine_id,
            session_id=session.id,
            created_at=now,
            client=caller.client,
            client_id=caller.client_id,
            run_id=args.run_id,
            paths=args.paths,
            expected_diff=args.expected_diff,
            dry_run=args.dry_run,
            force=args.force,
            message=message,
            areas=areas_of(kind, session),
        )
        return unless_busy(lambda: store.add_job(caller.owner, job), self._supervisor.reconcile)

    def _reply(self, owner: str, job: Job, done: JobResult | None, offline: str | None) -> OperationReply:
        session = self._rows.get_session(owner, job.session_id)
        reply = OperationReply(operation=job.kind)
        if session and not (done and job.kind is JobKind.DELETE):
            reply["session"] = session_view(session)
        if done is None:
            what = f"dry run of {job.kind}" if job.dry_run else job.kind
            queued = f"The {what} is queued and not done yet. {Advice.REPEAT} to wait for it: it happens once."
            return reply | {"queued": True, "next": joined(offline, queued)}
        if job.kind is JobKind.DELETE:
            reply["deletedSessionId"] = job.session_id
        else:
            reply["files"] = [file_view(file) for file in done.files]
        undo = f"{Advice.UNDO} {done.run_id}" if done.run_id and job.kind is JobKind.REVERT else None
        return present(
            reply
            | {
                "dryRun": job.dry_run or None,
                "diffId": done.diff_id,
                "runId": done.run_id,
                "commit": done.commit,
                "pushed": list(done.pushed) or None,
                "pushedTo": done.pushed_to,
                "url": done.url,
                "next": joined(done.note, undo),
            }
        )
