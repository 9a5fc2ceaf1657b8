"""What a machine tells the others about itself."""

from dataclasses import dataclass, replace

from .access import Access
from .clock import SECOND
from .spending.caps import Caps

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
    max_tokens: bool = False
    """Whether its tokens can be read during a turn, as that cap needs."""
    max_cost_usd: bool = False

    def cannot_measure(self, caps: Caps) -> str | None:
        """The argument's name for one of these caps that it could not hold."""
        if caps.max_tokens and not self.max_tokens:
            return "maxTokens"
        return "maxCostUsd" if caps.max_cost_usd and not self.max_cost_usd else None


@dataclass(frozen=True, slots=True)
class Quota:
    """How much of one allowance is used, as a CLI last reported it."""

    window: str
    used_percent: float
    resets_at: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageLimit:
    until: int | None = None
    stated: bool = False
    """Whether the provider itself named that time."""
    quotas: tuple[Quota, ...] = ()

    def at(self, now: int) -> "UsageLimit":
        """Without what has passed by then."""
        quotas = tuple(quota for quota in self.quotas if quota.resets_at is None or quota.resets_at > now)
        return replace(self, quotas=quotas) if (self.until or 0) > now else UsageLimit(quotas=quotas)


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderInfo:
    name: str
    supports: Supports
    tested: bool
    version: str | None = None
    problem: str | None = None
    """Why it is not available, and what to do."""
    limit: UsageLimit = UsageLimit()


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkspaceInfo:
    name: str
    path: str
    max_access: Access
    on_limit: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    """Redacted."""
    publishes: bool = False
    fix_rounds: int = 0
    may_be_in_git: bool = True
    """False only in an announcement, if its machine has looked and found no repository."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ProfileInfo:
    name: str
    provider: str
    description: str | None = None
    model: str | None = None
    thinking: str | None = None
    access: Access | None = None
    on_limit: tuple[str, ...] | None = None
    fix_rounds: int | None = None
    workspace: str | None = None
    """Set for a repository's own profile, which serves only there and can only lower access."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Machine:
    id: str
    name: str
    last_seen_at: int
    serving: bool = True
    """False once its last `serve` has shut down cleanly."""
    draining: bool = False
    console_url: str | None = None
    workspaces: tuple[WorkspaceInfo, ...] = ()
    providers: tuple[ProviderInfo, ...] = ()
    profiles: tuple[ProfileInfo, ...] = ()

    def online(self, now: int) -> bool:
        return self.serving and now - self.last_seen_at < _SILENCE


def without_machine(workspace: str | None) -> str:
    """A workspace's name in its machine's own settings: `shop` for `shop@desk`."""
    return (workspace or "").partition("@")[0]
