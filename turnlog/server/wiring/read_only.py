"""History for a short-lived command. It loads no event loop and no delegation, unless a dead run must be ended."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnlog.capabilities.history.query.arguments import GetArguments, ListArguments, ListToolCallsArguments
from turnlog.capabilities.history.query.blame.answers import Blame
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.shapes import CallsReply, GetReply, ListReply, OperationReply
from turnlog.capabilities.history.query.texts.parts import PartPage
from turnlog.capabilities.history.query.texts.session_diffs import cannot_look
from turnlog.capabilities.history.record.orphans import end_of_dead
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.capabilities.history.upkeep.backfill import backfill_for
from turnlog.capabilities.subagents.machines.location import Locator
from turnlog.model import limits
from turnlog.model.access import Caller
from turnlog.model.errors import TurnlogError
from turnlog.model.records import Session
from turnlog.model.waiting import could_start_at
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import Lease, Role, is_alive, is_served
from turnlog.storage.outbox import Outbox

from ..settings import Settings
from .stores import opened_store, redactor_of, using_state

if TYPE_CHECKING:
    from turnlog.capabilities.history.upkeep.retention import SessionFiles
    from turnlog.capabilities.subagents.files import Files

_BACKFILL_SECONDS = 1
_WHOLE = {"maxChars": limits.MAX_REPLY_CHARS}


class CommandHistory:
    """`Queries` with keyword arguments, for one caller, and with replies as large as they can be."""

    def __init__(self, settings: Settings, store: Store, caller: Caller, *, own: bool) -> None:
        """A history that is not this machine's `own` is a plugin's, whose leases and outbox lie beside its file."""
        self.store = store
        self.owner = caller.owner
        self.zone = settings.zone
        self._settings = settings
        self._caller = caller
        self._own = own
        self.state = StateFolder(settings.homes.state) if own else plugin_state(settings.store_url)
        self._machine_id = self.state.machine_id() if self.state else None
        self._publisher = Publisher(store, Outbox(self.state.outbox)) if self.state else None
        locator = Locator(store, caller.owner, self._machine_id, settings.public_url) if own else None
        self._queries = Queries(
            store,
            self._publisher,
            redactor_of(settings),
            zone=self.zone,
            server=locator,
            refresh_diff=self.refresh_diff,
            prices=settings.price_list,
            workspaces=self.workspaces if own else None,
        )
        self.rows = self._queries.rows

    def refresh_diff(self, session: Session, recent: bool) -> str | None:
        from turnlog.capabilities.subagents.machines.inspection import Inspector

        if not self._own:
            return cannot_look(session, recent)
        files = _files(self._settings, self.store)
        return Inspector(self.store, self.owner, self._machine_id, files.perform).refresh_diff(session, recent)

    def workspaces(self) -> dict[str, Path]:
        """The folders of those in the settings, and of those that this machine's `serve` last had."""
        from .delegation import workspaces_of

        machines = (each for each in self.store.list_machines(self.owner) if each.id == self._machine_id)
        served = {each.name: Path(each.path) for machine in machines for each in machine.workspaces}
        return served | {name: each.path for name, each in workspaces_of(self._settings).items()} if self._own else {}

    def blame(self, workspaces: Sequence[str], path: str, line: int | None) -> Blame:
        return self._queries.blame(self._caller, workspaces, path, line)

    def list_runs(self, **arguments: Any) -> ListReply:
        if arguments.get("query") and not arguments.get("cursor"):
            self._backfill()
        return self._queries.list_runs(self._caller, ListArguments.parse(_WHOLE | arguments))

    def list_tool_calls(self, **arguments: Any) -> CallsReply:
        parsed = ListToolCallsArguments.parse(_WHOLE | arguments)
        if parsed.group_by and not parsed.cursor:
            self._backfill()
        return self._queries.list_tool_calls(self._caller, parsed)

    def _backfill(self) -> None:
        """There may be no server to do it."""
        with suppress(TurnlogError):
            backfill_for(self.store, _BACKFILL_SECONDS)

    def list_sessions(self, *, workspace: tuple[str, ...], limit: int, cursor: str | None) -> OperationReply:
        return self._queries.list_sessions(self._caller, workspace, limit, cursor, limits.MAX_REPLY_CHARS)

    def get(self, **arguments: Any) -> GetReply:
        return self._queries.get(self._caller, GetArguments.parse(_WHOLE | arguments))

    def part_page(self, **arguments: Any) -> PartPage:
        return self._queries.part_page(self._caller, GetArguments.parse(_WHOLE | arguments))

    def reconcile(self) -> None:
        """End the runs whose process has died. With no server running, nothing else would."""
        state, machine_id, publisher = self.state, self._machine_id, self._publisher
        if not (state and machine_id and publisher):
            return
        too_old = 0 if is_served(state.leases) else self.store.now() - limits.UNCLAIMED_AGE
        if all(
            is_alive(state.leases, run.lease_id) if run.lease_id else run.waits_on or could_start_at(run) >= too_old
            for run in self.store.live_runs(self.owner, machine_id)
        ):
            return
        if self._own:
            import anyio

            anyio.run(_supervise_once, self._settings)
            return
        lease = Lease(state.leases, Role.COMMAND)
        try:
            publisher.reconcile(self.owner, machine_id, lease, closing=end_of_dead)
        finally:
            lease.release()


def _files(settings: Settings, store: Store) -> "Files":
    """Of this machine's own sessions. It cannot revert, which needs a lease."""
    from turnlog.capabilities.subagents.files import Files

    from .delegation import workspaces_of

    workspaces = {name: workspace.path for name, workspace in workspaces_of(settings).items()}
    return Files(store, StateFolder(settings.homes.state), redactor_of(settings), "", lambda: workspaces)


def session_files(settings: Settings, store: Store) -> "SessionFiles":
    """What pruning the user's own history needs."""
    from turnlog.capabilities.history.upkeep.retention import SessionFiles

    with using_state(settings) as state:
        state.machine_id()
    files = _files(settings, store)
    return SessionFiles(state, deleting=files.deleting, forget=files.forget)


def plugin_state(url: str) -> StateFolder | None:
    from turnlog.capabilities.history.embedded import state_beside

    folder = state_beside(url)
    return StateFolder(folder) if folder and folder.is_dir() else None


async def _supervise_once(settings: Settings) -> None:
    from .runtime import open_runtime

    async with open_runtime(settings, Role.COMMAND) as runtime:
        await runtime.supervisor.drain()


@contextmanager
def command_history(settings: Settings, caller: Caller, *, own: bool) -> Iterator[CommandHistory]:
    with opened_store(settings) as store:
        history = CommandHistory(settings, store, caller, own=own)
        history.reconcile()
        yield history
