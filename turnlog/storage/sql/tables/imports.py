"""What importers remember. `record` is the whole record as JSON, and the columns beside it are for finding it."""

from sqlalchemy import Index
from sqlmodel import Field

from .base import Row, table_of


class MarkTable(Row, table=True):
    __tablename__ = "turnlog_import_marks"

    owner: str = Field(primary_key=True)
    machine_id: str = Field(primary_key=True)
    source: str = Field(primary_key=True)
    stamp: str
    progress: str


class EntryTable(Row, table=True):
    __tablename__ = "turnlog_import_entries"
    __table_args__ = (Index("ix_turnlog_import_entries_conversation", "owner", "conversation", "at"),)

    owner: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    conversation: str
    at: int
    run_id: str
    record: str


class RemainsTable(Row, table=True):
    """The trace of a deleted run."""

    __tablename__ = "turnlog_import_remains"
    __table_args__ = (
        Index("ix_turnlog_import_remains_conversation", "owner", "conversation"),
        Index("ix_turnlog_import_remains_began", "owner", "began"),
    )

    owner: str = Field(primary_key=True)
    run_id: str = Field(primary_key=True)
    conversation: str | None
    began: int
    record: str


marks = table_of(MarkTable)
entries = table_of(EntryTable)
remains = table_of(RemainsTable)
