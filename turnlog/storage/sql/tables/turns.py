"""The operation journal, attachments, jobs and machines."""

from sqlalchemy import Index
from sqlmodel import Field

from .base import Row, table_of
from .history import partial


class JournalTable(Row, table=True):
    __tablename__ = "turnlog_operations"
    __table_args__ = (
        Index("uq_turnlog_operations_key", "owner", "key", unique=True, **partial('"key" IS NOT NULL')),
        Index("ix_turnlog_operations_content", "owner", "content", "created_at"),
        Index("ix_turnlog_operations_dispatch", "dispatch", **partial("dispatch IS NOT NULL")),
    )

    owner: str = Field(primary_key=True)
    run_id: str = Field(primary_key=True)
    key: str | None
    content: str
    """The client and the request's fingerprint."""
    created_at: int
    follows_leaf: int
    dispatch: str | None
    """The log that holds the prompt until it is sent."""
    dispatch_size: int
    turn: str | None
    """Erased with the run, which an operation that has a key outlives."""
    record: str


class BlobTable(Row, table=True):
    __tablename__ = "turnlog_blobs"

    owner: str = Field(primary_key=True)
    digest: str = Field(primary_key=True)
    size: int
    log: str


class AttachmentTable(Row, table=True):
    """A blob is deleted with the last of these that names it."""

    __tablename__ = "turnlog_attachments"
    __table_args__ = (Index("ix_turnlog_attachments_digest", "owner", "digest", "run_id"),)

    owner: str = Field(primary_key=True)
    run_id: str = Field(primary_key=True)
    digest: str = Field(primary_key=True)


class JobTable(Row, table=True):
    __tablename__ = "turnlog_jobs"
    __table_args__ = (
        Index(
            "uq_turnlog_jobs_open", "owner", "session_id", unique=True, **partial("finished = 0 AND reads_only IS NULL")
        ),
        Index("ix_turnlog_jobs_finished", "owner", "finished", "created_at"),
    )

    owner: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    session_id: str
    machine_id: str
    created_at: int
    finished: int
    reads_only: int | None
    """1 for a job that leaves its session free for others."""
    record: str


class MachineTable(Row, table=True):
    __tablename__ = "turnlog_machines"

    owner: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    record: str


operations = table_of(JournalTable)
blobs = table_of(BlobTable)
attachments = table_of(AttachmentTable)
jobs = table_of(JobTable)
machines = table_of(MachineTable)
