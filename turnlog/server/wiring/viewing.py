"""`serve --database`: one owner's part of a plugin's history, behind the user's own password and tokens."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import replace
from typing import cast

from turnlog.capabilities.history.embedded import BestEffortHistory
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.query.store_views import OneOwner
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.upkeep.retention import Retention
from turnlog.capabilities.subagents.machines.location import Locator
from turnlog.storage.contract import Store
from turnlog.storage.leases import Role
from turnlog.storage.open import MEMORY

from ..settings import Settings
from .read_only import plugin_state
from .runtime import Runtime, open_runtime
from .stores import opened_store, redactor_of

_IDLE = {"database_url": MEMORY, "workspaces": {}, "workspace_roots": (), "workspace_flags": ()}


@asynccontextmanager
async def open_viewer(settings: Settings, viewed: Store, url: str, owner: str) -> AsyncIterator[Runtime]:
    """A runtime whose `reader` reads `viewed`, and whose `store` is the user's own, for signing in.

    All else in it has no workspace and an empty store. So it takes none of this machine's work, and all that it writes
    to the plugin's history is the end of runs whose server has died.
    """
    with ExitStack() as stack:
        own = stack.enter_context(opened_store(settings))
        state = folder.root if (folder := plugin_state(url)) else None
        history = BestEffortHistory(viewed, redactor_of(settings), state=state, retention=Retention())
        stack.callback(history.close)
        signals = stack.enter_context(closing(Signals(viewed)))
        locator = Locator(viewed, owner, None, settings.base_url)
        queries = history.queries(settings.zone, view=cast(Store, OneOwner(viewed, owner)), server=locator)
        async with open_runtime(settings.model_copy(update=_IDLE), Role.COMMAND) as idle:
            reader = Reader(queries, signals)
            yield replace(idle, settings=settings, store=own, signals=signals, reader=reader, delegates=False)
