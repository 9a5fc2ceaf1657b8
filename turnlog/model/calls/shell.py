"""Reads a shell line into its commands, as well as it can. It takes any text, even one that was cut off.

What it finds is a hint, for groups, warnings and receipts. What is allowed to run never rests on it: approvals have
a strict reader, which refuses all that it does not plainly understand.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

PIPES = ("|", "|&")

_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-?[ \t]*+['"]?(\w++)['"]?([^\n]*+)\n.*?(?:^[ \t]*+\1$|\Z)""", re.DOTALL | re.MULTILINE
)
_QUOTING = r"""'(?P<single>[^']*+)'?|"(?P<double>(?:[^"\\]|\\.)*+)"?|\\(?P<escaped>.)|\$\((?P<script>[^()]*+)\)"""
_QUOTED = re.compile(_QUOTING, re.DOTALL)
_ESCAPED = re.compile(r'\\([$`"\\])')
_TOKEN = re.compile(
    r"\#[^\n]*+|\\\n|(?P<redirect>[\d&]?[<>]++[&|]?)|(?P<operator>&&|\|[|&]?|[;&\n])"
    rf"""|(?P<word>(?:[^\s;&|<>()'"\\$]++|{_QUOTING}|\$)+)""",
    re.DOTALL,
)
_NO_FILE = re.compile(r"/dev/null|\d|-")
_SHELLS = ("sh", "bash", "zsh")


class ShellCommand(NamedTuple):
    words: list[str]
    """Without their quotes."""
    files: list[str]
    """Those that it redirects from or to."""
    substitutions: list[str]
    """The scripts in its `$(...)`, which its words still hold."""
    operator: str
    """The one after it."""


def commands_in(line: str) -> Iterator[ShellCommand]:
    """Brackets are passed over, so in `(make; ) &` a command without words has the `&`."""
    command, redirected = ShellCommand([], [], [], ""), False
    for token in _TOKEN.finditer(without_here_documents(line)):
        if operator := token["operator"]:
            if command.words or command.files or operator not in ";\n":
                yield command._replace(operator=operator)
            command = ShellCommand([], [], [], "")
        elif token["word"]:
            word = _unquoted(token["word"], command.substitutions)
            if not redirected:
                command.words.append(word)
            elif not _NO_FILE.fullmatch(word):
                command.files.append(word)
        redirected = bool(token["redirect"])
    if command.words or command.files:
        yield command


def without_here_documents(line: str) -> str:
    """Their bodies are data."""
    return _HERE_DOCUMENT.sub(r"\2", line) if "<<" in line else line


def name_of(program: str) -> str:
    return program.rpartition("/")[2]


def script_of(words: Sequence[str]) -> str | None:
    """What a shell is told to run, as in `bash -lc 'make'`."""
    return words[2] if len(words) > 2 and name_of(words[0]) in _SHELLS and words[1] in ("-c", "-lc") else None


def _unquoted(word: str, substitutions: list[str]) -> str:
    def plain(match: re.Match[str]) -> str:
        if match["script"] is not None:
            substitutions.append(match["script"])
            return match[0]
        return match["single"] or match["escaped"] or _ESCAPED.sub(r"\1", match["double"] or "")

    return _QUOTED.sub(plain, word)
