"""The one rule for removing a session's worktree, which `delete`, `discard`, `prune` and `retention` all follow.

It never goes while a run of any session is live in it. Only a discard drops work, and it says what it dropped.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Session
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder

from ..snapshots.active_runs import ActiveRuns
from ..snapshots.file_state import named
from . import applying
from .checkouts import Worktrees
from .left_behind import left_behind


class Removal:
    def __init__(
        self, store: Store, state: StateFolder, redactor: Redactor, active_runs: ActiveRuns, worktrees: Worktrees
    ) -> None:
        self._store = store
        self._state = state
        self._redactor = redactor
        self._active_runs = active_runs
        self._worktrees = worktrees

    @contextmanager
    def idle(self, owner: str, session: Session) -> Iterator[None]:
        """Raise `busy` if a run is live in the worktree. None can begin there until the block ends."""
        with self._active_runs.lock():
            root = self._state.worktrees / session.id
            self._active_runs.check_idle(owner, session.machine_id or "", root, removing=True)
            yield

    @contextmanager
    def deleting(self, owner: str, session: Session) -> Iterator[None]:
        """For a block that deletes the session's rows. It raises `busy` or `conflict` if the session has to stay."""
        if session.damaged and (record := self._worktrees.record(session.id)):
            message = f"The record of {session.id} is damaged. Save what you need from {record.root}, then discard it."
            raise TurnlogError(Code.CONFLICT, message)
        if session.worktree is None:
            yield
            return
        with self.idle(owner, session):
            if reason := self._reason_to_keep(session):
                raise TurnlogError(Code.CONFLICT, self._redactor.text(f"{session.id} has unapplied work: {reason}"))
            yield
            if self._store.get_session(owner, session.id) is None:
                self._worktrees.take_away(session.id)

    def _reason_to_keep(self, session: Session) -> str | None:
        try:
            work = self._worktrees.remaining_work(session)
            # What the user has brought over in some other way, such as a merge of the branch, is not lost.
            plan, left = applying.plan(work, self._worktrees.objects(session.id)), left_behind(work)
        except (TurnlogError, OSError) as error:
            return f"its worktree could not be checked ({error}). Discard the worktree, and then delete."
        pending = {*plan.edits, *plan.conflicts}
        if not (found := [*([f"changes to {named(pending)}"] if pending else []), *left.phrases()]):
            return None
        advice = f"{'Apply it, or discard' if pending else 'Discard'} the worktree, and then delete."
        if left.commits:
            advice += f" To keep the commits, first run `git branch NAME {left.commits[0][:12]}`."
        return f"{'; '.join(found)}. {advice}"
