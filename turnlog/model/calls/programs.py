"""The program by which a command is grouped."""

from ..records import ToolCall, ToolKind
from .shell import commands_in, name_of, script_of, unwrapped

_DOES_NO_WORK = frozenset(
    {"cd", "pushd", "export", "set", "unset", "source", ".", "for", "[", "[[", "exit", "true", "false", ":"}
)
_NESTED_SHELLS = 8
_PROGRAM_CHARS = 100


def program_of(line: str, depth: int = 0) -> str | None:
    """The first that does the work: `pytest` for `cd api && CI=1 timeout 60 .venv/bin/pytest -q | tail`.

    Failing that, it is the one whose output is assigned, or else the line's first word.
    """
    assigned: str | None = None
    first: str | None = None
    for command in commands_in(line):
        words = unwrapped(command.words)
        name = name_of(words[0])[:_PROGRAM_CHARS] if words else None
        if depth < _NESTED_SHELLS and (script := script_of(words)):
            return program_of(script, depth + 1) or name
        if name and name not in _DOES_NO_WORK:
            return name
        if not words and command.substitutions and depth < _NESTED_SHELLS:
            assigned = assigned or program_of(command.substitutions[0], depth + 1)
        first = first or next((name_of(word)[:_PROGRAM_CHARS] for word in command.words if "=" not in word), None)
    return assigned or first or None


def program_run_by(call: ToolCall) -> str | None:
    return program_of(call.title or "") if call.kind is ToolKind.EXECUTE and not call.damaged else None
