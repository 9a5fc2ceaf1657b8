"""Making a new database in a child process, so that Alembic's 10 MB do not stay in a server for its whole life."""

import os
import sys
from contextlib import suppress
from importlib import import_module

from turnlog.storage.open import sqlite_path

from ..settings import Settings
from .stores import opened_store


def make_database_apart(settings: Settings) -> None:
    """Call it before any thread is started. Whatever fails here fails again, and is told, when the store is opened."""
    path = sqlite_path(settings.store_url)
    if path is None or os.path.lexists(path) or sys.platform != "linux":  # macOS's libraries are not safe to fork
        return
    import_module("turnlog.storage.sql.store")  # both processes need it
    try:
        child = os.fork()
    except OSError:
        return
    if child:
        with suppress(ChildProcessError):  # SIGCHLD is ignored, and the child has ended
            os.waitpid(child, 0)
        return
    try:
        with opened_store(settings):
            pass
    finally:
        os._exit(0)
