"""What the text of a shell command hints at. A hint only ever settles what times and snapshots leave open."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from turnlog.model.calls.shell import (
    PIPES,
    ShellCommand,
    commands_in,
    name_of,
    script_of,
    unwrapped,
    without_here_documents,
)

from ..snapshots.file_state import parents

_DETACHING = ("nohup", "setsid", "disown")
_LONGEST = 4000
_NESTED_SCRIPTS = 4
_HERE = re.compile(r"^\$(?:PWD|\{PWD\}|\(pwd\))(?=/|$)")
_INTERPRETER = re.compile(r"python[\d.]*|node|perl|ruby")
_LITERAL = re.compile(r"""['"]([^'"\n]*\w[^'"\n]*)['"]""")


class Pipeline(NamedTuple):
    """Its paths are as they would be written where the line began, with the folder of any earlier `cd` before them."""

    program: str
    operands: tuple[str, ...]
    """Its other words, without options."""
    files: tuple[str, ...]
    """Those that it redirects from or to."""
    mentions: tuple[str, ...]
    """All that may be a path in it, with what its substitutions and an interpreter's script name."""


def code_of(line: str) -> str:
    """The line's start, without the bodies of here-documents."""
    return without_here_documents(line[:_LONGEST])


def pipelines(line: str, here: str = "", depth: int = 0) -> Iterator[Pipeline]:
    """With those of its inner scripts. A `cd` may fail or be undone, so each that follows one also comes without it."""
    joined: list[ShellCommand] = []
    for command in commands_in(line):
        for script in _scripts(command) if depth < _NESTED_SCRIPTS else ():
            yield from pipelines(script, here, depth + 1)
        joined.append(command)
        if command.operator in PIPES:
            continue
        match unwrapped(joined[0].words):
            case ["cd", folder] if folder != "-" and "$" not in _HERE.sub(".", folder):
                here = _from(here, folder)
            case ["cd", *_]:
                here = ""
            case _:
                yield from (_pipeline(joined, each) for each in dict.fromkeys((here, "")))
        joined = []


def _scripts(command: ShellCommand) -> Iterator[str]:
    """A shell may stand anywhere among its words, as after `find -exec`."""
    yield from command.substitutions
    yield from filter(None, (script_of(command.words[index:]) for index in range(len(command.words))))
    if "eval" in command.words:
        yield " ".join(command.words[command.words.index("eval") + 1 :])


def _pipeline(commands: list[ShellCommand], here: str) -> Pipeline:
    def placed(words: Iterable[str]) -> tuple[str, ...]:
        return tuple(_from(here, word) for word in words)

    program, *rest = unwrapped([word for command in commands for word in command.words]) or [""]
    mentions = [word for command in commands for word in _words(command)]
    if any(_INTERPRETER.fullmatch(name_of(word)) for word in mentions):
        mentions += [literal for word in mentions for literal in _LITERAL.findall(word)]
    operands = placed(word for word in rest if not word.startswith("-"))
    files = placed(word for command in commands for word in command.files)
    return Pipeline(name_of(program), operands, files, placed(mentions))


def _from(here: str, word: str) -> str:
    word = _HERE.sub(".", word)
    return str(Path(here, word)) if here and not word.startswith(("~", "$")) else word


def words_in(line: str) -> list[str]:
    return [word for command in commands_in(line) for word in _words(command)]


def _words(command: ShellCommand) -> Iterator[str]:
    """Its words and redirected files, those of its substitutions, and the value in each `name=value`."""
    for each in _with_substitutions(command):
        for word in (*each.words, *each.files):
            yield from filter(None, (word, word.partition("=")[2]))


def detaches(line: str) -> bool:
    """Whether it starts something that runs on after it."""
    commands = (each for command in commands_in(line) for each in _with_substitutions(command))
    return any(each.operator == "&" or any(name_of(word) in _DETACHING for word in each.words) for each in commands)


def _with_substitutions(command: ShellCommand) -> list[ShellCommand]:
    return [command, *(inner for script in command.substitutions for inner in commands_in(script))]


def names(words: Iterable[str], folder: str, path: str) -> bool:
    """Whether a word stands for that path in `folder`, for a folder above it, or for something in it."""
    spelled = [os.path.normpath(word).removeprefix(f"{folder}/") for word in words]
    matches = (place == word or fnmatchcase(place, word) for place in (path, *parents(path)) for word in spelled)
    return any(matches) or any(word.startswith(f"{path}/") for word in spelled)


def transfers(pipeline: Pipeline, folder: str, *programs: str) -> list[tuple[Path, Path]]:
    """Each source with its target, if it begins with one of these programs, such as `mv`."""
    if pipeline.program not in programs:
        return []
    operands, files = absolute_paths(pipeline.operands, folder), absolute_paths(pipeline.files, folder)
    if pipeline.program == "cat" and files:
        return [(source, target) for source in (*operands, *files) for target in files if source != target]
    return [(source, operands[-1]) for source in operands[:-1]]


def absolute_paths(words: Iterable[str], folder: str) -> list[Path]:
    expanded = map(os.path.expanduser, words)  # `Path.expanduser` raises on `~nobody`
    return [Path(os.path.normpath(Path(folder, word))) for word in expanded]
