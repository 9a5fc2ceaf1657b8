"""Which contents a session's latest verdict belongs to, and the gate before landing them. It all blocks."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from turnlog.model.advice import FORCE_IT
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Session, Verdict
from turnlog.model.turns import Job
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder

from .snapshots.capture import Seen
from .snapshots.contents import CACHE, Contents, contents_id, contents_of, ignored_id
from .snapshots.file_state import named
from .snapshots.folder import SnapshotFolder, load, save

logger = logging.getLogger(__name__)

_CHANGED = "The files have changed since they were checked, in {run}."
_UNKNOWN = "The files may have changed since they were checked, in {run}."
_EARLIER_KEPT = 20
_HOW = {Verdict.FAILED: "failed", Verdict.ERROR: "could not be run to their end"}

_Result = tuple[str, Verdict]
"""A run, and the verdict of its checks."""


def sources_id(contents: Contents | None, artifacts: Collection[str]) -> str | None:
    """An id that later checks do not change by writing their own files anew."""
    if contents is None:
        return None
    theirs = set(artifacts)
    return contents_id({path: held for path, held in contents.items() if path not in theirs and not CACHE.search(path)})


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
    sources: str | None = None
    """The `sources_id` of the contents as the checks found them."""
    earlier: tuple[tuple[str, str, Verdict], ...] = ()
    """The `sources`, run and verdict of the times before, newest first. A revert can bring such contents back."""
    reverted_to: _Result | None = None
    """An earlier time's, which stands for unchecked contents since a revert went back to it."""
    before_reverts: dict[str, _Result | None] = field(default_factory=dict)
    """What that was before each revert since, by the revert's run."""

    def covers(self, contents: str | None) -> bool:
        return contents is not None and contents in (self.before, None if self.overwritten else self.after)

    def returned_to(self, contents: Contents | None) -> "Checked | None":
        """The earlier checks, if any, that found these contents, where the last ones found others."""
        if contents is None or self.found(contents):
            return None
        now = sources_id(contents, self.artifacts)
        return next((Checked(run_id=run, verdict=verdict) for held, run, verdict in self.earlier if held == now), None)

    def found(self, contents: Contents | None) -> bool:
        """Whether these are the contents that were checked, but for the checks' own files."""
        if contents is None:
            return False
        return self.covers(contents_id(contents)) or sources_id(contents, self.artifacts) == self.sources

    def standing(self, contents: Contents | None = None) -> "Checked":
        """The checks that count for these contents, if they have not `returned_to` any."""
        if self.reverted_to is None or self.found(contents):
            return self
        return Checked(run_id=self.reverted_to[0], verdict=self.reverted_to[1])

    def after_revert(self, contents: Contents | None, undone_id: str, *, whole: bool) -> _Result | None:
        """The next `reverted_to`. Where the contents were never checked, a doubt is settled for the failure."""
        if earlier := self.returned_to(contents):
            return earlier.run_id, earlier.verdict
        if self.found(contents):
            return None
        if undone_id in self.before_reverts:
            before = self.before_reverts[undone_id]
            failed = (before[1] if before else self.verdict) is not Verdict.PASSED
            return before if whole or failed else self.reverted_to
        results = [(self.run_id, self.verdict), *(each[1:] for each in self.earlier)]
        mended = (old for new, old in pairwise(results) if new == (undone_id, Verdict.PASSED) and old[1] is not new[1])
        return next(mended, self.reverted_to)


