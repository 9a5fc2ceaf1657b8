"""Gemini CLI, over ACP."""

from turnlog.capabilities.history.importers.locations import LogLocation
from turnlog.model.machines import Supports

from ..declaration import Environment, Provider, folder_in


def _log_locations(environment: Environment) -> list[LogLocation]:
    projects = folder_in(environment, "GEMINI_CLI_HOME", ".") / ".gemini/tmp"
    return [LogLocation(projects, ("*/chats/*.json", "*/chats/*.jsonl"))]


GEMINI = Provider(
    name="gemini",
    label="Gemini CLI",
    driver=f"{__name__}.driver:GeminiDriver",
    supports=Supports(thinking=False, questions=True, max_tokens=True),
    programs=("gemini",),
    install="npm install -g @google/gemini-cli",
    login="gemini",
    tested_version="0.72.0",
    oldest_version="0.61.0",
    switches=("--acp", "--approval-mode", "--policy", "--include-directories", "--model"),
    protected_paths=(".gemini",),
    settings_variables=("GEMINI_CLI_HOME",),
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    nesting_variables=("GEMINI_CLI", "GEMINI_CLI_NO_RELAUNCH", "GEMINI_CLI_TRUST_WORKSPACE"),
    log_locations=_log_locations,
    resume_arguments=lambda native: ("--resume", native.session_id),
)
