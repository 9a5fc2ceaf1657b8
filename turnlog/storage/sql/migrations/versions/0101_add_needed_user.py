"""Add `needed_user` to runs, and set it where policy did not answer every interaction.

It writes only those runs. The other indexes and the search index stay as they are.
"""

import sqlalchemy as sa
from alembic import op

revision = "0101"
down_revision = "0100"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# How 0.1.0's record of an interaction ends if policy answered it. No text inside a record has a bare quote.
# The records are not parsed, since PostgreSQL refuses JSON that holds \u0000.
_BY_POLICY = '"decided_by":"policy"}}'
_FILL = """
    UPDATE turnlog_runs SET needed_user = 1, record = :opening || substr(record, 2)
    WHERE key IN (SELECT run_key FROM turnlog_interactions WHERE substr(record, length(record) - :back) <> :ending)
"""


def upgrade() -> None:
    op.add_column("turnlog_runs", sa.Column("needed_user", INTEGER, nullable=True))
    op.execute(sa.text(_FILL).bindparams(opening='{"needed_user":true,', ending=_BY_POLICY, back=len(_BY_POLICY) - 1))
    facets = ["status", "trigger", "name", "provider", "workspace", "client", "had_interaction"]
    op.create_index(
        "ix_turnlog_runs_needed_user",
        "turnlog_runs",
        ["owner", "needed_user", "created_at", *facets],
        sqlite_where=sa.text('"needed_user" IS NOT NULL'),
        postgresql_where=sa.text('"needed_user" IS NOT NULL'),
    )
