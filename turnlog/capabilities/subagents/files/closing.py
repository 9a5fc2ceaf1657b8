"""Closing a run's receipt: as the run ends or, if the disk is full or descriptors have run out, once that is over."""

import logging
from dataclasses import replace

from turnlog.model.records import Run
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import locked

from .authorship.timeline import Timeline
from .session_diffs import SessionDiffs
from .snapshots.active_runs import ActiveRuns
from .snapshots.receipts import Changes, Postponed, Receipts

logger = logging.getLogger(__name__)

_POSTPONED = "The files are not listed yet. turnlog lists them, and can revert them, once this is over: "


class Closing:
    """Closes receipts. A postponed one's run keeps its marker among the active runs, so any process can finish it."""

    def __init__(
        self, store: Store, state: StateFolder, active_runs: ActiveRuns, receipts: Receipts, diffs: SessionDiffs
    ) -> None:
        self._store = store
        self._state = state
        self._active_runs = active_runs
        self._receipts = receipts
        self._diffs = diffs
        self._postponed: dict[str, Timeline | None] = {}

    @property
    def behind(self) -> bool:
        return bool(self._postponed)

    def close(self, run: Run, timeline: Timeline | None) -> Changes:
        try:
            changes = self._diffs.after(run, self._receipts.close(run, timeline))
        except Postponed as cause:
            self._postponed[run.id] = timeline
            return Changes(None, (f"{_POSTPONED}{cause}",))
        self._receipts.clear(run)
        return changes

    def catch_up(self) -> None:
        """Finish the postponed receipts that can be finished now."""
        try:
            with locked(self._state.locks / "receipts.lock"):
                for owner, run in self._active_runs.sweep():
                    self._finish(owner, run)
                for run_id in list(self._postponed):
                    if not self._active_runs.has(run_id):
                        del self._postponed[run_id]
        except OSError as error:
            logger.debug("Receipts cannot be finished yet: %s", error)

    def _finish(self, owner: str, run: Run) -> None:
        detail = self._store.get_detail(owner, run.id, chars=0, calls=0, call_chars=0)
        if detail and (receipt := detail.receipt) and any(each.startswith(_POSTPONED) for each in receipt.warnings):
            try:
                timeline = self._postponed.setdefault(run.id, None)
                changes = self._diffs.after(run, self._receipts.close(run, timeline, again=True))
            except Postponed:
                return
            for diff in changes.session_diffs:
                self._store.put_diff(owner, diff)
            warnings = (*(each for each in receipt.warnings if not each.startswith(_POSTPONED)), *changes.warnings)
            self._store.amend_receipt(
                owner,
                run.id,
                replace(receipt, files=changes.files, commits=changes.commits, warnings=warnings),
                changes.diff,
            )
        self._receipts.clear(run)
