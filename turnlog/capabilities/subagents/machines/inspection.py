"""Asking a machine something about its files, without changing them or keeping a session busy."""

import time
from collections.abc import Callable

from turnlog.capabilities.history.query.subscriptions import SLOW_POLL_SECONDS, subscribed
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix, new_id
from turnlog.model.records import Session
from turnlog.model.turns import Job, JobKind, JobResult
from turnlog.storage.contract import Store

from .location import why_offline

ANSWER_SECONDS = 15.0
_RECENT_SECONDS = 8.0


class Inspector:
    """All methods block."""

    def __init__(
        self, store: Store, owner: str, machine_id: str | None, perform: Callable[[str, Job], JobResult]
    ) -> None:
        """`perform` does a job of this machine's."""
        self._store = store
        self._owner = owner
        self._machine_id = machine_id
        self._perform = perform
        self._refreshes: dict[str, tuple[float, str | None]] = {}

    def job(self, kind: JobKind, machine_id: str, session_id: str = "") -> Job:
        now = self._store.now()
        return Job(
            id=new_id(Prefix.JOB, now),
            kind=kind,
            machine_id=machine_id,
            session_id=session_id,
            created_at=now,
            client="turnlog",
            client_id="turnlog",
        )

    def ask(self, job: Job, seconds: float | None = None) -> JobResult:
        """Do a job that `reads_only`: here at once, or else through a row. It raises if there is no good answer."""
        assert job.reads_only
        here = job.machine_id == self._machine_id
        result = self._perform(self._owner, job) if here else self._ask_elsewhere(job, seconds or ANSWER_SECONDS)
        if result.error:
            raise TurnlogError.of(result.error)
        return result

    def _ask_elsewhere(self, job: Job, seconds: float) -> JobResult:
        store, owner = self._store, self._owner
        machines = store.list_machines(owner) if store.shared else []
        if (machine := next((each for each in machines if each.id == job.machine_id), None)) is None:
            raise TurnlogError(Code.NOT_FOUND, "The session's machine is not known here. Run `turnlog serve` on it.")
        if not machine.online(store.now()):
            raise TurnlogError(Code.TIMEOUT, why_offline(machine))
        deadline = time.monotonic() + seconds
        with subscribed(store, job.id) as changes:
            store.add_job(owner, job)
            while (result := (store.get_job(owner, job.id) or job).result) is None:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TurnlogError(Code.TIMEOUT, f"The machine {machine.name} did not answer in time.")
                changes.wait(min(left, SLOW_POLL_SECONDS))
        return result

    def refresh_diff(self, session: Session, recent: bool) -> str | None:
        """Have the session's machine store its worktree's diff. Gives the reason if it could not.

        With `recent`, a diff of a few seconds ago will do. A page that reloads at each commit to the store needs that,
        or storing the diff would make it reload for ever.
        """
        earlier = self._refreshes.get(session.id)
        if recent and earlier and time.monotonic() < earlier[0]:
            return earlier[1]
        problem = None
        try:
            self.ask(self.job(JobKind.DIFF, session.machine_id or "", session.id))
        except TurnlogError as error:
            problem = error.message
        now = time.monotonic()
        valid = {name: each for name, each in self._refreshes.items() if now < each[0]}
        self._refreshes = valid | {session.id: (now + _RECENT_SECONDS, problem)}
        return problem
