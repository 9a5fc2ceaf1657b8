"""What the owner has set up on this machine for delegation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from turnlog.model import limits
from turnlog.model.access import Access

from ..providers.declaration import Provider


@dataclass(frozen=True, slots=True, kw_only=True)
class Workspace:
    name: str
    path: Path
    max_access: Access = Access.EDIT
    allow: tuple[str, ...] = ()
    copy: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    on_limit: tuple[str, ...] = ()
    checks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    check_seconds: float = limits.CHECK_SECONDS
    fix_rounds: int = 0
    remote: str | None = None
    pull_request: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderSetup:
    provider: Provider
    command: tuple[str, ...] = ()
    """If it is empty, the provider's program is looked for on PATH."""
    env: Mapping[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentsConfig:
    machine_name: str
    workspaces: Mapping[str, Workspace]
    providers: Mapping[str, ProviderSetup]
    profiles_folder: Path
    environment: Mapping[str, str]
    """turnlog's own environment, from which those of its child processes are made."""
    guide: str = ""
    console_url: str | None = None
    max_running: int = 4
    notify: tuple[str, ...] = ()
    launch_seconds: float = 60
    dispatch_seconds: float = 60
