"""Let a run have at most one continuation, and give a seat only to a run that has started."""

import sqlalchemy as sa
from alembic import op

revision = "0103"
down_revision = "0102"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.execute("UPDATE turnlog_runs SET seat = NULL WHERE seat IS NOT NULL AND status = 'queued'")
    op.add_column("turnlog_runs", sa.Column("continues_run_id", TEXT, nullable=True))
    op.create_index(
        "uq_turnlog_runs_continues",
        "turnlog_runs",
        ["owner", "continues_run_id"],
        unique=True,
        sqlite_where=sa.text("continues_run_id IS NOT NULL"),
        postgresql_where=sa.text("continues_run_id IS NOT NULL"),
    )
