"""A session's diff: what is new in its worktree or, for a session without one, what its runs changed."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.diffs import SessionDiff
from turnlog.model.errors import TurnlogError
from turnlog.model.lifecycle import session_with_diff
from turnlog.model.records import Run
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder

from .snapshots.file_state import Edit, Edits, effective, named
from .snapshots.folder import SnapshotFolder, load, save
from .snapshots.packing import pack_replaced
from .snapshots.patches import CUT, describe
from .snapshots.receipts import Changes, RunRecord
from .worktrees.checkouts import Worktrees
from .worktrees.work import Work, edits_id, find_work

logger = logging.getLogger(__name__)

_NEW_NAMES = re.compile(r"^diff --git .* b/(.*)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class _Total:
    """Each file that one of these runs changed, from before the first such run to after the last."""

    runs: list[str] = field(default_factory=list)
    edits: Edits = field(default_factory=dict)


class SessionDiffs:
    def __init__(self, store: Store, state: StateFolder, redactor: Redactor, worktrees: Worktrees) -> None:
        self._store = store
        self._state = state
        self._redactor = redactor
        self._worktrees = worktrees

    def after(self, run: Run, changes: Changes) -> Changes:
        """The changes of a run whose record is saved, with the diffs that it bears on. It needs no database."""
        diffs: list[SessionDiff] = []
        try:
            diffs.extend(self._after(run, changes))
        except (TurnlogError, OSError) as error:
            logger.warning("The session's diff after %s could not be made: %s", run.id, error)
        except Exception:
            logger.exception("The session's diff after %s hit a bug", run.id)
        with suppress(TurnlogError, OSError):  # it only saves room
            pack_replaced(SnapshotFolder.of(self._state, run.session_id or run.id), run.id)
        return replace(changes, session_diffs=tuple(diffs))

    def _after(self, run: Run, changes: Changes) -> Iterator[SessionDiff]:
        session_id = run.session_id or run.id
        if changes.files and not self._worktrees.record(session_id):
            edits = _total(SnapshotFolder.of(self._state, session_id), run.id).edits
            diff_id, text = edits_id(edits), self._patch(session_id, edits)
            yield SessionDiff(session_id=session_id, id=diff_id, text=text, contents=diff_id)
        host = self._worktrees.session_in(run.folder) or session_id
        if (record := self._worktrees.record(host)) and record.ready and record.present and record.workspace:
            work = find_work(record, self._worktrees.objects(host), whole=False)
            yield replace(self._without_text(host, work), text=self._patch(host, work.inside))

    def of_runs(self, session_id: str) -> tuple[str, dict[str, RunRecord]]:
        """For a session without a worktree: the id of its diff, and what each run changed, in order."""
        snapshots = SnapshotFolder.of(self._state, session_id)
        total = _total(snapshots, "")
        records = {name: record for name in total.runs if (record := load(RunRecord, snapshots.run(name)))}
        return edits_id(total.edits), records

    def keep(self, owner: str, session_id: str, work: Work) -> str:
        """Store the diff of this work as the session's newest, and give its id."""
        diff, latest = self._without_text(session_id, work), self._store.list_diffs(owner, session_id)[:1]
        session = self._store.get_session(owner, session_id)
        is_news = session and session_with_diff(session, diff) != session
        if is_news or [(each.id, each.after_apply) for each in latest] != [(diff.id, diff.after_apply)]:
            self._store.put_diff(owner, replace(diff, text=self._patch(session_id, work.inside)))
        return diff.id

    def _without_text(self, session_id: str, work: Work) -> SessionDiff:
        return SessionDiff(
            session_id=session_id,
            id=work.diff_id(),
            text="",
            after_apply=work.record.was_applied,
            contents=work.contents_id(),
            branch=self._redactor.text(work.record.checkout.current_head().branch or "HEAD"),
        )

    def _patch(self, session_id: str, edits: Edits) -> str:
        patch = describe(edits, SnapshotFolder.of(self._state, session_id).objects, self._redactor)
        if f"\n{CUT}" not in patch.text:
            return patch.text
        unseen = {file.path for file in patch.files}.difference(_NEW_NAMES.findall(patch.text))
        return f"{patch.text}[turnlog: not shown above: {named(unseen)}]\n" if unseen else patch.text


def _total(snapshots: SnapshotFolder, run_id: str) -> _Total:
    """Add the run that has just ended to the session's total. So the order is that of the ends, whatever the clock did.

    Only runs that 0.1.0 recorded, or whose total could not be saved, are ordered by their times.
    """
    path = snapshots.root / "total.json"
    total = load(_Total, path) or _Total()
    unseen = {each.stem for each in snapshots.runs.glob("[!.]*")}.difference(total.runs)
    records = {name: record for name in unseen if (record := load(RunRecord, snapshots.run(name)))}
    edits = total.edits
    order = sorted(records, key=lambda name: (name == run_id, records[name].at))
    for name in order:
        for file, edit in records[name].edits.items():
            edits[file] = Edit(edits.get(file, edit).before, edit.after)
        edits = effective(edits)
    total = _Total([*total.runs, *order], edits)
    with suppress(OSError):
        save(path, total)
    return total
