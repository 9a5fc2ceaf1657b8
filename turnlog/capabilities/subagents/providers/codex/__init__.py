"""Codex, over its app-server."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from turnlog.capabilities.history.importers.locations import LogLocation
from turnlog.capabilities.subagents.processes.probe import probe
from turnlog.model.machines import Supports

from ..declaration import Environment, Provider, folder_in, home_of


def _logged_in(command: Sequence[str], environment: Environment) -> bool | None:
    """A model provider of the user's own needs no login, so `login status` says nothing about it."""
    home = Path(environment.get("CODEX_HOME") or home_of(environment) / ".codex")
    with suppress(OSError, ValueError):
        if tomllib.loads((home / "config.toml").read_text()).get("model_provider", "openai") != "openai":
            return None
    status = probe([*command, "login", "status"], environment)
    return status.succeeded if status.succeeded or "not logged in" in status.text.lower() else None


def _log_locations(environment: Environment) -> list[LogLocation]:
    home = folder_in(environment, "CODEX_HOME", ".codex")
    return [LogLocation(home / "sessions"), LogLocation(home / "archived_sessions")]


CODEX = Provider(
    name="codex",
    label="Codex",
    driver=f"{__name__}.driver:CodexDriver",
    supports=Supports(fork=True, questions=True, max_tokens=True),
    programs=("codex",),
    install="npm install -g @openai/codex",
    login="codex login",
    tested_version="0.177.3",
    oldest_version="0.170.0",
    switches=("app-server", "resume", "--config"),
    protected_paths=(".codex",),
    settings_variables=("CODEX_HOME",),
    key_variables=("OPENAI_API_KEY", "CODEX_API_KEY"),
    nesting_variables=(
        *("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_TOOL_CALL_ID", "CODEX_PERMISSION_PROFILE", "CODEX_CI"),
        *("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED"),
    ),
    log_locations=_log_locations,
    logged_in=_logged_in,
    resume_arguments=lambda native: ("resume", native.session_id),
)
