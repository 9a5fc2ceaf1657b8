"""Jobs and machines in SQL."""

from dataclasses import replace

from sqlalchemy import bindparam, select

from turnlog.model.clock import HOUR
from turnlog.model.codec import decode
from turnlog.model.machines import Machine
from turnlog.model.turns import Job, JobResult

from .base import SqlBase
from .engines.database import Transaction
from .rows import as_json, decode_all, label
from .statements import having, insert_row, joined_records, literal, update_row
from .tables.turns import jobs, machines
from .write.lifecycle import busy

_JOB = select(jobs.c.record).where(having(jobs, "owner", "id"))
_open = select(jobs.c.record).where(having(jobs, "owner"), jobs.c.finished == literal("0"))
_OPEN_IN_SESSION = _open.where(having(jobs, "session_id"))
_OPEN_ON_MACHINE = joined_records(_open.where(having(jobs, "machine_id")))
_INSERT_JOB = insert_row(jobs)
_UPDATE_JOB = update_row(jobs, ["owner", "id"], ["finished", "record"])
_DROP_OLD = jobs.delete().where(
    having(jobs, "owner"), jobs.c.finished == literal("1"), jobs.c.created_at < bindparam("before")
)
_MACHINES = joined_records(select(machines.c.record).where(having(machines, "owner")))
_INSERT_MACHINE = insert_row(machines)
_DELETE_MACHINE = machines.delete().where(having(machines, "owner", "id"))


def open_job(tx: Transaction, owner: str, session_id: str) -> Job | None:
    record = tx.scalar(_OPEN_IN_SESSION, owner=owner, session_id=label(session_id))
    return None if record is None else decode(Job, record)


def _update(tx: Transaction, owner: str, job: Job) -> None:
    tx.run(_UPDATE_JOB, at_owner=owner, at_id=label(job.id), finished=int(job.result is not None), record=as_json(job))
    tx.topics.add(job.id)


class SqlJobs(SqlBase):
    def add_job(self, owner: str, job: Job) -> Job:
        with self.ledger(owner) as ledger:
            if known := self.get_job(owner, job.id):
                return known
            session = ledger.find_session(job.session_id)
            if other := open_job(ledger.tx, owner, session.id):
                if (other.kind, other.run_id) == (job.kind, job.run_id):
                    return other
                raise busy(session.id, f"a request to {other.kind}")
            if session.live_run_id:
                raise busy(session.id, session.live_run_id)
            ledger.tx.run(_DROP_OLD, owner=owner, before=self.now() - HOUR)
            ledger.tx.run(
                _INSERT_JOB,
                owner=owner,
                id=label(job.id),
                session_id=label(job.session_id),
                machine_id=label(job.machine_id),
                created_at=job.created_at,
                finished=int(job.result is not None),
                record=as_json(job),
            )
            ledger.signal(job.id, job.machine_id)
            return job

    def open_jobs(self, owner: str, machine_id: str) -> list[Job]:
        with self.db.reading() as tx:
            found = decode_all(Job, tx.scalar(_OPEN_ON_MACHINE, owner=owner, machine_id=label(machine_id)))
        return sorted(found, key=lambda job: (job.created_at, job.id))

    def claim_job(self, owner: str, job_id: str, lease_id: str, previous: str | None) -> bool:
        with self.db.writing(owner) as tx:
            job = self.get_job(owner, job_id)
            if job is None or job.result is not None or job.lease_id not in (previous, lease_id):
                return False
            _update(tx, owner, replace(job, lease_id=lease_id))
            return True

    def finish_job(self, owner: str, job_id: str, result: JobResult) -> None:
        with self.db.writing(owner) as tx:
            if (job := self.get_job(owner, job_id)) and job.result is None:
                _update(tx, owner, replace(job, result=result))

    def get_job(self, owner: str, job_id: str) -> Job | None:
        with self.db.reading() as tx:
            record = tx.scalar(_JOB, owner=owner, id=label(job_id))
        return None if record is None else decode(Job, record)

    def announce(self, owner: str, machine: Machine) -> None:
        with self.db.writing(f"machine {label(machine.id)}") as tx:
            tx.run(_DELETE_MACHINE, owner=owner, id=label(machine.id))
            tx.run(_INSERT_MACHINE, owner=owner, id=label(machine.id), record=as_json(machine))

    def list_machines(self, owner: str) -> list[Machine]:
        with self.db.reading() as tx:
            found = decode_all(Machine, tx.scalar(_MACHINES, owner=owner))
        return sorted(found, key=lambda machine: (machine.name, machine.id))

    def forget_machine(self, owner: str, machine_id: str) -> None:
        with self.db.writing(f"machine {label(machine_id)}") as tx:
            tx.run(_DELETE_MACHINE, owner=owner, id=label(machine_id))
