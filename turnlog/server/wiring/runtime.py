"""Composition: the one place where a process that delegates is put together, and taken apart."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.record.commits import GroupCommit
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.retention import SessionFiles, enforce_forever
from turnlog.capabilities.subagents.agents import Agents, Chore
from turnlog.capabilities.subagents.catalog.config import AgentsConfig
from turnlog.capabilities.subagents.catalog.describe import Overview
from turnlog.capabilities.subagents.catalog.installed import Installed
from turnlog.capabilities.subagents.catalog.targets import Catalog
from turnlog.capabilities.subagents.files import Files
from turnlog.capabilities.subagents.machinery import Machinery
from turnlog.model.access import LOCAL_OWNER
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import Lease, Role
from turnlog.storage.outbox import Outbox

from ..settings import Settings
from .delegation import agents_config, retention_of
from .stores import opened_store, redactor_of, using_state


@dataclass(frozen=True, slots=True, kw_only=True)
class Runtime:
    settings: Settings
    config: AgentsConfig
    state: StateFolder
    store: Store
    redactor: Redactor
    signals: Signals
    reader: Reader
    agents: Agents


def _machinery(settings: Settings, role: Role, stack: ExitStack) -> Machinery:
    config, redactor = agents_config(settings, serves_console=role is Role.SERVE), redactor_of(settings)
    store = stack.enter_context(opened_store(settings))
    with using_state(settings) as state:
        installed = Installed(config, state.versions)
        if settings.store_url.startswith("memory:"):
            # Its history dies with it, so it must not replay, or serve, what other processes keep here.
            state = StateFolder(
                Path(stack.enter_context(tempfile.TemporaryDirectory(dir=state.root, prefix="memory-")))
            )
        machine_id, lease = state.machine_id(), Lease(state.leases, role)
    stack.callback(lease.release)
    signals = Signals(store)
    stack.callback(signals.close)
    return Machinery(
        owner=LOCAL_OWNER,
        machine_id=machine_id,
        config=config,
        state=state,
        lease=lease,
        store=store,
        signals=signals,
        commits=GroupCommit(store),
        publisher=Publisher(store, Outbox(state.outbox)),
        redactor=redactor,
        installed=installed,
        catalog=Catalog(config, installed, store, lease, machine_id),
        files=Files(store, state, redactor, lease.id),
    )


@asynccontextmanager
async def open_runtime(settings: Settings, role: Role) -> AsyncIterator[Runtime]:
    """Reconciles before it yields. Leaving it interrupts live runs: to let them end, first `agents.drain()`."""
    retention = retention_of(settings)
    with ExitStack() as stack:
        parts = _machinery(settings, role, stack)  # nothing is served yet, so it may block
        overview = Overview(parts)
        rows = Overlay(parts.store, parts.publisher)
        reader = Reader(
            rows,
            parts.store,
            parts.signals,
            parts.redactor,
            zone=settings.zone,
            flush_log=parts.commits.flush,
            surroundings=overview,
            owns_loop=True,
        )
        agents = Agents(parts, reader, overview)
        chores: list[Chore] = []
        if role is not Role.COMMAND and not retention.keeps_all:
            files = SessionFiles(parts.state, keep=parts.files.unapplied, forget=parts.files.forget)
            chores.append(partial(enforce_forever, parts.store, retention, owner=parts.owner, files=files))
        if role is Role.SERVE and settings.auto_import:
            from .importing import keep_importing

            chores.append(partial(keep_importing, settings, parts.store, parts.machine_id))
        async with agents.supervising(chores):
            yield Runtime(
                settings=settings,
                config=parts.config,
                state=parts.state,
                store=parts.store,
                redactor=parts.redactor,
                signals=parts.signals,
                reader=reader,
                agents=agents,
            )