class Verdicts:
    def __init__(self, store: Store, state: StateFolder) -> None:
        self._store = store
        self._state = state

    def _path(self, session: Session) -> Path:
        return self._path_of(session.worktree_of or session.id)

    def _path_of(self, session_id: str) -> Path:
        return SnapshotFolder.of(self._state, session_id).root / "checked.json"

    def inherit(self, session: Session, source_id: str) -> None:
        """For a worktree that starts from another's. Work that is held back there is held back here too."""
        if (theirs := load(Checked, self._path_of(source_id))) and theirs.standing().verdict is not Verdict.PASSED:
            self.keep(session, replace(theirs, artifacts=(), overwritten=()))

    def last(self, session: Session) -> Checked | None:
        with suppress(OSError):
            return load(Checked, self._path(session))
        return None

    def keep(self, session: Session, checked: Checked) -> None:
        if (last := self.last(session)) and last.commands == checked.commands:
            told = (
                [(last.sources, last.run_id, last.verdict)]
                if last.sources and last.verdict is not Verdict.ERROR
                else []
            )
            checked = replace(checked, earlier=(*told, *last.earlier)[:_EARLIER_KEPT])
        self._save(session, checked)

    def note_revert(self, session: Session, folder: Path, job: Job, revert_id: str) -> None:
        """Note which verdict stands from now on, so that a later edit does not bring the last one back."""
        if (last := self.last(session)) and revert_id not in last.before_reverts:
            now = last.after_revert(self.contents(session, folder), job.run_id or "", whole=not job.paths)
            before = last.before_reverts | {revert_id: last.reverted_to}
            self._save(session, replace(last, reverted_to=now, before_reverts=before))

    def _save(self, session: Session, checked: Checked) -> None:
        try:
            self._path(session).unlink(missing_ok=True)  # on a full disk, an older verdict must not pass for this one
            save(self._path(session), checked)
        except OSError as error:
            logger.warning("What %s checked could not be noted: %s", checked.run_id, error)

    def contents(self, session: Session, folder: Path) -> Contents | None:
        """`None` if they cannot be read."""
        snapshots = SnapshotFolder.of(self._state, session.id)
        try:
            seen = load(Seen, snapshots.seen) or Seen(0, {})
            return contents_of(folder.resolve(), self._state, snapshots.root, seen)
        except (TurnlogError, OSError) as error:
            logger.debug("The contents of %s cannot be read: %s", folder, error)
            return None

    def ignored(self, session: Session, folder: Path) -> str | None:
        """The id of the folder's ignored files, or `None` if they cannot be read."""
        with suppress(TurnlogError, OSError):
            return ignored_id(folder.resolve(), self._state, SnapshotFolder.of(self._state, session.id).root)
        return None

    def deciding(self, session: Session, folder: Path) -> Checked | None:
        """The checks that `gate` goes by."""
        if (last := self.last(session)) is None:
            return None
        contents = self.contents(session, folder)
        return last.returned_to(contents) or last.standing(contents)

    def gate(self, owner: str, session: Session, folder: Path, *, force: bool) -> str | None:
        """Call it before anything lands the session's work, which lies in `folder`. Gives a note for the reply.

        Without `force`, it raises `conflict` if the verdict is `failed` or `error`: that of these very contents, or
        else the latest that has not been reverted.
        """
        if (checked := self.last(session) or self._stored(owner, session)) is None:
            return None
        contents = self.contents(session, folder) if checked.before else None
        if earlier := checked.returned_to(contents):
            facts = f"The files are again as they were in {earlier.run_id}, whose checks {earlier.verdict}."
            if earlier.verdict is Verdict.PASSED:
                return facts
        else:
            last, checked, stale = checked, checked.standing(contents), None
            if contents is None or not checked.covers(contents_id(contents)):
                stale = (_UNKNOWN if contents is None else _CHANGED).format(run=checked.run_id)
            if checked.verdict is Verdict.PASSED:
                return stale
            which = (
                "The session's latest checks"
                if checked is last
                else "Since a revert, the checks that count are those that"
            )
            facts = f"{which} {_HOW[checked.verdict]}, in {checked.run_id}. {stale or ''}".rstrip()
        if force:
            return f"It was forced. {facts}"
        advice = f"Resume the session until they pass, or {FORCE_IT} to go ahead as it is."
        raise TurnlogError(Code.CONFLICT, f"Nothing was done. {facts} {advice}")

    def left_out(self, session: Session, paths: Iterable[str], landing: str) -> str | None:
        """A note if the checks passed with changes to these files, which a commit or an apply does not take."""
        if (last := self.last(session)) is None or last.verdict is not Verdict.PASSED:
            return None
        theirs = {*last.artifacts, *(() if session.isolated else last.overwritten)}
        left = [path for path in paths if path not in theirs and not CACHE.search(path)]
        return f"The checks passed with changes that this {landing} leaves out: {named(left)}." if left else None

    def _stored(self, owner: str, session: Session) -> Checked | None:
        """History has the verdict even if this machine's note of it is lost."""
        if "verdict" not in self._store.run_filters:
            return None
        where = RunFilter(session_id=session.id, verdict=tuple(Verdict))
        runs = (row.run for row in self._store.list_runs(owner, where, Window(limit=1)).rows)
        return next((Checked(run_id=run.id, verdict=run.verdict) for run in runs if run.verdict), None)
