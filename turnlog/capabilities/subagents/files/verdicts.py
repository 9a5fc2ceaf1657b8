"""Which contents a session's latest verdict belongs to, and the gate before landing them. It all blocks."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Session, Verdict
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder

from .snapshots.capture import Seen
from .snapshots.contents import Contents, contents_id, contents_of, ignored_id
from .snapshots.folder import SnapshotFolder, load, save

log = logging.getLogger(__name__)

_CHANGED = "The files have changed since they were checked, in {run}."
_UNKNOWN = "The files may have changed since they were checked, in {run}."
_HOW = {Verdict.FAILED: "failed", Verdict.ERROR: "could not be run to their end"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Checked:
    """The last time that checks ran to their end for a session or, if it has a worktree, for any session in that."""

    run_id: str
    verdict: Verdict
    commands: str = ""
    """A digest of the checks' names and commands."""
    before: str | None = None
    """The id of the contents as the checks found them. Absent if they could not be read."""
    after: str | None = None
    """The same as the checks left them."""
    ignored: str | None = None
    """The id of the ignored files as the checks left them. They never land, but a check may read them."""
    artifacts: tuple[str, ...] = ()
    """Files that are the checks' own, from this time or earlier."""
    overwritten: tuple[str, ...] = ()
    """Other files that changed meanwhile. Someone else may have done that, so `after` is then not checked."""

    def covers(self, contents: str | None) -> bool:
        return contents is not None and contents in (self.before, None if self.overwritten else self.after)


class Verdicts:
    def __init__(self, store: Store, state: StateFolder) -> None:
        self._store = store
        self._state = state

    def _path(self, session: Session) -> Path:
        return SnapshotFolder.of(self._state, session.worktree_of or session.id).root / "checked.json"

    def last(self, session: Session) -> Checked | None:
        with suppress(OSError):
            return load(Checked, self._path(session))
        return None

    def keep(self, session: Session, checked: Checked) -> None:
        try:
            self._path(session).unlink(missing_ok=True)  # on a full disk, an older verdict must not pass for this one
            save(self._path(session), checked)
        except OSError as error:
            log.warning("What %s checked could not be noted: %s", checked.run_id, error)

    def contents(self, session: Session, folder: Path) -> Contents | None:
        """`None` if they cannot be read."""
        snapshots = SnapshotFolder.of(self._state, session.id)
        try:
            seen = load(Seen, snapshots.seen) or Seen(0, {})
            return contents_of(folder.resolve(), self._state, snapshots.root, seen)
        except (TurnlogError, OSError) as error:
            log.debug("The contents of %s cannot be read: %s", folder, error)
            return None

    def ignored(self, session: Session, folder: Path) -> str | None:
        """The id of the folder's ignored files, or `None` if they cannot be read."""
        with suppress(TurnlogError, OSError):
            return ignored_id(folder.resolve(), self._state, SnapshotFolder.of(self._state, session.id).root)
        return None

    def gate(self, owner: str, session: Session, folder: Path, *, force: bool) -> str | None:
        """Call it before anything lands the session's work, which lies in `folder`. Gives a note for the reply.

        Without `force`, it raises `conflict` if the latest verdict is `failed` or `error`.
        """
        if (checked := self.last(session) or self._stored(owner, session)) is None:
            return None
        contents = self.contents(session, folder) if checked.before else None
        stale = None
        if contents is None or not checked.covers(contents_id(contents)):
            stale = (_UNKNOWN if contents is None else _CHANGED).format(run=checked.run_id)
        if checked.verdict is Verdict.PASSED:
            return stale
        facts = " ".join(
            filter(None, (f"The session's latest checks {_HOW[checked.verdict]}, in {checked.run_id}.", stale))
        )
        if force:
            return f"It was forced. {facts}"
        advice = "Resume the session until they pass, or use `force` to go ahead as it is."
        raise TurnlogError(Code.CONFLICT, f"Nothing was done. {facts} {advice}")

    def _stored(self, owner: str, session: Session) -> Checked | None:
        """History has the verdict even if this machine's note of it is lost."""
        if "verdict" not in self._store.run_filters:
            return None
        where = RunFilter(session_id=session.id, verdict=tuple(Verdict))
        runs = (row.run for row in self._store.list_runs(owner, where, Window(limit=1)).rows)
        return next((Checked(run_id=run.id, verdict=run.verdict) for run in runs if run.verdict), None)
