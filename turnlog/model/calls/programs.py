"""The program by which a command is grouped."""

import re

from ..records import ToolCall, ToolKind
from .shell import commands_in, name_of, script_of

_ASSIGNMENT = re.compile(r"\w+=")
_OPTION = re.compile(r"-|[\d.]+[smhd]?$")
_PREPARES = frozenset({"cd", "pushd", "export", "set", "unset", "source", ".", "for"})
_WRAPS = frozenset({"sudo", "env", "time", "timeout", "nohup", "nice", "exec", "{", "!", "if", "while", "do"})
_NESTED_SHELLS = 8
_PROGRAM_CHARS = 100


def program_of(line: str, depth: int = 0) -> str | None:
    """The first that does the work: `pytest` for `cd api && CI=1 timeout 60 .venv/bin/pytest -q | tail`."""
    passed: str | None = None
    for command in commands_in(line):
        for index, word in enumerate(command.words):
            if _ASSIGNMENT.match(word) or (passed and _OPTION.match(word)):
                continue
            name = name_of(word)[:_PROGRAM_CHARS]
            if depth < _NESTED_SHELLS and (script := script_of(command.words[index : index + 3])):
                return program_of(script, depth + 1) or name
            if name not in _PREPARES and name not in _WRAPS:
                return name or passed
            passed = passed or name
            if name in _PREPARES:
                break
    return passed


def program_run_by(call: ToolCall) -> str | None:
    return program_of(call.title or "") if call.kind is ToolKind.EXECUTE and not call.damaged else None
