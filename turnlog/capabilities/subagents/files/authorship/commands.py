"""What the text of a shell command hints at. A hint only ever settles what times and snapshots leave open."""

import os
import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from ..snapshots.file_state import parents

_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"<>|&;()=]+)""")
_SEPARATOR = re.compile(r"&&|\|\||[;\n]")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+"|\\.""")
_DETACHING = re.compile(r"(?<![&<>|])&(?![&>])|\b(?:nohup|setsid|disown)\b")
_HERE_DOCUMENT = re.compile(r"""<<-?\s*['"]?(\w++)['"]?([^\n]*+)\n.*?(?:^\s*+\1$|\Z)""", re.DOTALL | re.MULTILINE)
_LONGEST = 4000


def code_of(command: str) -> str:
    """Its start, without the bodies of here-documents, which are data."""
    return _HERE_DOCUMENT.sub(r"\2", command[:_LONGEST])


def simple_commands(command: str) -> Iterator[str]:
    """Each as it would be written in the folder where the line began, had no `cd` come before it."""
    here = ""
    for part in _SEPARATOR.split(command):
        match words(part):
            case ["cd", folder]:
                here = _from(here, folder)
            case [program, *rest] if here:
                yield shlex.join([program, *(_from(here, word) for word in rest)])
            case _:
                yield part


def _from(here: str, word: str) -> str:
    return word if word.startswith(("-", "~", "$")) else str(Path(here, word))


def words(command: str) -> list[str]:
    return [word for match in _WORD.findall(command) if (word := "".join(match))]


def detaches(command: str) -> bool:
    """Whether it starts something that runs on after it."""
    return bool(_DETACHING.search(_QUOTED.sub("", command)))


def places(command: str, folder: str) -> list[Path]:
    return [place_of(word, folder) for word in words(command)]


def names(command: str, folder: str, path: str) -> bool:
    """Whether a word stands for that path in `folder`, for a folder above it, or for something in it."""
    spelled = [os.path.normpath(word).removeprefix(f"{folder}/") for word in words(command)]
    matches = (place == word or fnmatchcase(place, word) for place in (path, *parents(path)) for word in spelled)
    return any(matches) or any(word.startswith(f"{path}/") for word in spelled)


def transfers(command: str, folder: str, *programs: str) -> Iterator[tuple[Path, Path]]:
    """Each source of a simple command with its target, if it runs one of these programs, such as `mv`."""
    operands = [word for word in words(command) if not word.startswith("-")]
    if operands and operands[0] in programs:
        yield from ((place_of(word, folder), place_of(operands[-1], folder)) for word in operands[1:-1])


def place_of(word: str, folder: str) -> Path:
    return Path(os.path.normpath(Path(folder, os.path.expanduser(word))))  # noqa: PTH111 - `Path` raises on `~nobody`
