"""Composition: the one place where a process that delegates is put together, and taken apart."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.capabilities.history.record.writer import Writer
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.backfill import keep_backfilling
from turnlog.capabilities.history.upkeep.retention import SessionFiles, enforce_forever
from turnlog.capabilities.subagents.admission.submit import Submitter
from turnlog.capabilities.subagents.agents import Agents
from turnlog.capabilities.subagents.catalog.config import AgentsConfig
from turnlog.capabilities.subagents.catalog.describe import Overview
from turnlog.capabilities.subagents.catalog.installed import Installed
from turnlog.capabilities.subagents.catalog.targets import Catalog
from turnlog.capabilities.subagents.catalog.usage_limits import UsageLimits
from turnlog.capabilities.subagents.files import Files
from turnlog.capabilities.subagents.machines.heartbeat import Heartbeat
from turnlog.capabilities.subagents.machines.inspection import Inspector
from turnlog.capabilities.subagents.operations.jobs import Jobs
from turnlog.capabilities.subagents.operations.reading import FileReader
from turnlog.capabilities.subagents.operations.steering import Steering
from turnlog.capabilities.subagents.operations.turns import Turns
from turnlog.capabilities.subagents.supervision.claims import Claimer
from turnlog.capabilities.subagents.supervision.lifespan import Chore, supervising
from turnlog.capabilities.subagents.supervision.notify import Notifier
from turnlog.capabilities.subagents.supervision.reconcile import reconcile
from turnlog.capabilities.subagents.supervision.supervisor import Supervisor
from turnlog.capabilities.subagents.turn.execution import Execution
from turnlog.capabilities.subagents.turn.recording import flush_briefly
from turnlog.capabilities.subagents.turn.watch import LookSchedule
from turnlog.model.access import LOCAL_OWNER
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import Lease, Role
from turnlog.storage.outbox import Outbox

from ..settings import Settings
from .control import Control
from .delegation import agents_config, retention_of
from .stores import opened_store, redactor_of, using_state


@dataclass(frozen=True, slots=True, kw_only=True)
class Runtime:
    settings: Settings
    state: StateFolder
    store: Store
    redactor: Redactor
    signals: Signals
    catalog: Catalog
    files: Files
    reader: Reader
    file_reader: FileReader
    writer: Writer
    supervisor: Supervisor
    agents: Agents
    delegates: bool = True
    """False in `serve --database`, which only shows a history."""

    @property
    def config(self) -> AgentsConfig:
        return self.catalog.config


@asynccontextmanager
async def open_runtime(settings: Settings, role: Role) -> AsyncIterator[Runtime]:
    """Reconciles before it yields. Leaving it interrupts live runs: to let them end, first `supervisor.drain()`."""
    retention, redactor = retention_of(settings), redactor_of(settings)
    config = agents_config(settings, serves_console=role is Role.SERVE)
    with ExitStack() as stack:  # nothing is served yet, so all of this may block
        store = stack.enter_context(opened_store(settings))
        with using_state(settings) as state:
            installed = Installed(config, state.versions)
            if settings.store_url.startswith("memory:"):
                # Its history dies with it, so it must not replay, or serve, what other processes keep here.
                scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=state.root, prefix="memory-"))
                state = StateFolder(Path(scratch))
            machine_id, lease = state.machine_id(), Lease(state.leases, role)
        stack.callback(lease.release)
        signals = stack.enter_context(closing(Signals(store)))
        writer = stack.enter_context(closing(Writer(store)))
        publisher = Publisher(store, Outbox(state.outbox))
        limits = UsageLimits(state.root / "limits", store.now, signals.send)
        catalog = Catalog(installed, limits, store, lease, machine_id, redactor)
        files = Files(store, state, redactor, lease.id, catalog.workspace_folders, lambda: catalog.config)
        inspector = Inspector(store, LOCAL_OWNER, machine_id, files.perform)
        overview = Overview(store, catalog, inspector)

        flush_log = partial(flush_briefly, writer)
        queries = Queries(
            store,
            publisher,
            redactor,
            zone=settings.zone,
            server=overview,
            flush_log=flush_log,
            refresh_diff=inspector.refresh_diff,
            prices=settings.price_list,
            workspaces=lambda: {place.workspace.name: Path(place.workspace.path) for place in catalog.places_here()},
        )
        reader = Reader(queries, signals)
        heartbeat = Heartbeat(store, catalog, lease, signals)
        supervisor = Supervisor(
            store=store,
            signals=signals,
            publisher=publisher,
            files=files,
            machine_id=machine_id,
            lease_id=lease.id,
            claimer=Claimer(store, publisher, catalog, lease),
            execution_of=partial(
                Execution,
                look_schedule=LookSchedule(),
                store=store,
                writer=writer,
                publisher=publisher,
                signals=signals,
                redactor=redactor,
                catalog=catalog,
                files=files,
                state=state,
            ),
            reconcile=partial(reconcile, store, publisher, files, redactor, state, lease),
            notifier=Notifier(catalog, state, reader),
            control=Control(settings, catalog, redactor, heartbeat, lease).perform,
        )
        submitter = Submitter(store, catalog, publisher, redactor, files, lease.id, supervisor.reconcile)
        agents = Agents(
            reader,
            overview,
            supervisor,
            Turns(store, reader, submitter, supervisor, overview),
            Steering(store, machine_id, reader, signals, redactor, supervisor, overview),
            Jobs(store, queries.rows, signals, catalog, supervisor, overview, redactor),
        )

        chores: list[Chore] = [] if role is Role.COMMAND else [partial(keep_backfilling, store)]
        if role is not Role.COMMAND and not retention.keeps_all:
            session_files = SessionFiles(state, deleting=files.deleting, forget=files.forget)
            chores.append(partial(enforce_forever, store, retention, owner=LOCAL_OWNER, files=session_files))
        if role is Role.SERVE and settings.auto_import:
            from .importing import keep_importing

            chores.append(partial(keep_importing, settings, store, machine_id))
        async with supervising(supervisor, chores, heartbeat if role is Role.SERVE else None):
            yield Runtime(
                settings=settings,
                state=state,
                store=store,
                redactor=redactor,
                signals=signals,
                catalog=catalog,
                files=files,
                reader=reader,
                file_reader=FileReader(queries, catalog, inspector),
                writer=writer,
                supervisor=supervisor,
                agents=agents,
            )
