"""What a machine tells the others about itself."""

from dataclasses import dataclass

from .access import Access
from .clock import SECOND

HEARTBEAT = 15 * SECOND
_SILENCE = 3 * HEARTBEAT


@dataclass(frozen=True, slots=True, kw_only=True)
class Supports:
    """What turnlog can do with a provider."""

    access: tuple[Access, ...] = tuple(Access)
    resume: bool = True
    fork: bool = False
    images: bool = True
    model: bool = True
    thinking: bool = True
    questions: bool = False
    tokens: bool = True
    cost: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderInfo:
    name: str
    supports: Supports
    tested: bool
    version: str | None = None
    problem: str | None = None
    """Why it is not available, and what to do."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkspaceInfo:
    name: str
    path: str
    max_access: Access


@dataclass(frozen=True, slots=True, kw_only=True)
class ProfileInfo:
    name: str
    provider: str
    description: str | None = None
    model: str | None = None
    thinking: str | None = None
    access: Access | None = None
    workspace: str | None = None
    """Set for a repository's own profile, which serves only there and can only lower access."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    id: str
    name: str
    last_seen_at: int
    serving: bool = True
    """False once its last `serve` has shut down cleanly."""
    console_url: str | None = None
    workspaces: tuple[WorkspaceInfo, ...] = ()
    providers: tuple[ProviderInfo, ...] = ()
    profiles: tuple[ProfileInfo, ...] = ()

    def online(self, now: int) -> bool:
        return self.serving and now - self.last_seen_at < _SILENCE
