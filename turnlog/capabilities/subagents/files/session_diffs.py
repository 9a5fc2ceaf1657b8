"""A session's diff, which is stored with each run that changes it."""

from dataclasses import replace

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.records import Run
from turnlog.storage.folders import StateFolder

from .snapshots.file_state import Edit, Edits, effective
from .snapshots.folder import SnapshotFolder, load
from .snapshots.patches import describe
from .snapshots.receipts import Changes, RunRecord


class SessionDiffs:
    def __init__(self, state: StateFolder, redactor: Redactor) -> None:
        self._state = state
        self._redactor = redactor

    def after(self, run: Run, changes: Changes) -> Changes:
        """The changes of a run whose record is saved, with the session's diff added."""
        if not changes.files:
            return changes
        snapshots = SnapshotFolder.of(self._state, run.session_id or run.id)
        return replace(changes, session_diff=describe(_edits(snapshots), snapshots.objects, self._redactor).text)


def _edits(snapshots: SnapshotFolder) -> Edits:
    """Each file that a run of the session changed, from before the first such run to after the last."""
    records = [record for path in snapshots.runs.glob("[!.]*") if (record := load(RunRecord, path))]
    total: Edits = {}
    for record in sorted(records, key=lambda record: record.at):
        for path, edit in record.edits.items():
            total[path] = Edit(total.get(path, edit).before, edit.after)
        total = effective(total)
    return total
