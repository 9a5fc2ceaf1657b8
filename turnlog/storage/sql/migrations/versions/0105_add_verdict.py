"""Add `verdict`, which no stored run has, and count the warnings of the runs that have any.

It writes only those runs. Of the indexes, only that on runs' time is rebuilt.
"""

import sqlalchemy as sa
from alembic import op

revision = "0105"
down_revision = "0104"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# The warnings are the last field of a receipt, and no text inside a record has a bare quote, so they are counted by the
# separators between them. The records are not parsed, since PostgreSQL refuses JSON that holds \u0000.
_WARNINGS = "substr(text, {find}(text, :field))"
_COUNT = f"1 + (length({_WARNINGS}) - length(replace({_WARNINGS}, :between, ''))) / 3"
_FILL = f"""
    UPDATE turnlog_runs SET record = :opening || (
        SELECT CAST({_COUNT} AS TEXT) FROM turnlog_parts WHERE run_key = turnlog_runs.key AND part = 'receipt'
    ) || ',' || substr(record, 2)
    WHERE key IN (SELECT run_key FROM turnlog_parts WHERE part = 'receipt' AND {{find}}(text, :field) > 0)
"""


def upgrade() -> None:
    fill = _FILL.format(find="instr" if op.get_bind().dialect.name == "sqlite" else "strpos")
    op.execute(sa.text(fill).bindparams(opening='{"warning_count":', field='"warnings":["', between='","'))
    with op.batch_alter_table("turnlog_runs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("verdict", TEXT, nullable=True))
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
                "verdict",
            ],
            unique=False,
        )
        batch_op.create_index(
            "ix_turnlog_runs_verdict",
            [
                "owner",
                "verdict",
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
            sqlite_where=sa.text('"verdict" IS NOT NULL'),
            postgresql_where=sa.text('"verdict" IS NOT NULL'),
        )
