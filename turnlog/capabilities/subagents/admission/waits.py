"""Checking what a new turn is to wait for, and warning of what it does not wait for. It all blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from turnlog.capabilities.history.query.chains import latest
from turnlog.capabilities.history.query.paging import walk_runs
from turnlog.model.access import Access, Scope
from turnlog.model.advice import Advice, Argument
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.queries import RunFilter
from turnlog.model.records import Run, Session, Trigger
from turnlog.model.turns import WAIT
from turnlog.model.waiting import Area, with_all_ahead, writers_in
from turnlog.storage.contract import Store

from ..catalog.targets import Catalog, Place
from .permissions import Permissions

_NAMED_WRITERS = 3


def find_dependencies(ids: Iterable[str], permissions: Permissions) -> list[Run]:
    """Each run, or the turn that now continues it. The agent will get their answers, so the caller must see them."""
    caller, found = permissions.caller, []
    for run_id in dict.fromkeys(ids):
        run = permissions.store.get_run(caller.owner, run_id)
        if not (run and run.client_id == caller.client_id):
            caller.require(Scope.HISTORY_READ, "depend on another client's run")
        if run is None:
            missing = f" takes the ids of runs, and there is no run {quoted(run_id)}. "
            raise TurnlogError(Code.NOT_FOUND, "", Argument("dependsOn"), missing, Advice.FIND_RUNS)
        if run.live and run.trigger != Trigger.SUBAGENT:
            raise TurnlogError(Code.UNSUPPORTED, f"{run.id} is no agent's turn, so nothing can wait for it.")
        found.append(latest(permissions.store, caller.owner, run))
    return found


@dataclass(frozen=True, slots=True)
class Line:
    """What a new turn queues behind: the owner's live runs, and those of them that must end first."""

    live: dict[str, Run]
    ahead: set[str]

    @staticmethod
    def of(permissions: Permissions, dependencies: Sequence[Run], behind: Session | None) -> "Line":
        live = {run.id: run for run in permissions.store.live_runs(permissions.caller.owner)}
        earlier = (run for run in live.values() if behind and run.session_id == behind.id)
        return Line(live, with_all_ahead((run.id for run in (*dependencies, *earlier)), live))

    def check_no_caller(self, agent: Run | None) -> None:
        """What an agent delegates is stopped when that agent ends, so it could never start after it."""
        while agent:
            if agent.id in self.ahead:
                raise TurnlogError(
                    Code.INVALID_REQUEST,
                    f"This turn would wait for {agent.id}, which is asking for it, and be stopped when that ends. "
                    "Start a new session that does not depend on that run.",
                )
            agent = self.live.get(agent.caller_run_id or "")

    def mixing_note(self, run: Run) -> str | None:
        """A warning that other turns may write in the folder at the same time as this one, which does not queue."""
        there = (each for each in self.live.values() if each.machine_id == run.machine_id)
        soon = (each for each in there if each.lease_id or not (each.waits_on or each.not_before))
        ahead = [self.live[name] for name in self.ahead if name in self.live]
        # A turn that this one follows may itself wait for the folder, whose present writers then end first.
        waiting = (each for each in ahead if each.needs_folder and not each.lease_id)
        started = [each for each in self.live.values() if each.lease_id]
        over = {other.id for each in waiting for other in writers_in(Area.of(each), started, each.caller_run_id)}
        over |= self.ahead
        writers = [each.id for each in writers_in(Area.of(run), soon, run.caller_run_id) if each.id not in over]
        if not writers or run.access is Access.READ:
            return None
        return (
            f"Warning: {', '.join(writers[:_NAMED_WRITERS])} may write in this folder too, so the receipts will mix "
            "and a revert will be refused. To avoid that, start with queue or in a worktree."
        )


def starting_point(dependencies: Sequence[Run], place: Place) -> tuple[str | None, str | None]:
    """For a new worktree: the session whose worktree it starts from, or else a note on the work that it lacks."""
    worktrees = {run.worktree_of: run for run in dependencies if run.worktree_of}
    if not worktrees:
        return None, None
    [(session_id, run), *others] = worktrees.items()
    if not others and run.machine_id == place.machine.id and place.answers_to(run.workspace):
        return session_id, None
    why = "are in several worktrees" if others else "work in another workspace"
    return None, f"Its dependencies {why}, so its own worktree starts from HEAD, without their changes."


def first_starting_point(store: Store, owner: str, session: Session) -> tuple[str | None, str | None]:
    """As `starting_point`, for a session that is resumed: where it was to start, if no agent has worked in it yet."""
    runs = () if session.active_run_id else walk_runs(store, owner, RunFilter(session_id=session.id))
    wanted = [turn.starts_from for run in runs if (turn := store.get_turn(owner, run.id)) and turn.starts_from]
    if not wanted:
        return None, None
    source = store.get_session(owner, wanted[-1])
    if source and source.worktree:
        return source.id, None
    return None, f"It was to start from the worktree of {wanted[-1]}, which has none. So it starts from HEAD."


def checked_on_limit(entries: Iterable[str], catalog: Catalog, place: Place, *, asked: bool) -> str | None:
    """A note on what cannot take over now. A name that is no target is refused, if the request itself gave it."""
    unavailable = []
    for name in entries:
        try:
            if name != WAIT:
                catalog.target(name, place)
        except TurnlogError as error:
            if asked and error.code is not Code.PROVIDER_UNAVAILABLE:
                takes = f" takes targets and {WAIT}. "
                raise TurnlogError(error.code, "", Argument("onLimit"), takes, *error.phrases) from error
            unavailable.append(quoted(name))
    return (
        f"These in onLimit are not available now, and are skipped: {', '.join(unavailable)}." if unavailable else None
    )
