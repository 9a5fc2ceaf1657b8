"""The first schema, that of 0.1.0."""

import sqlalchemy as sa
from alembic import op

revision = "0100"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "turnlog_attachments",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("digest", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "run_id", "digest", name=op.f("pk_turnlog_attachments")),
    )
    op.create_index("ix_turnlog_attachments_digest", "turnlog_attachments", ["owner", "digest", "run_id"], unique=False)
    op.create_table(
        "turnlog_blobs",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("digest", TEXT, nullable=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("log", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "digest", name=op.f("pk_turnlog_blobs")),
    )
    op.create_table(
        "turnlog_call_payloads",
        sa.Column("key", INTEGER, autoincrement=False, nullable=False),
        sa.Column("arguments_size", INTEGER, nullable=True),
        sa.Column("arguments_log", TEXT, nullable=True),
        sa.Column("result_size", INTEGER, nullable=True),
        sa.Column("result_log", TEXT, nullable=True),
        sa.Column("arguments", TEXT, nullable=True),
        sa.Column("result", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_turnlog_call_payloads")),
    )
    op.create_table(
        "turnlog_calls",
        sa.Column("key", INTEGER, autoincrement=False, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("run_key", INTEGER, nullable=False),
        sa.Column("session_id", TEXT, nullable=True),
        sa.Column("started_at", INTEGER, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_turnlog_calls")),
    )
    op.create_index(
        "ix_turnlog_calls_kind", "turnlog_calls", ["owner", "kind", "started_at", "name", "status"], unique=False
    )
    op.create_index(
        "ix_turnlog_calls_name", "turnlog_calls", ["owner", "name", "started_at", "kind", "status"], unique=False
    )
    op.create_index(
        "ix_turnlog_calls_run_key", "turnlog_calls", ["run_key", "started_at", "name", "kind", "status"], unique=False
    )
    op.create_index(
        "ix_turnlog_calls_session_id",
        "turnlog_calls",
        ["owner", "session_id", "started_at"],
        unique=False,
        sqlite_where=sa.text('"session_id" IS NOT NULL'),
        postgresql_where=sa.text('"session_id" IS NOT NULL'),
    )
    op.create_index(
        "ix_turnlog_calls_status", "turnlog_calls", ["owner", "status", "started_at", "name", "kind"], unique=False
    )
    op.create_index("ix_turnlog_calls_time", "turnlog_calls", ["owner", "started_at"], unique=False)
    op.create_index("uq_turnlog_calls_id", "turnlog_calls", ["owner", "id"], unique=True)
    op.create_table(
        "turnlog_chunks",
        sa.Column("log", TEXT, nullable=False),
        sa.Column("start", INTEGER, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("log", "start", name=op.f("pk_turnlog_chunks")),
    )
    op.create_table(
        "turnlog_clients",
        sa.Column("id", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("described_at", INTEGER, nullable=False),
        sa.Column("redirect_uris", TEXT, nullable=False),
        sa.Column("secret_hash", TEXT, nullable=True),
        sa.Column("approved_at", INTEGER, nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_turnlog_clients")),
    )
    op.create_table(
        "turnlog_import_entries",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("key", TEXT, nullable=False),
        sa.Column("conversation", TEXT, nullable=False),
        sa.Column("at", INTEGER, nullable=False),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "key", name=op.f("pk_turnlog_import_entries")),
    )
    op.create_index(
        "ix_turnlog_import_entries_conversation",
        "turnlog_import_entries",
        ["owner", "conversation", "at"],
        unique=False,
    )
    op.create_table(
        "turnlog_import_marks",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("machine_id", TEXT, nullable=False),
        sa.Column("source", TEXT, nullable=False),
        sa.Column("stamp", TEXT, nullable=False),
        sa.Column("progress", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "machine_id", "source", name=op.f("pk_turnlog_import_marks")),
    )
    op.create_table(
        "turnlog_import_remains",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("conversation", TEXT, nullable=True),
        sa.Column("began", INTEGER, nullable=False),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "run_id", name=op.f("pk_turnlog_import_remains")),
    )
    op.create_index("ix_turnlog_import_remains_began", "turnlog_import_remains", ["owner", "began"], unique=False)
    op.create_index(
        "ix_turnlog_import_remains_conversation", "turnlog_import_remains", ["owner", "conversation"], unique=False
    )
    op.create_table(
        "turnlog_interactions",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("run_key", INTEGER, nullable=False),
        sa.Column("created_at", INTEGER, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "id", name=op.f("pk_turnlog_interactions")),
    )
    op.create_index(
        "ix_turnlog_interactions_run_key", "turnlog_interactions", ["run_key", "created_at", "status"], unique=False
    )
    op.create_table(
        "turnlog_jobs",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("session_id", TEXT, nullable=False),
        sa.Column("machine_id", TEXT, nullable=False),
        sa.Column("created_at", INTEGER, nullable=False),
        sa.Column("finished", INTEGER, nullable=False),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "id", name=op.f("pk_turnlog_jobs")),
    )
    op.create_index("ix_turnlog_jobs_finished", "turnlog_jobs", ["owner", "finished", "created_at"], unique=False)
    op.create_index(
        "uq_turnlog_jobs_open",
        "turnlog_jobs",
        ["owner", "session_id"],
        unique=True,
        sqlite_where=sa.text("finished = 0"),
        postgresql_where=sa.text("finished = 0"),
    )
    op.create_table(
        "turnlog_logins",
        sa.Column("hash", TEXT, nullable=False),
        sa.Column("expires_at", INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("hash", name=op.f("pk_turnlog_logins")),
    )
    op.create_table(
        "turnlog_machines",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "id", name=op.f("pk_turnlog_machines")),
    )
    op.create_table(
        "turnlog_operations",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("run_id", TEXT, nullable=False),
        sa.Column("key", TEXT, nullable=True),
        sa.Column("content", TEXT, nullable=False),
        sa.Column("created_at", INTEGER, nullable=False),
        sa.Column("follows_leaf", INTEGER, nullable=False),
        sa.Column("dispatch", TEXT, nullable=True),
        sa.Column("dispatch_size", INTEGER, nullable=False),
        sa.Column("turn", TEXT, nullable=True),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "run_id", name=op.f("pk_turnlog_operations")),
    )
    op.create_index(
        "ix_turnlog_operations_content", "turnlog_operations", ["owner", "content", "created_at"], unique=False
    )
    op.create_index(
        "ix_turnlog_operations_dispatch",
        "turnlog_operations",
        ["dispatch"],
        unique=False,
        sqlite_where=sa.text("dispatch IS NOT NULL"),
        postgresql_where=sa.text("dispatch IS NOT NULL"),
    )
    op.create_index(
        "uq_turnlog_operations_key",
        "turnlog_operations",
        ["owner", "key"],
        unique=True,
        sqlite_where=sa.text('"key" IS NOT NULL'),
        postgresql_where=sa.text('"key" IS NOT NULL'),
    )
    op.create_table(
        "turnlog_parts",
        sa.Column("run_key", INTEGER, nullable=False),
        sa.Column("part", TEXT, nullable=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("log", TEXT, nullable=True),
        sa.Column("text", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("run_key", "part", name=op.f("pk_turnlog_parts")),
    )
    op.create_table(
        "turnlog_password",
        sa.Column("hash", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("hash", name=op.f("pk_turnlog_password")),
    )
    op.create_table(
        "turnlog_password_attempts",
        sa.Column("source", TEXT, nullable=False),
        sa.Column("tries", INTEGER, nullable=False),
        sa.Column("next_at", INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("source", name=op.f("pk_turnlog_password_attempts")),
    )
    op.create_table(
        "turnlog_runs",
        sa.Column("key", INTEGER, autoincrement=False, nullable=False),
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("created_at", INTEGER, nullable=False),
        sa.Column("status", TEXT, nullable=False),
        sa.Column("trigger", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=True),
        sa.Column("provider", TEXT, nullable=True),
        sa.Column("workspace", TEXT, nullable=True),
        sa.Column("client", TEXT, nullable=True),
        sa.Column("had_interaction", INTEGER, nullable=False),
        sa.Column("session_id", TEXT, nullable=True),
        sa.Column("caller_run_id", TEXT, nullable=True),
        sa.Column("conversation_id", TEXT, nullable=True),
        sa.Column("machine_id", TEXT, nullable=True),
        sa.Column("finished_at", INTEGER, nullable=True),
        sa.Column("seat", INTEGER, nullable=True),
        sa.Column("loose", INTEGER, nullable=False),
        sa.Column("model", TEXT, nullable=True),
        sa.Column("duration_ms", INTEGER, nullable=True),
        sa.Column("input_tokens", INTEGER, nullable=True),
        sa.Column("cached_tokens", INTEGER, nullable=True),
        sa.Column("output_tokens", INTEGER, nullable=True),
        sa.Column("cost_usd", sa.Double(), nullable=True),
        sa.Column("record", TEXT, nullable=False),
        sa.CheckConstraint("seat IN (0, 1)", name="ck_turnlog_runs_seat"),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_turnlog_runs")),
    )
    op.create_index(
        "ix_turnlog_runs_alone",
        "turnlog_runs",
        ["owner", "session_id", "finished_at"],
        unique=False,
        sqlite_where=sa.text("session_id IS NULL"),
        postgresql_where=sa.text("session_id IS NULL"),
    )
    op.create_index(
        "ix_turnlog_runs_caller_run_id",
        "turnlog_runs",
        ["owner", "caller_run_id", "created_at"],
        unique=False,
        sqlite_where=sa.text('"caller_run_id" IS NOT NULL'),
        postgresql_where=sa.text('"caller_run_id" IS NOT NULL'),
    )
    op.create_index(
        "ix_turnlog_runs_client",
        "turnlog_runs",
        ["owner", "client", "created_at", "status", "trigger", "name", "provider", "workspace", "had_interaction"],
        unique=False,
        sqlite_where=sa.text('"client" IS NOT NULL'),
        postgresql_where=sa.text('"client" IS NOT NULL'),
    )
    op.create_index(
        "ix_turnlog_runs_conversation_id",
        "turnlog_runs",
        ["owner", "conversation_id", "created_at"],
        unique=False,
        sqlite_where=sa.text('"conversation_id" IS NOT NULL'),
        postgresql_where=sa.text('"conversation_id" IS NOT NULL'),
    )
    op.create_index(
        "ix_turnlog_runs_had_interaction",
        "turnlog_runs",
        ["owner", "had_interaction", "created_at", "status", "trigger", "name", "provider", "workspace", "client"],
        unique=False,
    )
    op.create_index(
        "ix_turnlog_runs_live",
        "turnlog_runs",
        ["owner", "finished_at", "machine_id"],
        unique=False,
        sqlite_where=sa.text("finished_at IS NULL"),
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_index(
        "ix_turnlog_runs_loose",
        "turnlog_runs",
        ["owner", "loose", "created_at"],
        unique=False,
        sqlite_where=sa.text("loose = 1"),
        postgresql_where=sa.text("loose = 1"),
    )
    op.create_index(
        "ix_turnlog_runs_name",
        "turnlog_runs",
        ["owner", "name", "created_at", "status", "trigger", "provider", "workspace", "client", "had_interaction"],
        unique=False,
        sqlite_where=sa.text('"name" IS NOT NULL'),
        postgresql_where=sa.text('"name" IS NOT NULL'),
    )
    op.create_index(
        "ix_turnlog_runs_provider",
        "turnlog_runs",
        ["owner", "provider", "created_at", "status", "trigger", "name", "workspace", "client", "had_interaction"],
        unique=False,
        sqlite_where=sa.text('"provider" IS NOT NULL'),
        postgresql_where=sa.text('"provider" IS NOT NULL'),
    )
    op.create_index(
        "ix_turnlog_runs_session_id",
        "turnlog_runs",
        ["owner", "session_id", "created_at"],
        unique=False,
        sqlite_where=sa.text('"session_id" IS NOT NULL'),
        postgresql_where=sa.text('"session_id" IS NOT NULL'),
    )
    op.create_index(
        "ix_turnlog_runs_status",
        "turnlog_runs",
        ["owner", "status", "created_at", "trigger", "name", "provider", "workspace", "client", "had_interaction"],
        unique=False,
    )
    op.create_index(
        "ix_turnlog_runs_time",
        "turnlog_runs",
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
        ],
        unique=False,
    )
    op.create_index(
        "ix_turnlog_runs_trigger",
        "turnlog_runs",
        ["owner", "trigger", "created_at", "status", "name", "provider", "workspace", "client", "had_interaction"],
        unique=False,
    )
    op.create_index(
        "ix_turnlog_runs_workspace",
        "turnlog_runs",
        ["owner", "workspace", "created_at", "status", "trigger", "name", "provider", "client", "had_interaction"],
        unique=False,
        sqlite_where=sa.text('"workspace" IS NOT NULL'),
        postgresql_where=sa.text('"workspace" IS NOT NULL'),
    )
    op.create_index("uq_turnlog_runs_id", "turnlog_runs", ["owner", "id"], unique=True)
    op.create_index(
        "uq_turnlog_runs_seat",
        "turnlog_runs",
        ["owner", "session_id", "seat"],
        unique=True,
        sqlite_where=sa.text("seat IS NOT NULL"),
        postgresql_where=sa.text("seat IS NOT NULL"),
    )
    op.create_table(
        "turnlog_sessions",
        sa.Column("owner", TEXT, nullable=False),
        sa.Column("id", TEXT, nullable=False),
        sa.Column("created_at", INTEGER, nullable=False),
        sa.Column("updated_at", INTEGER, nullable=False),
        sa.Column("workspace", TEXT, nullable=True),
        sa.Column("client_id", TEXT, nullable=True),
        sa.Column("live_run_id", TEXT, nullable=True),
        sa.Column("record", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("owner", "id", name=op.f("pk_turnlog_sessions")),
    )
    op.create_index(
        "ix_turnlog_sessions_client_id",
        "turnlog_sessions",
        ["owner", "client_id", "created_at"],
        unique=False,
        sqlite_where=sa.text('"client_id" IS NOT NULL'),
        postgresql_where=sa.text('"client_id" IS NOT NULL'),
    )
    op.create_index("ix_turnlog_sessions_time", "turnlog_sessions", ["owner", "created_at"], unique=False)
    op.create_index("ix_turnlog_sessions_updated_at", "turnlog_sessions", ["owner", "updated_at"], unique=False)
    op.create_index(
        "ix_turnlog_sessions_workspace",
        "turnlog_sessions",
        ["owner", "workspace", "created_at"],
        unique=False,
        sqlite_where=sa.text('"workspace" IS NOT NULL'),
        postgresql_where=sa.text('"workspace" IS NOT NULL'),
    )
    op.create_table(
        "turnlog_credentials",
        sa.Column("hash", TEXT, nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("client_id", TEXT, nullable=False),
        sa.Column("family", TEXT, nullable=False),
        sa.Column("scopes", TEXT, nullable=False),
        sa.Column("expires_at", INTEGER, nullable=True),
        sa.Column("resource", TEXT, nullable=True),
        sa.Column("redirect_uri", TEXT, nullable=True),
        sa.Column("code_challenge", TEXT, nullable=True),
        sa.Column("spent_at", INTEGER, nullable=True),
        sa.ForeignKeyConstraint(["client_id"], ["turnlog_clients.id"], name=op.f("fk_turnlog_credentials_client_id")),
        sa.PrimaryKeyConstraint("hash", name=op.f("pk_turnlog_credentials")),
    )
    op.create_index(op.f("ix_turnlog_credentials_client_id"), "turnlog_credentials", ["client_id"], unique=False)
    op.create_index(op.f("ix_turnlog_credentials_expires_at"), "turnlog_credentials", ["expires_at"], unique=False)
    for name in ("turnlog_search_runs", "turnlog_search_calls"):
        if op.get_bind().dialect.name == "sqlite":
            op.execute(f"CREATE VIRTUAL TABLE {name} USING fts5(body, content='', columnsize=0, tokenize=ascii)")
            # A search looks into each segment, so there are few. An import makes large ones, and no write merges all.
            for option in ("'hashsize', 33554432", "'automerge', 4", "'crisismerge', 32"):
                op.execute(f"INSERT INTO {name} ({name}, rank) VALUES ({option})")
        else:
            columns = 'rowid bigint PRIMARY KEY, words text[] COLLATE "C" NOT NULL, body text COLLATE "C" NOT NULL'
            op.execute(f"CREATE TABLE {name} ({columns})")
            op.execute(f"CREATE INDEX ix_{name}_words ON {name} USING gin (words)")
    if op.get_bind().dialect.name != "sqlite":
        op.execute("CREATE SEQUENCE turnlog_keys")
