"""Reading turns and jobs, and keeping machines, in memory."""

import hashlib

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.lifecycle import replay_of
from turnlog.model.machines import Machine
from turnlog.model.turns import (
    Admitted,
    Job,
    JournalEntry,
    Submit,
    Turn,
)

from .base import MemoryBase
from .rows import Rows


class MemoryTurns(MemoryBase):
    def replay(self, owner: str, submit: Submit) -> Admitted | None:
        with self.reading(owner) as rows:
            if (known := _find_operation(rows, submit)) is None:
                return None
            last = run = rows.runs.get(known.run_id)
            while last and last.next_run_id:
                last = rows.runs.get(last.next_run_id)
            found = Admitted(rows.sessions[known.session_id], run, replayed=True) if run else None
        return replay_of(submit, known, found, self.now(), last)

    def get_turn(self, owner: str, run_id: str) -> Turn | None:
        with self.reading(owner) as rows:
            return rows.turns.get(run_id)

    def get_dispatch(self, owner: str, run_id: str) -> bytes | None:
        with self.reading(owner) as rows:
            return rows.dispatches.get(run_id)

    def get_blob(self, owner: str, digest: str) -> bytes:
        with self.reading(owner) as rows:
            data = rows.blobs.get(digest)
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            message = f"The attachment {digest} is missing or damaged. Send it again."
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=False)
        return data

    def session_grants(self, owner: str, session_id: str) -> frozenset[str]:
        with self.reading(owner) as rows:
            return frozenset(
                grant
                for interaction in rows.interactions.values()
                if rows.runs[interaction.run_id].session_id == session_id
                for grant in interaction.granted
            )

    def open_jobs(self, owner: str, machine_id: str) -> list[Job]:
        with self.reading(owner) as rows:
            return [job for job in rows.open_jobs() if job.machine_id == machine_id]

    def get_job(self, owner: str, job_id: str) -> Job | None:
        with self.reading(owner) as rows:
            return rows.jobs.get(job_id)

    def announce(self, owner: str, machine: Machine) -> None:
        with self.unit_of_work(owner) as rows:
            rows.machines[machine.id] = machine

    def list_machines(self, owner: str) -> list[Machine]:
        with self.reading(owner) as rows:
            return sorted(rows.machines.values(), key=lambda machine: (machine.name, machine.id))

    def forget_machine(self, owner: str, machine_id: str) -> None:
        with self.unit_of_work(owner) as rows:
            rows.machines.pop(machine_id, None)


def _find_operation(rows: Rows, submit: Submit) -> JournalEntry | None:
    """The operation with the submit's key or, if it has none, the newest with the same content."""
    if submit.key is not None:
        return next((each for each in rows.operations.values() if each.submit.key == submit.key), None)
    content = submit.client_id, submit.fingerprint
    same = (each for each in rows.operations.values() if (each.submit.client_id, each.submit.fingerprint) == content)
    return max(same, key=lambda each: (rows.admitted_at[each.run_id], each.run_id), default=None)
