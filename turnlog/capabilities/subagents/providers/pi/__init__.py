"""Pi, over its RPC mode."""

from collections.abc import Mapping, Sequence

from turnlog.capabilities.subagents.processes.probe import probe
from turnlog.model.machines import Supports

from ..base import Provider
from .driver import PiDriver
from .parser import LABEL, LOGIN
from .sessions import may_be_open


def _logged_in(command: Sequence[str], environment: Mapping[str, str]) -> bool | None:
    """Pi lists only the models for which it has credentials."""
    listing = probe([*command, "--offline", "--list-models"], environment)
    return "No models available" not in listing.text if listing.succeeded else None


PI = Provider(
    name="pi",
    label=LABEL,
    driver=PiDriver,
    supports=Supports(fork=True, questions=True, cost=True),
    programs=("pi",),
    install="npm install -g @earendil-works/pi-coding-agent",
    login=LOGIN,
    tested_version="1.10.0",
    oldest_version="1.0.0",
    switches=(
        *("--mode", "--extension", "--session", "--fork", "--tools", "--no-mcp", "--no-approve", "--model"),
        *("--thinking", "--append-system-prompt"),
    ),
    logged_in=_logged_in,
    key_variables=("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"),
    nesting_variables=(
        *("PI_CODING_AGENT", "PI_SESSION_ID", "PI_SESSION_FILE"),
        *("PI_PROVIDER", "PI_MODEL", "PI_REASONING_LEVEL", "AI_AGENT"),
    ),
    resume_arguments=lambda native: ("--session", native.path or native.session_id),
    is_open=lambda native, _environment: may_be_open(native),
)
