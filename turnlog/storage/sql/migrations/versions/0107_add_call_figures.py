"""Add the table from which calls are grouped. Filling it for the stored calls is left to the backfill."""

import sqlalchemy as sa
from alembic import op

revision = "0107"
down_revision = "0106"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "turnlog_call_figures",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("started_at", INTEGER, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("path_index", INTEGER, nullable=False),
        sa.Column("duration_ms", INTEGER, nullable=True),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("program", TEXT, nullable=True),
        sa.Column("path", TEXT, nullable=True),
        sa.Column("provider", TEXT, nullable=True),
        sa.Column("workspace", TEXT, nullable=True),
        sa.Column("server_id", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("owner", "started_at", "id", "path_index", name=op.f("pk_turnlog_call_figures")),
        sqlite_with_rowid=False,
    )
    op.execute("INSERT INTO turnlog_backfills SELECT 'figures', key FROM turnlog_runs ORDER BY key DESC LIMIT 1")
