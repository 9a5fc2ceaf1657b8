"""The runtime for one command, on a thread of its own.

A turn may run in this process. With the event loop on another thread, a full pipe or a question at the terminal
delays only the output and not the turn, and Ctrl-C is never raised inside the loop.
"""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

from turnlog.capabilities.history.query.replies.shapes import OperationReply
from turnlog.capabilities.subagents.admission.arguments import SessionArguments
from turnlog.capabilities.subagents.admission.callers import run_above
from turnlog.capabilities.subagents.catalog.profiles import load_profiles
from turnlog.capabilities.subagents.operations.reading import GetFileArguments, ShownFile
from turnlog.model import limits
from turnlog.model.records import Json
from turnlog.model.waiting import is_parked
from turnlog.server.settings import Settings, load_settings
from turnlog.server.setup.controlling import running_serves
from turnlog.server.wiring.control import RELOADED
from turnlog.server.wiring.read_only import CommandHistory
from turnlog.server.wiring.runtime import Runtime, open_runtime
from turnlog.storage.leases import Role, is_served

from ..common import command_caller
from ..output.terminal import note


class RuntimeThread:
    def __init__(self, portal: BlockingPortal, runtime: Runtime) -> None:
        self._runtime = runtime
        self._portal = portal
        self.settings = runtime.settings
        self._caller = command_caller(run_id=run_above())
        self.store, self.owner = runtime.store, self._caller.owner
        self.history = CommandHistory(runtime.settings, runtime.store, self._caller, own=True)

    def perform(self, operation: str, **arguments: Any) -> OperationReply:
        """One call of `subagent.session`, which does not wait for a turn."""
        return self._portal.call(self._runtime.agents.perform, self._caller, _parsed(operation, arguments))

    def perform_with_note(self, operation: str, **arguments: Any) -> tuple[OperationReply, str | None]:
        """As `perform`, with the note that a person should be shown."""
        return self._portal.call(self._runtime.agents.perform_with_note, self._caller, _parsed(operation, arguments))

    def read_file(self, **arguments: Any) -> ShownFile:
        """One call of `get` with `file`."""
        given = GetFileArguments.parse({"maxChars": limits.MAX_REPLY_CHARS} | arguments)
        return self._portal.call(self._runtime.file_reader.read, self._caller, given)

    def needs_this_process(self, run_id: str) -> bool:
        """Whether no server, here or on another machine, takes the run."""
        run, state = self.store.get_run(self.owner, run_id), self._runtime.state
        return bool(run and run.live and run.machine_id == state.machine_id()) and not is_served(state.leases)

    def is_parked(self, run_id: str) -> bool:
        """Whether the run waits for a time or for another machine, which a detached command does not stay for."""
        live = {run.id: run for run in self.store.live_runs(self.owner, self._runtime.catalog.machine_id)}
        return run_id in live and is_parked(live[run_id], live, self.store.now())

    def show_turn(self, run_id: str, head: OperationReply) -> OperationReply:
        """What `start` would reply of this run now."""
        most = limits.MAX_REPLY_CHARS
        show = partial(self._runtime.reader.show_turn, self._caller, run_id, wait_seconds=0, max_chars=most, head=head)
        return self._portal.call(show)

    def is_target(self, name: str) -> bool:
        config = self._runtime.config
        return name in config.providers or any(name == each.info.name for each in load_profiles(config).profiles)

    def workspace_holding(self, folder: Path) -> str | None:
        """The innermost of this machine's workspaces that holds the folder, or `None` if two tie."""
        holding = [place for place in self._runtime.catalog.places_here() if place.holds(str(folder))]
        deepest = max((len(place.workspace.path) for place in holding), default=0)
        names = [place.name for place in holding if len(place.workspace.path) == deepest]
        return names[0] if len(names) == 1 else None


def _parsed(operation: str, arguments: Json) -> SessionArguments:
    usual = {"operation": operation, "maxChars": limits.MAX_REPLY_CHARS, "waitSeconds": 0}
    return SessionArguments.parse(usual | arguments)


@contextmanager
def opened_runtime(folders: Sequence[Path] = ()) -> Iterator[RuntimeThread]:
    """`folders` are workspaces for this command. The block's end waits for the work that needs this process."""
    settings = load_settings(workspaces=folders)
    _mention_older_settings(settings)
    opening, raised = open_runtime(settings, Role.COMMAND), None
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(opening) as runtime:
        try:
            yield RuntimeThread(portal, runtime)
            portal.call(runtime.supervisor.drain)
        except BaseException as error:  # noqa: BLE001 - raised below: a KeyboardInterrupt would stop the loop
            raised = error
    if raised:
        raise raised


def _mention_older_settings(settings: Settings) -> None:
    """A running server does this command's work, with the settings that it has."""
    for in_force in filter(None, running_serves(settings).values()):
        if keys := [key for key in in_force.outdated(settings) if key in RELOADED]:
            note(f"The running server does not have your changes to {', '.join(keys)} yet. Run `turnlog reload`.")


@contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Within the block, Ctrl-C only adds to the list."""
    held: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, before)
