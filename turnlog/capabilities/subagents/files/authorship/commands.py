"""What the text of a shell command hints at. A hint only ever settles what times and snapshots leave open."""

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from turnlog.model.calls.shell import PIPES, ShellCommand, commands_in, name_of, without_here_documents

from ..snapshots.file_state import parents

Pipeline = list[str]
"""Its words, with the files that it redirects."""

_DETACHING = ("nohup", "setsid", "disown")
_LONGEST = 4000


def code_of(line: str) -> str:
    """As much of it as is worth keeping."""
    return without_here_documents(line[:_LONGEST])


def pipelines(line: str) -> Iterator[Pipeline]:
    """Each as it would be written in the folder where the line began, had no `cd` come before it."""
    here, words = "", Pipeline()
    for command in commands_in(line):
        words += _words(command)
        if command.operator not in PIPES:
            match words:
                case ["cd", folder]:
                    here = _from(here, folder)
                case [program, *rest]:
                    yield [program, *(_from(here, word) for word in rest)]
            words = []


def words_in(line: str) -> list[str]:
    return [word for command in commands_in(line) for word in _words(command)]


def _words(command: ShellCommand) -> Iterator[str]:
    """With the value in each word such as `--out=report.txt`."""
    for each in _with_substitutions(command):
        for word in (*each.words, *each.files):
            yield from filter(None, (word, word.partition("=")[2]))


def _with_substitutions(command: ShellCommand) -> list[ShellCommand]:
    return [command, *(inner for script in command.substitutions for inner in commands_in(script))]


def _from(here: str, word: str) -> str:
    return str(Path(here, word)) if here and not word.startswith(("-", "~", "$")) else word


def detaches(line: str) -> bool:
    """Whether it starts something that runs on after it."""
    commands = (each for command in commands_in(line) for each in _with_substitutions(command))
    return any(each.operator == "&" or any(name_of(word) in _DETACHING for word in each.words) for each in commands)


def places(words: Pipeline, folder: str) -> list[Path]:
    return [place_of(word, folder) for word in words]


def names(words: Iterable[str], folder: str, path: str) -> bool:
    """Whether a word stands for that path in `folder`, for a folder above it, or for something in it."""
    spelled = [os.path.normpath(word).removeprefix(f"{folder}/") for word in words]
    matches = (place == word or fnmatchcase(place, word) for place in (path, *parents(path)) for word in spelled)
    return any(matches) or any(word.startswith(f"{path}/") for word in spelled)


def transfers(words: Pipeline, folder: str, *programs: str) -> Iterator[tuple[Path, Path]]:
    """Each source with its target, if it begins with one of these programs, such as `mv`."""
    operands = [word for word in words if not word.startswith("-")]
    if operands and name_of(operands[0]) in programs:
        yield from ((place_of(word, folder), place_of(operands[-1], folder)) for word in operands[1:-1])


def place_of(word: str, folder: str) -> Path:
    return Path(os.path.normpath(Path(folder, os.path.expanduser(word))))  # noqa: PTH111 - `Path` raises on `~nobody`
