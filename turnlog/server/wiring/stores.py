"""Opening history from the settings, with nothing of delegation: all that the commands that only read need."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder, private_folder
from turnlog.storage.leases import locked
from turnlog.storage.open import open_store, sqlite_path

from ..settings import Settings

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


def redactor_of(settings: Settings, more_secrets: Iterable[str] = ()) -> Redactor:
    secrets = [settings.owner_password, *more_secrets]
    for provider in settings.providers.values():
        secrets += [settings.environment.get(name) for name in provider.pass_env]
        secrets += [value for name, value in provider.env.items() if _SECRET_NAME.search(name) and not value.isdigit()]
    try:
        return Redactor(settings.redact, [secret for secret in secrets if secret])
    except TurnlogError as error:
        raise settings.problem("redact", error.message) from None


@contextmanager
def using_state(settings: Settings) -> Iterator[StateFolder]:
    """The state folder. A failure to use it within the block is told in one line."""
    try:
        yield StateFolder(private_folder(settings.homes.state))
    except OSError as error:
        in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
        cause = "a file is in its way. Move that" if in_the_way else f"{error.strerror}. Fix that"
        raise TurnlogError(
            Code.STORAGE_UNAVAILABLE,
            f"The state folder {settings.homes.state} cannot be used: {cause}, or set TURNLOG_HOME to another folder.",
            retryable=False,
        ) from None


@contextmanager
def import_lock(settings: Settings, waiting: Callable[[], None]) -> Iterator[None]:
    """Keep this machine's other imports out. It calls `waiting` if another holder has to let go first."""
    with ExitStack() as stack:
        with using_state(settings) as state:
            stack.enter_context(locked(state.locks / "import.lock", waiting))
        yield


@contextmanager
def opened_store(settings: Settings) -> Iterator[Store]:
    with using_state(settings):
        store = open_store(settings.store_url)
    try:
        yield store
    finally:
        store.close()


def make_database_apart(settings: Settings) -> None:
    """Make a new database in a child process, so that Alembic's 10 MB do not stay in a server for its whole life.

    Call it before any thread is started. Whatever fails here fails again, and is reported, when the store is opened.
    """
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
