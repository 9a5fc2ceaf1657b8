"""Order the calls' figures by their facets, and index them by their run's. The backfill makes them anew."""

import sqlalchemy as sa
from alembic import op

revision = "0108"
down_revision = "0107"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.drop_table("turnlog_call_figures")
    op.create_table(
        "turnlog_call_figures",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("started_at", INTEGER, nullable=False),
        sa.Column("key", INTEGER, nullable=False),
        sa.Column("path_index", INTEGER, nullable=False),
        sa.Column("duration_ms", INTEGER, nullable=True),
        sa.Column("program", TEXT, nullable=True),
        sa.Column("path", TEXT, nullable=True),
        sa.Column("provider", TEXT, nullable=True),
        sa.Column("workspace", TEXT, nullable=True),
        sa.Column("server_id", TEXT, nullable=True),
        sa.PrimaryKeyConstraint(
            "owner", "name", "kind", "status", "started_at", "key", "path_index", name=op.f("pk_turnlog_call_figures")
        ),
        sqlite_with_rowid=False,
    )
    for name in ("workspace", "provider"):
        where = sa.text(f"path_index = 0 AND {name} IS NOT NULL")
        op.create_index(
            f"ix_turnlog_call_figures_{name}",
            "turnlog_call_figures",
            ["owner", name, "started_at"],
            sqlite_where=where,
            postgresql_where=where,
        )
    op.execute("DELETE FROM turnlog_backfills WHERE name = 'figures'")
    op.execute("INSERT INTO turnlog_backfills SELECT 'figures', key FROM turnlog_runs ORDER BY key LIMIT 1")
