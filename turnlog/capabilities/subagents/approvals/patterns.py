"""Whether an `allow` pattern covers a command. A wildcard never carries it to a path that the pattern does not name.

Which words are paths is up to the program, so every text in a word that could be one is judged as one. Links are
followed as they are on disk now.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from turnlog.storage.folders import expanded

_WILDCARD = re.compile(r"[*?\[]")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_OPTION_NAME = re.compile(r".*[=:,@]|-\w")
_SHORT_OPTIONS = re.compile(r"-\w+")
_SEPARATORS = re.compile(r"""[\s=:,;@'"`()<>|&\[\]{}]+""")
_URL = re.compile(r"(?i)(?<!\w)(?!file:)[a-z][a-z0-9]*+://\w[^\s,;'\"]*")
_EXPANDED = re.compile(r"[~$]|=\w")  # the last is zsh's way to name a program
_MOST_LOOKS = 5000
_LONGEST_WORD = 4096


class _TooMuch(Exception):
    pass


class Wildcards:
    """Judges the parts of one command line, which starts in `here`, in the workspace `root`."""

    def __init__(self, root: Path, here: Path) -> None:
        self._given_root = root
        self._root = Path(os.path.realpath(root))
        self._here = here
        self._looks = 0

    def covers(self, pattern: str, words: Sequence[str], *, after_writes: bool = False) -> bool:
        """Match a command word by word, as globs. A last `*` stands for any further arguments, or none.

        An earlier part of its line may make a link that is not there yet. So `after_writes`, a wildcard in a
        named folder cannot lead through anything in that folder.
        """
        wanted = shlex.split(pattern)
        if not words or not wanted or (_ASSIGNMENT.match(words[0]) and not _ASSIGNMENT.match(wanted[0])):
            return False
        if wanted[-1] == "*":
            wanted = [*wanted[:-1], *"*" * (len(words) - len(wanted) + 1)]
        if len(words) != len(wanted) or not all(map(fnmatchcase, words, wanted)):
            return False
        pairs = list(zip(words, wanted, strict=True))
        if after_writes and any("/" in glob and word.count("/") > glob.count("/") for word, glob in pairs):
            return False
        with suppress(_TooMuch, OSError, ValueError):
            return all(
                fnmatchcase(each, glob) and self._stays(each, glob)
                for word, glob in pairs
                if _WILDCARD.search(glob)
                for each in (word, *self._expansions(word))
            )
        return False

    def _stays(self, word: str, glob: str) -> bool:
        if glob == "*":
            return all(
                not _EXPANDED.match(path) and self._real(path).is_relative_to(self._root) for path in _paths(word)
            )
        if option := _OPTION_NAME.match(_WILDCARD.split(glob)[0]):
            value, wanted = word[option.end() :], glob[option.end() :]
            return (glob.startswith("-") or self._is_named(word, glob)) and self._stays(value, wanted)
        return all(self._is_named(path, glob) for path in _paths(word))

    def _is_named(self, path: str, glob: str) -> bool:
        """Whether the glob, taken from the workspace, matches it or a folder above it, or it is no path at all."""
        if _EXPANDED.match(path) and not (path.startswith("~/") and glob.startswith("~/")):
            return False
        self._count()
        if "/" not in path and not os.path.lexists(self._here / path):
            return True
        steps = Path(expanded(glob)).parts
        fixed = next(place for place, step in enumerate(steps) if _WILDCARD.search(step))
        base, target = self._named_folder(Path(*steps[:fixed])), self._real(expanded(path))
        return target.is_relative_to(base) and _matches(target.relative_to(base).parts, steps[fixed:])

    def _named_folder(self, named: Path) -> Path:
        """The folder that a pattern names.

        Links are followed only outside the workspace, since inside it an agent can put one in a folder's place.
        """
        if named.is_relative_to(self._given_root):
            named = named.relative_to(self._given_root)
        plain = Path(os.path.normpath(self._root / named))
        return plain if plain.is_relative_to(self._root) else Path(os.path.realpath(plain))

    def _real(self, path: str) -> Path:
        self._count(1 + path.count("/") // 4)
        return Path(os.path.realpath(self._here / path))

    def _count(self, looks: int = 1) -> None:
        """This runs on the event loop, so a command that names too much goes to the user instead."""
        self._looks += looks
        if self._looks > _MOST_LOOKS:
            raise _TooMuch

    def _expansions(self, word: str) -> list[str]:
        """All that any shell, or the program itself, may make of a glob. Some let `.*` match `..`."""
        if len(word) > _LONGEST_WORD:
            raise _TooMuch
        if not _WILDCARD.search(word):
            return []
        found = [""]
        for step in word.split("/"):
            if step == "**":
                found = [below for folder in found for below in self._folders_from(folder)]
            elif _WILDCARD.search(step):
                wider = re.sub(r"\[.*\]", "*", step)  # shells differ on what a bracket holds
                dots = [".."] if step[0] in ".[" else []
                found = [
                    f"{folder}{name}/"
                    for folder in found
                    for name in (*self._names_in(folder), *dots)
                    if fnmatchcase(name, wider)
                ]
            else:
                found = [f"{folder}{step}/" for folder in found]
        paths = (path.removesuffix("/") for path in found)
        return [path for path in paths if os.path.lexists(self._here / expanded(path))]

    def _folders_from(self, folder: str) -> Iterator[str]:
        yield folder
        for name in self._names_in(folder):
            if (self._here / expanded(folder + name)).is_symlink():
                yield f"{folder}{name}/"
            else:
                yield from self._folders_from(f"{folder}{name}/")

    def _names_in(self, folder: str) -> list[str]:
        names = []
        with suppress(OSError), os.scandir(self._here / expanded(folder)) as entries:
            for entry in entries:
                self._count()
                names.append(entry.name)
        return names


def _paths(word: str) -> Iterator[str]:
    """The word, its value if it is an option, and each item of a list or a command line inside it."""
    yield word
    yield from (word[sign.end() :] for sign in re.finditer("=", word))
    for piece in dict.fromkeys((word, *_SEPARATORS.split(_URL.sub(" ", word)))):
        if piece and piece != word:
            yield piece
        if letters := _SHORT_OPTIONS.match(piece):  # in `-xfa.tar`, the value may begin after any letter
            yield from (piece[start:] for start in range(2, min(letters.end() + 1, len(piece))))


def _matches(steps: Sequence[str], globs: Sequence[str]) -> bool:
    """No wildcard but `**` spans a slash. What lies below a match is covered too, and a last `*` covers its folder."""
    if not globs:
        return True
    if globs[0] == "**":
        return any(_matches(steps[skipped:], globs[1:]) for skipped in range(len(steps) + 1))
    if not steps:
        return list(globs) == ["*"]
    return fnmatchcase(steps[0], globs[0]) and _matches(steps[1:], globs[1:])
