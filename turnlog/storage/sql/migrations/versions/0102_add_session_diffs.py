"""Add the tables for sessions' diffs, and let a job that only reads be open beside another of its session."""

import sqlalchemy as sa
from alembic import op

revision = "0102"
down_revision = "0101"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "turnlog_diff_pieces",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("session_id", TEXT, nullable=False),
        sa.Column("digest", TEXT, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("owner", "session_id", "digest", name=op.f("pk_turnlog_diff_pieces")),
    )
    op.create_table(
        "turnlog_diffs",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("session_id", TEXT, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "session_id", "id", name=op.f("pk_turnlog_diffs")),
    )
    op.add_column("turnlog_jobs", sa.Column("reads_only", INTEGER, nullable=True))
    op.drop_index("uq_turnlog_jobs_open", "turnlog_jobs")
    op.create_index(
        "uq_turnlog_jobs_open",
        "turnlog_jobs",
        ["owner", "session_id"],
        unique=True,
        sqlite_where=sa.text("finished = 0 AND reads_only IS NULL"),
        postgresql_where=sa.text("finished = 0 AND reads_only IS NULL"),
    )
