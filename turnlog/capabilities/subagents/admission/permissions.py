"""How much one caller may have an agent do: by its scopes, and, if it is an agent itself, by its own access."""

from dataclasses import dataclass

from turnlog.capabilities.history.query.paging import walk_runs
from turnlog.model.access import SCOPE_OF_ACCESS, Access, Caller, Scope
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import RunFilter
from turnlog.model.records import Run, Session
from turnlog.model.states import RunStatus, is_live
from turnlog.model.turns import JobKind
from turnlog.model.words import AGENTS
from turnlog.storage.contract import Store

from ..catalog.targets import Place
from .callers import run_behind

_LIVE = tuple(filter(is_live, RunStatus))


def least(*levels: Access) -> Access:
    return min(levels, key=lambda level: level.rank)


def _access_of(record: Run | Session) -> Access:
    """What a damaged record had is not known, so it counts as the most."""
    return Access.FULL if record.damaged else record.access or Access.READ


@dataclass(frozen=True, slots=True)
class Permissions:
    caller: Caller
    agent: Run | None
    """The live run whose agent is the caller."""
    store: Store

    @staticmethod
    def of(caller: Caller, store: Store, machine_id: str) -> "Permissions":
        """It blocks, since it finds out whether the caller is one of this machine's agents."""
        run_id = caller.run_id
        if run_id is None and (caller.local_port or caller.conversation_id):
            live = [run for run in store.live_runs(caller.owner, machine_id) if run.dispatched_at]
            # Behind a tunnel the connection is the tunnel's, but Codex names its conversation in each call.
            named = (run.id for run in live if run.native and run.native.session_id == caller.conversation_id)
            run_id = next(named, None)
            if run_id is None and live and caller.local_port:
                run_id = run_behind(caller.local_port, {run.id for run in live})
        run = store.get_run(caller.owner, run_id) if run_id else None
        return Permissions(caller, run if run and run.live else None, store)

    @property
    def ceiling(self) -> Access:
        """The scope of a level covers those below it. With none of them, this is `forbidden`."""
        granted = [level for level in Access if SCOPE_OF_ACCESS[level] in self.caller.scopes]
        if not granted:
            self.caller.require(Scope.AGENTS_READ, "work with agents")
        return least(granted[-1], (self.agent and self.agent.access) or Access.FULL)

    def require(self, level: Access, to: str) -> None:
        if level.rank <= self.ceiling.rank:
            return
        if self.agent and self.agent.access and level.rank > self.agent.access.rank:
            raise TurnlogError(
                Code.FORBIDDEN, f"An agent that runs at `{self.agent.access}` access cannot {to}. Ask your user."
            )
        self.caller.require(SCOPE_OF_ACCESS[level], to)

    def require_for(self, session: Session) -> None:
        """To go on with a session, or to stop or answer its turns. It blocks."""
        level = self._highest(session, RunFilter(session_id=session.id, status=_LIVE))
        self.require(level, f"act on a session that has `{level}` access")
        self.require_sight_of(session)

    def require_for_job(self, session: Session, kind: JobKind) -> None:
        """Refuse a caller who lacks the highest access that any of the session's turns had. It blocks.

        A job can undo or destroy what any of those turns did.
        """
        level = self._highest(session, RunFilter(session_id=session.id))
        self.require(level, f"{kind} a session that has had `{level}` access")
        if session.client_id != self.caller.client_id:
            self.require(Access.EDIT, f"{kind} a session that it did not start")
        self.require_sight_of(session)

    def _highest(self, session: Session, runs: RunFilter) -> Access:
        """The highest access of the session's latest turn and these runs.

        The runs are not read for a caller who may do anything.
        """
        levels = {_access_of(session)}
        if self.ceiling is not Access.FULL:
            levels.update(map(_access_of, walk_runs(self.store, self.caller.owner, runs)))
        return max(levels, key=lambda level: level.rank)

    def require_sight_of(self, session: Session) -> None:
        """Another client's session needs `history:read`: replies show its runs, and its agent can repeat them."""
        if session.client_id != self.caller.client_id:
            self.caller.require(Scope.HISTORY_READ, "work with another client's session")

    def require_sight_of_turns(self, session: Session) -> None:
        """To give an agent a session's conversation, in which other clients may have taken turns. It blocks."""
        self.require_sight_of(session)
        if Scope.HISTORY_READ in self.caller.scopes:
            return
        turns = walk_runs(self.store, self.caller.owner, RunFilter(session_id=session.id, trigger=AGENTS))
        if any(run.client_id != self.caller.client_id for run in turns):
            self.caller.require(Scope.HISTORY_READ, "work with a session in which another client has taken a turn")

    def grant(self, place: Place, asked: Access | None, preferred: Access | None) -> Access:
        """What was `asked` for is given or refused. What is only `preferred` is lowered to what is allowed."""
        most = place.workspace.max_access
        if asked is None:
            return least(preferred or Access.EDIT, self.ceiling, most)
        self.require(asked, f"delegate at `{asked}` access")
        if asked.rank > most.rank:
            raise TurnlogError(Code.FORBIDDEN, above_max_access(place.workspace.name, most, asked))
        return asked


def above_max_access(workspace: str, most: Access, asked: Access) -> str:
    return (
        f"The workspace {workspace} allows at most `{most}` access. Ask for that, or have its owner set "
        f'`max_access = "{asked}"` under [workspaces.{workspace}] in config.toml.'
    )
