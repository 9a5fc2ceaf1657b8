"""Reads a shell line into its commands, as well as it can. It takes any text, even one that was cut off.

What it finds is a hint, for groups, warnings and receipts. What is allowed to run never rests on it: approvals have
a strict reader, which refuses all that it does not plainly understand.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

PIPES = ("|", "|&")

# One with no end was cut off if its delimiter is in capitals. Otherwise it is more likely a shift in a script.
_HERE_DOCUMENT = re.compile(
    r"""(?<![<'"])<<-?[ \t]*+['"\\]?(?P<end>(?P<capitals>[A-Z_]{2})?\w*+)(?<=\w)['"]?(?P<rest>[^\n]*+)\n"""
    r".*?(?:^[ \t]*+(?P=end)$|(?(capitals)\Z|(?!)))",
    re.DOTALL | re.MULTILINE,
)
_QUOTING = (
    r"""'(?P<single>[^']*+)'?|"(?P<double>(?:\$\([^()]*+\)|[^"\\]|\\.)*+)"?|\$'(?P<dollar>(?:[^'\\]|\\.)*+)'?"""
    r"|\\(?P<escaped>.)|\$\((?P<script>[^()]*+)\)|`(?P<ticked>[^`]*+)`"
)
_QUOTED = re.compile(_QUOTING, re.DOTALL)
_SUBSTITUTION = re.compile(r"(?<!\\)\$\(([^()]*+)\)")
_ESCAPED = re.compile(r'\\([$`"\\])')
_SUM_OR_ARRAY = r"\$?\(\([^()]*+\)\)|(?<==)\([^()]*+\)"
_TOKEN = re.compile(
    r"\#[^\n]*+|\\\n|(?P<redirect>[\d&]?[<>]++[&|]?)|(?P<operator>&&|\|[|&]?|[;&\n])"
    rf"""|(?P<word>(?:[^\s;&|<>()'"\\$`]++|{_QUOTING}|{_SUM_OR_ARRAY}|[$`])+)""",
    re.DOTALL,
)
_SHELLS = ("sh", "bash", "zsh")
_RUNS_A_SCRIPT = re.compile(r"-[a-z]*c")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_OPTION = re.compile(r"-|[\d.]+[smhd]?$")
_WRAPPERS: dict[str, tuple[str, ...]] = {
    "sudo": ("-u", "-g"),
    "env": ("-u", "-C"),
    "time": ("-f", "-o"),
    "timeout": ("-s", "--signal"),
    **dict.fromkeys(("nohup", "nice", "exec", "xvfb-run"), ()),
    **dict.fromkeys(("{", "}", "!", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"), ()),
}
"""Words that can stand before a program, each with those of its options whose value is no number."""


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
    command, redirect = ShellCommand([], [], [], ""), ""
    for token in _TOKEN.finditer(without_here_documents(line)):
        if operator := token["operator"]:
            if command.words or command.files or operator not in ";\n":
                yield command._replace(operator=operator)
            command = ShellCommand([], [], [], "")
        elif token["word"]:
            word = _unquoted(token["word"], command.substitutions)
            if not redirect:
                command.words.append(word)
            elif word != "/dev/null" and not redirect.endswith("&"):
                command.files.append(word)
        redirect = token["redirect"]
    if command.words or command.files:
        yield command


def without_here_documents(line: str) -> str:
    """The line without the bodies of its here-documents, which are data."""
    return _HERE_DOCUMENT.sub(r"\g<rest>", line) if "<<" in line else line


def name_of(program: str) -> str:
    return program.rpartition("/")[2]


def unwrapped(words: Sequence[str]) -> list[str]:
    """From the program on: `pytest -q` of `CI=1 timeout -s KILL 60 pytest -q`."""
    with_values: tuple[str, ...] | None = None
    for index, word in enumerate(words):
        is_option = with_values is not None and (_OPTION.match(word) or words[index - 1] in with_values)
        if not (is_option or _ASSIGNMENT.match(word)) and (with_values := _WRAPPERS.get(name_of(word))) is None:
            return list(words[index:])
    return []


def script_of(words: Sequence[str]) -> str | None:
    """What a shell is told to run, as in `bash -lc 'make'`."""
    if words and name_of(words[0]) in _SHELLS:
        for option, following in pairwise(words[1:]):
            if _RUNS_A_SCRIPT.fullmatch(option):
                return following
            if not (option.startswith("-") or option == "pipefail"):
                break
    return None


def _unquoted(word: str, substitutions: list[str]) -> str:
    def plain(match: re.Match[str]) -> str:
        if script := match["script"] or match["ticked"]:
            substitutions.append(script)
            return match[0]
        substitutions.extend(_SUBSTITUTION.findall(match["double"] or ""))
        if match["dollar"]:
            return match["dollar"].replace("\\n", "\n")
        return match["single"] or match["escaped"] or _ESCAPED.sub(r"\1", match["double"] or "")

    return _QUOTED.sub(plain, word)
