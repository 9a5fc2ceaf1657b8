"""Reading turns and jobs, and keeping machines, in SQL."""

from contextlib import nullcontext

from sqlalchemy import select

from turnlog.model.errors import quoted
from turnlog.model.lifecycle import replay_of
from turnlog.model.limits import KIB
from turnlog.model.machines import Machine
from turnlog.model.records import Decision, Interaction
from turnlog.model.states import InteractionStatus
from turnlog.model.turns import Admitted, Job, JobKind, JobResult, Submit, Turn
from turnlog.storage.logs import DamagedLogError

from .base import SqlBase
from .engines.database import unavailable
from .lookups import read_run, read_session
from .records.decoding import read_all, read_one, readable, select_records
from .rows import as_json, label
from .statements import literal, matching
from .tables.history import interactions, runs
from .tables.turns import jobs, machines
from .write import journal

_JOB_BYTES = 256 * KIB
"""Enough of a full disk's reserve to write a job. Whatever else is writing may take what is freed."""

_JOB = select_records(Job).where(matching(jobs, "owner", "id"))
_OPEN_ON_MACHINE = select_records(Job).where(matching(jobs, "owner", "machine_id"), jobs.c.finished == literal("0"))
_MACHINES = select(machines.c.record).where(matching(machines, "owner"))
_DELETE_MACHINE = machines.delete().where(matching(machines, "owner", "id"))
_ANSWERED = select_records(Interaction).where(
    matching(runs, "owner", "session_id"),
    interactions.c.run_key == runs.c.key,
    interactions.c.status != literal(f"'{InteractionStatus.PENDING}'"),
    interactions.c.record.contains(literal(f"'{Decision.ALLOW_SESSION}'")),
)


class SqlTurns(SqlBase):
    def replay(self, owner: str, submit: Submit) -> Admitted | None:
        with self.db.reading() as tx:
            if (known := journal.find(tx, owner, submit)) is None:
                return None
            run, session = read_run(tx, owner, known.run_id), read_session(tx, owner, known.session_id)
            last = run
            while last and last.next_run_id:
                last = read_run(tx, owner, last.next_run_id)
        found = Admitted(session, run, replayed=True) if run and session else None
        return replay_of(submit, known, found, self.now(), last)

    def get_turn(self, owner: str, run_id: str) -> Turn | None:
        with self.db.reading() as tx:
            return row.turn if (row := journal.of_run(tx, owner, run_id)) else None

    def get_dispatch(self, owner: str, run_id: str) -> bytes | None:
        # Under the lock, since the file goes as soon as a stop is committed.
        with self.db.writing(owner) as tx:
            row = journal.of_run(tx, owner, run_id)
            if row is None or row.dispatch is None:
                return None
            try:
                return self.db.logs.read(row.dispatch, 0, row.dispatch_size)
            except DamagedLogError:
                message = (
                    f"The prompt that {run_id} was to send is gone, as it is after a restore from a backup. "
                    "Check that its work has not been done, then send it again."
                )
                raise unavailable(message, retryable=False) from None

    def get_blob(self, owner: str, digest: str) -> bytes:
        with self.db.reading() as tx:
            data = journal.read_blob(tx, owner, digest)
        if data is None:
            raise unavailable(f"The attachment {quoted(digest)} is missing or damaged. Send it again.", retryable=False)
        return data

    def session_grants(self, owner: str, session_id: str) -> frozenset[str]:
        with self.db.reading() as tx:
            answered = read_all(tx, Interaction, _ANSWERED, owner=owner, session_id=label(session_id))
        return frozenset(grant for each in answered for grant in each.granted)

    def add_job(self, owner: str, job: Job) -> Job:
        with self.db.making_room(_JOB_BYTES) if job.kind in (JobKind.DELETE, JobKind.DISCARD) else nullcontext():
            return super().add_job(owner, job)

    def claim_job(self, owner: str, job_id: str, lease_id: str, previous: str | None) -> bool:
        """Any job may use the reserve to begin and to end, since it keeps its session from being deleted."""
        with self.db.making_room(_JOB_BYTES):
            return super().claim_job(owner, job_id, lease_id, previous)

    def finish_job(self, owner: str, job_id: str, result: JobResult) -> None:
        with self.db.making_room(_JOB_BYTES):
            super().finish_job(owner, job_id, result)

    def open_jobs(self, owner: str, machine_id: str) -> list[Job]:
        with self.db.reading() as tx:
            found = read_all(tx, Job, _OPEN_ON_MACHINE, owner=owner, machine_id=label(machine_id))
        return sorted((job for job in found if job.result is None), key=lambda job: (job.created_at, job.id))

    def get_job(self, owner: str, job_id: str) -> Job | None:
        with self.db.reading() as tx:
            return read_one(tx, Job, _JOB, owner=owner, id=label(job_id))

    def announce(self, owner: str, machine: Machine) -> None:
        with self.db.writing(f"machine {label(machine.id)}") as tx:
            tx.run(_DELETE_MACHINE, owner=owner, id=label(machine.id))
            tx.insert(machines, [{"owner": owner, "id": label(machine.id), "record": as_json(machine)}])

    def list_machines(self, owner: str) -> list[Machine]:
        with self.db.reading() as tx:
            found = [readable(Machine, record) for (record,) in tx.all(_MACHINES, owner=owner)]
        return sorted(filter(None, found), key=lambda machine: (machine.name, machine.id))

    def forget_machine(self, owner: str, machine_id: str) -> None:
        with self.db.writing(f"machine {label(machine_id)}") as tx:
            tx.run(_DELETE_MACHINE, owner=owner, id=label(machine_id))
