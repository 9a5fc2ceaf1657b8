"""Pi, over its RPC mode."""

from collections.abc import Sequence

from turnlog.capabilities.history.importers.locations import LogLocation
from turnlog.capabilities.subagents.processes.probe import probe
from turnlog.model.machines import Supports
from turnlog.model.records import Native

from ..declaration import Environment, Provider, folder_in


def _logged_in(command: Sequence[str], environment: Environment) -> bool | None:
    """Pi lists only the models for which it has credentials."""
    listing = probe([*command, "--offline", "--list-models"], environment)
    return "No models available" not in listing.text if listing.succeeded else None


def _log_locations(environment: Environment) -> list[LogLocation]:
    sessions = folder_in(environment, "PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"
    return [LogLocation(folder_in(environment, "PI_CODING_AGENT_SESSION_DIR", sessions))]


def _is_open(native: Native, _environment: Environment) -> bool:
    from .sessions import may_be_open

    return may_be_open(native)


PI = Provider(
    name="pi",
    label="Pi",
    driver=f"{__name__}.driver:PiDriver",
    supports=Supports(fork=True, questions=True, cost=True, max_tokens=True, max_cost_usd=True),
    programs=("pi",),
    install="npm install -g @earendil-works/pi-coding-agent",
    login="pi  # then type /login",
    tested_version="1.10.0",
    oldest_version="1.3.0",
    switches=(
        *("--mode", "--extension", "--session", "--fork", "--tools", "--no-mcp", "--no-approve", "--model"),
        *("--thinking", "--append-system-prompt"),
    ),
    protected_paths=(".pi",),
    settings_variables=("PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"),
    key_variables=("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"),
    nesting_variables=(
        *("PI_CODING_AGENT", "PI_SESSION_ID", "PI_SESSION_FILE"),
        *("PI_PROVIDER", "PI_MODEL", "PI_REASONING_LEVEL", "AI_AGENT"),
    ),
    log_locations=_log_locations,
    logged_in=_logged_in,
    resume_arguments=lambda native: ("--session", native.path or native.session_id),
    is_open=_is_open,
)
