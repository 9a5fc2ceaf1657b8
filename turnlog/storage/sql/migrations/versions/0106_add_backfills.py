"""Note that the stored runs' words and errors are still to be indexed. That is left to a backfill."""

import sqlalchemy as sa
from alembic import op

revision = "0106"
down_revision = "0105"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "turnlog_backfills",
        sa.Column("name", TEXT, nullable=False),
        sa.Column("next_key", INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_turnlog_backfills")),
    )
    op.execute("INSERT INTO turnlog_backfills SELECT 'words', key FROM turnlog_runs ORDER BY key DESC LIMIT 1")
