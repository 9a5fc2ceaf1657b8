"""Alembic's entry point. `schema.migrate` hands it a connection that is in a transaction and holds the lock."""

from alembic import context

from turnlog.storage.sql.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
