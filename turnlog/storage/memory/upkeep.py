"""Deleting and rewriting history in memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from turnlog.model.queries import Window
from turnlog.model.records import Part, Receipt, Run
from turnlog.model.rewriting import (
    rewritten_call,
    rewritten_interaction,
    rewritten_job,
    rewritten_part,
    rewritten_receipt,
    rewritten_run,
    rewritten_turn,
)
from turnlog.storage.contract import Footprint
from turnlog.storage.imports import remains
from turnlog.storage.transactions import diffs

from .base import MemoryBase
from .rows import Rows


class MemoryUpkeep(MemoryBase):
    def owners(self, *, live: bool = False) -> list[str]:
        with self.transaction():
            return sorted(owner for owner, rows in self._owners.items() if (rows.live if live else rows.runs))

    def footprints(self, owner: str, window: Window) -> list[Footprint]:
        with self.reading(owner) as rows:
            found = [_footprint(rows, unit, runs) for unit, runs in _deletable(rows).items()]
        return window.page(found, lambda footprint: (footprint.updated_at, footprint.id))

    def delete(self, owner: str, ids: Sequence[str]) -> list[str]:
        with self.unit_of_work(owner) as rows:
            deletable = _deletable(rows)
            deleted = [unit for unit in dict.fromkeys(ids) if unit in deletable]
            runs = [run for unit in deleted for run in deletable[unit]]
            rows.remains.update({trace.run_id: trace for trace in remains(runs)})
            for run in runs:
                erase_run(rows, run.id)
            for unit in deleted:
                rows.sessions.pop(unit, None)
                rows.diffs.pop(unit, None)
            used = {attachment.digest for turn in rows.turns.values() for attachment in turn.attachments}
            for digest in set(rows.blobs) - used:
                del rows.blobs[digest]
            return deleted

    def rewrite(self, owner: str, run_id: str, redact: Callable[[str], str]) -> bool:
        with self.unit_of_work(owner) as rows:
            run = rows.runs.get(run_id)
            if run is None or run.live:
                return False
            before = _texts(rows, run_id)
            rows.runs[run_id] = rewritten_run(run, redact)
            if receipt := rows.receipts.get(run_id):
                rows.receipts[run_id] = rewritten_receipt(receipt, redact)
            for call in rows.calls_of(run_id):
                rows.calls[call.id] = rewritten_call(call, redact)
            for interaction in rows.interactions_of(run_id):
                rows.interactions[interaction.id] = rewritten_interaction(interaction, redact)
            for subject, part in _parts(rows, run_id):
                text, structured = rows.parts[subject, part].decode(), run.structured and subject == run_id
                rows.put_text(subject, part, rewritten_part(part, text, redact, structured=structured))
            if (session := rows.sessions.get(run.session_id or "")) and session.title:
                rows.sessions[session.id] = replace(session, title=redact(session.title))
            changed = _texts(rows, run_id) != before
            if session and session.last_run_id == run_id:
                changed |= diffs.rewrite(rows.diff_rows(session.id), redact)
            if changed:
                rows.signal(run_id)
            return changed

    def rewrite_requests(self, owner: str, redact: Callable[[str], str]) -> int:
        """Keys stay: they are in no file, and no read gives them."""
        with self.unit_of_work(owner) as rows:
            jobs = [new for job in rows.jobs.values() if (new := rewritten_job(job, redact)) != job]
            ended = ((run_id, turn) for run_id, turn in rows.turns.items() if not rows.runs[run_id].live)
            turns = {run_id: after for run_id, turn in ended if (after := rewritten_turn(turn, redact)) != turn}
            rows.jobs.update({job.id: job for job in jobs})
            rows.turns.update(turns)
            return len(jobs) + len(turns)

    def amend_receipt(self, owner: str, run_id: str, receipt: Receipt, diff: str | None) -> None:
        with self.unit_of_work(owner) as rows:
            if (stored := rows.receipts.get(run_id)) and stored.files is None:
                rows.receipts[run_id] = receipt
                rows.put_run(replace(rows.runs[run_id], warning_count=len(receipt.warnings)))
                if diff is not None:
                    rows.put_text(run_id, Part.DIFF, diff)
                rows.signal(run_id)

    def compact(self) -> None:
        """What is deleted here is gone at once, so this only refuses a closed store."""
        with self.transaction():
            return


def _deletable(rows: Rows) -> dict[str, list[Run]]:
    """The runs of each idle session, and each ended run that has none, by the id that deletes them."""
    units: dict[str, list[Run]] = defaultdict(list, {session_id: [] for session_id in rows.sessions})
    for run in rows.runs.values():
        units[run.session_id or run.id].append(run)
    return {unit: runs for unit, runs in units.items() if not any(run.live for run in runs)}


def _parts(rows: Rows, run_id: str) -> list[tuple[str, Part]]:
    subjects = (run_id, *rows.call_ids.get(run_id, ()))
    return [(subject, part) for subject in subjects for part in Part if (subject, part) in rows.parts]


def _texts(rows: Rows, run_id: str) -> list[object]:
    """All that a rewrite can change."""
    run = rows.runs[run_id]
    records = [run, rows.sessions.get(run.session_id or ""), rows.receipts.get(run_id)]
    parts = [rows.parts[name] for name in _parts(rows, run_id)]
    return [*records, *rows.calls_of(run_id), *rows.interactions_of(run_id), *parts]


def _footprint(rows: Rows, unit: str, runs: list[Run]) -> Footprint:
    turns = [rows.turns[run.id] for run in runs if run.id in rows.turns]
    digests = {attachment.digest for turn in turns for attachment in turn.attachments}
    size = sum(len(rows.parts[name]) for run in runs for name in _parts(rows, run.id))
    size += sum(len(rows.blobs.get(digest, b"")) for digest in digests)
    if session := rows.sessions.get(unit):
        return Footprint(unit, session.updated_at, session.workspace, len(runs), size + rows.diff_rows(unit).size)
    return Footprint(unit, runs[0].finished_at or runs[0].created_at, runs[0].workspace, 1, size)


def erase_run(rows: Rows, run_id: str) -> None:
    """Remove an ended run and all that is its own. Its session stays as it is."""
    for name in _parts(rows, run_id):
        del rows.parts[name]
    for call_id in rows.call_ids.pop(run_id, ()):
        del rows.calls[call_id]
    for interaction_id in rows.interaction_ids.pop(run_id, ()):
        del rows.interactions[interaction_id]
    if (operation := rows.operations.get(run_id)) and operation.submit.key is None:
        del rows.operations[run_id], rows.admitted_at[run_id]
    rows.receipts.pop(run_id, None)
    rows.turns.pop(run_id, None)
    rows.following_leaf.pop(run_id, None)
    del rows.runs[run_id]
    rows.signal(run_id)
