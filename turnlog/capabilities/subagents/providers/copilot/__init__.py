"""GitHub Copilot CLI, over ACP."""

from contextlib import suppress
from pathlib import Path

from turnlog.capabilities.history.importers.locations import LogLocation
from turnlog.model.machines import Supports
from turnlog.model.records import Native

from ..declaration import Environment, Provider, folder_in, home_of

SESSIONS = "session-state"


def own_folder(environment: Environment) -> Path:
    return Path(environment.get("COPILOT_HOME") or home_of(environment) / ".copilot")


def session_folder(session_id: str, environment: Environment) -> Path:
    return own_folder(environment) / SESSIONS / session_id


def _is_open(native: Native, environment: Environment) -> bool:
    """A lock file is named after its process. A process younger than the file has only inherited the number."""
    import psutil

    for lock in session_folder(native.session_id, environment).glob("inuse.*.lock"):
        with suppress(psutil.Error, OSError, ValueError):
            if psutil.Process(int(lock.name.split(".")[1])).create_time() <= lock.stat().st_mtime + 2:
                return True
    return False


COPILOT = Provider(
    name="copilot",
    label="GitHub Copilot CLI",
    driver=f"{__name__}.driver:CopilotDriver",
    supports=Supports(max_tokens=True),
    programs=("copilot",),
    install="npm install -g @github/copilot",
    login="copilot login",
    tested_version="1.0.102",
    oldest_version="1.0.102",  # 1.0.92 runs a repository's hooks at `read`, and 1.0.81 runs a denied command
    switches=(
        *("--acp", "--no-auto-update", "--available-tools", "--excluded-tools", "--deny-tool"),
        *("--disable-builtin-mcps", "--model", "--reasoning-effort"),
    ),
    protected_paths=(".copilot", ".github/hooks", ".github/copilot", ".github/extensions"),
    settings_variables=("COPILOT_HOME",),
    login_variables=("COPILOT_GITHUB_TOKEN",),
    nesting_variables=(
        *("COPILOT_CLI", "COPILOT_AGENT_SESSION_ID"),
        *("COPILOT_CLI_RESOLVED_DIST_DIR", "COPILOT_CLI_BINARY_VERSION"),
    ),
    log_locations=lambda environment: [LogLocation(folder_in(environment, "COPILOT_HOME", ".copilot") / SESSIONS)],
    resume_arguments=lambda native: (f"--resume={native.session_id}",),
    is_open=_is_open,
)
