"""Add `server` and `server_id`, which no stored run has. Of the indexes, only that on runs' time is rebuilt."""

import sqlalchemy as sa
from alembic import op

revision = "0104"
down_revision = "0103"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    with op.batch_alter_table("turnlog_calls", schema=None) as batch_op:
        batch_op.add_column(sa.Column("server_id", TEXT, nullable=True))
        batch_op.create_index(
            "ix_turnlog_calls_server_id",
            ["owner", "server_id", "started_at"],
            unique=False,
            sqlite_where=sa.text('"server_id" IS NOT NULL'),
            postgresql_where=sa.text('"server_id" IS NOT NULL'),
        )

    with op.batch_alter_table("turnlog_runs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("server", TEXT, nullable=True))
        batch_op.add_column(sa.Column("server_id", TEXT, nullable=True))
        batch_op.drop_index(batch_op.f("ix_turnlog_runs_time"))
        batch_op.create_index(
            "ix_turnlog_runs_time",
            [
                "owner",
                "created_at",
                "status",
                "trigger",
                "name",
                "provider",
                "workspace",
                "client",
                "had_interaction",
                "model",
                "duration_ms",
                "input_tokens",
                "cached_tokens",
                "output_tokens",
                "cost_usd",
                "server",
            ],
            unique=False,
        )
        batch_op.create_index(
            "ix_turnlog_runs_server",
            [
                "owner",
                "server",
                "created_at",
                "status",
                "trigger",
                "name",
                "provider",
                "workspace",
                "client",
                "had_interaction",
            ],
            unique=False,
            sqlite_where=sa.text('"server" IS NOT NULL'),
            postgresql_where=sa.text('"server" IS NOT NULL'),
        )
        batch_op.create_index(
            "ix_turnlog_runs_server_id",
            ["owner", "server_id", "created_at"],
            unique=False,
            sqlite_where=sa.text('"server_id" IS NOT NULL'),
            postgresql_where=sa.text('"server_id" IS NOT NULL'),
        )
