"""Finding a session's diff in the store. All of it blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from turnlog.model.clock import rfc3339
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.queries import Chunk
from turnlog.model.records import Part, Session
from turnlog.storage.contract import Store

from ..overlay import Overlay

Read = Callable[[int, int], Chunk | None]
RefreshDiff = Callable[[Session, bool], str | None]
"""Has a session's machine store its worktree's diff, and says why if it could not.

With true, a look of a few seconds ago will do.
"""

NO_DIFF = "none"
"""The id in place of a diff that is not known. No `apply` accepts it."""
_APPLIED = "What has been applied is left out: each run's own diff still has it."


def cannot_look(session: Session, recent: bool) -> str:
    return "Only turnlog on the session's machine can look at its worktree."


def reading(text: str | None) -> Read:
    data = (text or "").encode()
    return lambda offset, count: None if text is None else Chunk(data[offset : offset + count], len(data))


@dataclass(frozen=True, slots=True)
class OpenDiff:
    id: str
    at: int
    read: Read
    after_apply: bool = False
    why_last_known: str | None = None
    """Set if its worktree could not be looked at, and so may have changed since."""

    @property
    def note(self) -> str | None:
        old = self.why_last_known and f"This is the last known diff, of {rfc3339(self.at)}. {self.why_last_known}"
        return " ".join(filter(None, [old, _APPLIED if self.after_apply else None])) or None


@dataclass(frozen=True, slots=True)
class DiffFinder:
    rows: Overlay
    store: Store
    refresh: RefreshDiff = cannot_look

    def open(
        self, owner: str, session: Session, diff_id: str | None = None, *, recent: bool = False
    ) -> OpenDiff | None:
        """The session's diff now or, for a reader's later pages, the one with this id."""
        if diff_id:
            return self._with_id(owner, session.id, diff_id)
        why = "Its worktree was discarded." if session.isolated else None
        if session.worktree:
            why = self.refresh(session, recent)
        newest = next(self.newest_first(owner, session.id), None)
        if newest is None and session.worktree:
            newest = OpenDiff(NO_DIFF, session.created_at, reading(""))
        return newest and replace(newest, why_last_known=why)

    def _with_id(self, owner: str, session_id: str, diff_id: str) -> OpenDiff:
        if diff_id.startswith(Prefix.RUN):
            return self._of_run(owner, diff_id, 0)
        if found := next((diff for diff in self._kept(owner, session_id) if diff.id == diff_id), None):
            return replace(found, after_apply=False)
        raise TurnlogError(
            Code.CONFLICT,
            "The session's diff has changed many times since its first page. Read it again from its start.",
        )

    def newest_first(self, owner: str, session_id: str) -> Iterator[OpenDiff]:
        yield from self._kept(owner, session_id)
        for run in self.store.runs_with_part(owner, session_id, Part.SESSION_DIFF):
            if self.rows.read_part(owner, run.id, Part.SESSION_DIFF, 0, 1):
                yield self._of_run(owner, run.id, run.finished_at or run.created_at)

    def _kept(self, owner: str, session_id: str) -> Iterator[OpenDiff]:
        for at, diff in self.rows.unstored_diffs(owner, session_id):
            yield OpenDiff(diff.id, at, reading(diff.text), diff.after_apply)
        for each in self.store.list_diffs(owner, session_id):
            yield OpenDiff(
                each.id, each.at, partial(self.store.read_diff, owner, session_id, each.id), each.after_apply
            )

    def _of_run(self, owner: str, run_id: str, at: int) -> OpenDiff:
        """One that 0.1.0 stored with a run. Its id is the run's, which no `apply` accepts."""
        return OpenDiff(run_id, at, partial(self.rows.read_part, owner, run_id, Part.SESSION_DIFF))
