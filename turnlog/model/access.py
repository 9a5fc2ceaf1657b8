"""Who is asking, and how much an agent may do."""

from dataclasses import dataclass
from enum import StrEnum

from .errors import Code, TurnlogError

# In turnlog itself all clients share this owner. A plugin's host has it only without auth.
LOCAL_OWNER = "local"


class Access(StrEnum):
    """From least to most. Compare by `rank`: as strings they sort otherwise."""

    READ = "read"
    EDIT = "edit"
    FULL = "full"

    @property
    def rank(self) -> int:
        return list(Access).index(self)


class Scope(StrEnum):
    HISTORY_READ = "history:read"
    AGENTS_READ = "agents:read"
    AGENTS_WRITE = "agents:write"
    AGENTS_APPROVE = "agents:approve"


ALL_SCOPES = frozenset(Scope)
SCOPE_OF_ACCESS = {
    Access.READ: Scope.AGENTS_READ,
    Access.EDIT: Scope.AGENTS_WRITE,
    Access.FULL: Scope.AGENTS_APPROVE,
}


class MissingScope(TurnlogError):
    def __init__(self, scope: Scope, to: str) -> None:
        super().__init__(
            Code.FORBIDDEN,
            f"This client needs the scope {scope} to {to}. Connect again and grant it, "
            f"or use a token made with `turnlog token create NAME --scope {scope}`.",
        )
        self.scope = scope


@dataclass(frozen=True, slots=True)
class Caller:
    """The client behind one request."""

    client: str
    """Its name as people know it. Runs are listed and filtered by this."""
    client_id: str
    """What proves that a run is its own. Anyone can register a name; nobody can choose this."""
    owner: str = LOCAL_OWNER
    scopes: frozenset[Scope] = ALL_SCOPES
    conversation_id: str | None = None
    run_id: str | None = None
    """The run whose agent is asking, when it is one."""
    local_port: int | None = None
    """The port of its end of a connection from this machine, by which an agent is told."""
    call_key: str | None = None
    """Its own id for the tool call that it is making, by which an agent is told behind a tunnel."""
    revocable: bool = False
    """Whether it has a token of turnlog's own, which the owner can take away."""
    sees_tracebacks: bool = False
    """Whether it may read the `stderr` of a server's tool call. No MCP client may."""

    def require(self, scope: Scope, to: str) -> None:
        if scope not in self.scopes:
            raise MissingScope(scope, to)
