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
_PIECE = re.compile(r"""[^\s'"`<>|&;()=,]+""")


class Pipeline(NamedTuple):
    """Its paths are as they would be written where the line began, with the folder of any earlier `cd` before them."""

    program: str
    operands: tuple[str, ...]
    """Its other words, without options."""
    files: tuple[str, ...]
    """Those that it redirects from or to."""
    mentions: tuple[str, ...]
    """All that may be a path in it, also inside a word, such as a Python script."""


def code_of(line: str) -> str:
    """The line's start, without the bodies of here-documents."""
    return without_here_documents(line[:_LONGEST])


def pipelines(line: str, here: str = "", depth: int = 0) -> Iterator[Pipeline]:
    """These tell which files a revert must keep, so one too many is harmless and one too few is not.

    Any word with a space in it is therefore read as a script too, as `eval` or `find -exec sh -c` would. A
    pipeline may come twice.
    """
    words: list[str] = []
    files: tuple[str, ...] = ()
    for command in commands_in(line):
        scripts = (*command.substitutions, *(word for word in command.words if " " in word))
        for script in scripts if depth < _NESTED_SCRIPTS else ():
            yield from pipelines(script, here, depth + 1)
        words += command.words[:1] if script_of(command.words) else command.words
        files += tuple(_from(here, word) for word in command.files)
        if command.operator in PIPES:
            continue
        match unwrapped(words):
            case ["cd", folder]:
                here = _from(here, folder)
            case found:
                operands = tuple(_from(here, word) for word in found[1:] if not word.startswith("-"))
                pieces = (_from(here, piece) for word in words for piece in _PIECE.findall(word))
                yield Pipeline(name_of(found[0]) if found else "", operands, files, (*operands, *files, *pieces))
        words, files = [], ()


def _from(here: str, word: str) -> str:
    word = _HERE.sub(".", word)
    return str(Path(here, word)) if here and not word.startswith(("~", "$")) else word


def words_in(line: str) -> Iterator[str]:
    """Its words and redirected files, and the value in each `name=value`."""
    for command in _with_substitutions(line):
        for word in (*command.words, *command.files):
            yield from filter(None, (word, word.partition("=")[2]))


def detaches(line: str) -> bool:
    """Whether it starts something that runs on after it."""
    return any(
        command.operator == "&" or any(name_of(word) in _DETACHING for word in command.words)
        for command in _with_substitutions(line)
    )


def _with_substitutions(line: str) -> Iterator[ShellCommand]:
    for command in commands_in(line):
        yield command
        yield from (inner for script in command.substitutions for inner in commands_in(script))


def names(words: Iterable[str], folder: str, path: str) -> bool:
    """Whether a word stands for that path in `folder`, for a folder above it, or for something in it."""
    spelled = [os.path.normpath(word).removeprefix(f"{folder}/") for word in words]
    matches = (place == word or fnmatchcase(place, word) for place in (path, *parents(path)) for word in spelled)
    return any(matches) or any(word.startswith(f"{path}/") for word in spelled)


def transfers(pipeline: Pipeline, folder: str, *programs: str) -> list[tuple[Path, Path]]:
    """Each source with its target, if it begins with one of these programs, such as `mv`."""
    words = (*pipeline.operands, *pipeline.files) if pipeline.program == "cat" else pipeline.operands
    paths = absolute_paths(words, folder) if pipeline.program in programs else []
    return [(source, paths[-1]) for source in paths[:-1]]


def absolute_paths(words: Iterable[str], folder: str) -> list[Path]:
    expanded = map(os.path.expanduser, words)  # `Path.expanduser` raises on `~nobody`
    return [Path(os.path.normpath(Path(folder, word))) for word in expanded]
