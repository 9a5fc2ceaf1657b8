"""Importing, put together from the settings: once for `turnlog import`, and again and again for `auto_import`."""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import anyio
import anyio.to_thread

from turnlog.capabilities.history.importers.conversion import Destination
from turnlog.capabilities.history.importers.discovery import files_at, files_in
from turnlog.capabilities.history.importers.engine import ImportOptions, import_files
from turnlog.capabilities.history.importers.locations import File
from turnlog.capabilities.history.importers.summary import Summary
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.capabilities.subagents.providers.terminals import resume_command
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import TurnlogError
from turnlog.model.limits import MIB
from turnlog.model.records import Native
from turnlog.storage.contract import Store
from turnlog.storage.open import MEMORY

from ..settings import Settings
from .delegation import providers_of, workspaces_of
from .stores import import_lock, opened_store, redactor_of, using_state

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 20.0
_NICENESS = 10
_GENTLY = ImportOptions(batch_bytes=MIB)
"""`auto_import` uses small batches, since the server's own writes wait for each."""


def run_import(
    settings: Settings,
    store: Store,
    options: ImportOptions,
    paths: Sequence[Path] = (),
    *,
    progress: Callable[[int, int], None] = lambda done, total: None,
    waiting: Callable[[], None] = lambda: None,
) -> Summary:
    """Import these paths, or the CLIs' own stores. It calls `waiting` if another import has to end first."""
    with using_state(settings) as state:
        machine_id = state.machine_id()
    with import_lock(settings, waiting):
        return _import(settings, store, machine_id, options, paths, progress)


def _import(
    settings: Settings,
    store: Store,
    machine_id: str,
    options: ImportOptions,
    paths: Sequence[Path] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Summary:
    unreadable: list[OSError] = []
    files = files_at(paths, unreadable) if paths else _discover(settings, options, unreadable)
    summary = import_files(store, _destination(settings, machine_id), files, options, progress)
    for error in unreadable:
        summary.skip(str(error.filename), None, str(error.strerror))
    return summary


def _discover(settings: Settings, options: ImportOptions, unreadable: list[OSError]) -> list[File]:
    """A CLI's home may differ between the user's terminal and the `env` that turnlog gives it."""
    setups, terminal = providers_of(settings), settings.environment
    locations = (
        location
        for name in options.providers or PROVIDERS
        for environment in (terminal, {**terminal, **setups[name].env})
        for location in PROVIDERS[name].log_locations(environment)
    )
    return files_in(dict.fromkeys(locations), unreadable)


def _destination(settings: Settings, machine_id: str) -> Destination:
    setups = cache(partial(providers_of, settings))  # only a new turn needs them

    def command(provider: str, native: Native, folder: str | None) -> str | None:
        return resume_command(setups()[provider], native, folder) if folder and provider in setups() else None

    return Destination(
        owner=LOCAL_OWNER,
        machine_id=machine_id,
        redactor=redactor_of(settings),
        workspaces={name: workspace.path for name, workspace in workspaces_of(settings).items()},
        exclude=settings.import_exclude,
        resume_command=command,
    )


async def keep_importing(settings: Settings, store: Store, machine_id: str, pause: float = PAUSE_SECONDS) -> None:
    """Import whenever a CLI's log has changed, until cancelled.

    Parsing in this process would hold the GIL against every reply, so each pass has a process of its own.
    """
    imported: frozenset[File] = frozenset()
    while True:
        try:
            files = frozenset(await anyio.to_thread.run_sync(_discover, settings, ImportOptions(), []))
            if not files <= imported:
                await _one_pass(settings, store, machine_id)
                imported = files
        except (TurnlogError, OSError) as error:
            logger.warning("auto_import failed, and will try again: %s", error)
        await anyio.sleep(pause)


async def _one_pass(settings: Settings, store: Store, machine_id: str) -> None:
    if settings.store_url == MEMORY:  # no other process can reach it, and its machine is not the state folder's
        await anyio.to_thread.run_sync(_import, settings, store, machine_id, _GENTLY, abandon_on_cancel=True)
        return
    command = [sys.executable, "-P", "-m", __name__]
    # Its own session keeps a terminal's Ctrl-C from it. Leaving the block early kills it, which is safe.
    async with await anyio.open_process(command, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        assert process.stdin and process.stderr
        with suppress(anyio.BrokenResourceError):
            await process.stdin.send(pickle.dumps(settings))
        said = b"".join([chunk async for chunk in process.stderr])
        if await process.wait():
            raise ChildProcessError(said.decode(errors="replace").strip()[-2000:] or "its process was killed")


def _child() -> None:
    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_parent, daemon=True).start()
    os.nice(_NICENESS)
    try:
        with opened_store(settings) as store:
            run_import(settings, store, _GENTLY)
    except TurnlogError as error:
        sys.exit(error.message)


if __name__ == "__main__":
    _child()
