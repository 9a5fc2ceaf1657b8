"""Claude Code, over stream-json."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from turnlog.capabilities.history.importers.locations import LogLocation
from turnlog.capabilities.subagents.processes.probe import probe
from turnlog.model.clock import SECOND
from turnlog.model.dialects.fields import as_int, object_in
from turnlog.model.machines import Supports
from turnlog.model.records import Native

from ..declaration import Environment, Provider, folder_in, home_of

_CLOCK_SLACK = 5 * SECOND


def _logged_in(command: Sequence[str], environment: Environment) -> bool | None:
    answer = object_in(probe([*command, "auth", "status"], environment).stdout).get("loggedIn")
    return answer if isinstance(answer, bool) else None


def _is_open(native: Native, environment: Environment) -> bool:
    """Each running Claude Code keeps a file that names its session. A killed one leaves that file behind."""
    import psutil

    home = Path(environment.get("CLAUDE_CONFIG_DIR") or home_of(environment) / ".claude")
    for path in home.glob("sessions/*.json"):
        with suppress(OSError, ValueError, OverflowError, psutil.Error):
            entry = object_in(path.read_bytes())
            if entry.get("sessionId") == native.session_id and (pid := as_int(entry.get("pid"))):
                process, started = psutil.Process(pid), as_int(entry.get("startedAt"))
                reused = started is not None and process.create_time() * SECOND > started + _CLOCK_SLACK
                if not reused and process.status() != psutil.STATUS_ZOMBIE:
                    return True
    return False


def _log_locations(environment: Environment) -> list[LogLocation]:
    older = folder_in(environment, "XDG_CONFIG_HOME", ".config") / "claude"  # used by some versions of 1.0
    return [LogLocation(folder_in(environment, "CLAUDE_CONFIG_DIR", each) / "projects") for each in (".claude", older)]


CLAUDE = Provider(
    name="claude",
    label="Claude Code",
    driver=f"{__name__}.driver:ClaudeDriver",
    supports=Supports(fork=True, questions=True, cost=True, max_tokens=True, max_cost_usd=True),
    programs=("claude",),
    install="npm install -g @anthropic-ai/claude-code",
    login="claude auth login",
    tested_version="2.1.358",
    oldest_version="2.1.309",
    switches=(
        *("--input-format", "--output-format", "--include-partial-messages", "--permission-mode", "--session-id"),
        *("--resume", "--fork-session", "--tools", "--disallowedTools", "--settings", "--setting-sources"),
        *("--strict-mcp-config", "--system-prompt-snapshot", "--add-dir", "--model", "--effort"),
    ),
    protected_paths=(".claude", ".mcp.json"),
    settings_variables=("CLAUDE_CONFIG_DIR",),
    login_variables=("CLAUDE_CODE_OAUTH_TOKEN",),
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    nesting_variables=(
        *("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_CHILD_SESSION"),
        *("CLAUDE_CODE_SESSION_ATTENDED", "CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN", "CLAUDE_PID"),
        *("CLAUDE_EFFORT", "CLAUDE_CODE_EXECPATH", "CLAUDE_CODE_CHILD_NOTES_DIR"),
        "CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS",
    ),
    log_locations=_log_locations,
    logged_in=_logged_in,
    resume_arguments=lambda native: ("--resume", native.session_id),
    is_open=_is_open,
)
