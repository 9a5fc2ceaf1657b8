"""OpenCode, over ACP."""

from turnlog.capabilities.history.importers.locations import LogLocation
from turnlog.model.machines import Supports

from ..declaration import Environment, Provider, folder_in

SETTINGS_NAMES = ("opencode.json", "opencode.jsonc")


def _log_locations(environment: Environment) -> list[LogLocation]:
    data = folder_in(environment, "XDG_DATA_HOME", ".local/share") / "opencode"
    database = data / (environment.get("OPENCODE_DB") or "opencode*.db")
    return [LogLocation(database.parent, (database.name,)), LogLocation(data / "storage/session", ("*.json",))]


OPENCODE = Provider(
    name="opencode",
    label="OpenCode",
    driver=f"{__name__}.driver:OpenCodeDriver",
    supports=Supports(fork=True, cost=True, max_tokens=True, max_cost_usd=True),
    programs=("opencode",),
    install="npm install -g opencode-ai",
    login="opencode auth login",
    tested_version="1.19.5",
    oldest_version="1.18.33",
    help_arguments=("acp", "--help"),
    switches=("--port", "--hostname"),
    protected_paths=(".opencode", *SETTINGS_NAMES),
    settings_variables=("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_DB"),
    key_variables=("ANTHROPIC_API_KEY", "OPENAI_API_KEY"),
    nesting_variables=("OPENCODE", "OPENCODE_PID", "OPENCODE_CLIENT", "OPENCODE_SERVER_PASSWORD"),
    log_locations=_log_locations,
    resume_arguments=lambda native: ("--session", native.session_id),
)
