"""Syntax colours for a page of a diff. Each piece of text still passes through `markup.visible`."""

import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from markupsafe import Markup

from turnlog.capabilities.history.query.texts.diff_pages import DiffLine, FileDiff

from .markup import visible

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# Lexers are regular expressions, and an agent wrote the text. So only much-used ones run, on short lines, for a while.
_LANGUAGES = {
    "bash": ".sh .bash .zsh",
    "c": ".c .h",
    "cpp": ".cc .cpp .cxx .hpp",
    "csharp": ".cs",
    "css": ".css",
    "dart": ".dart",
    "docker": "Dockerfile",
    "elixir": ".ex .exs",
    "go": ".go",
    "html": ".html .htm .vue .svelte",
    "ini": ".ini .cfg",
    "java": ".java",
    "javascript": ".js .mjs .cjs .jsx",
    "json": ".json",
    "kotlin": ".kt .kts",
    "lua": ".lua",
    "make": "Makefile .mk",
    "php": ".php",
    "python": ".py .pyi",
    "ruby": ".rb Gemfile",
    "rust": ".rs",
    "scala": ".scala",
    "scss": ".scss",
    "sql": ".sql",
    "swift": ".swift",
    "terraform": ".tf",
    "toml": ".toml",
    "typescript": ".ts .mts .tsx",
    "xml": ".xml .svg",
    "yaml": ".yaml .yml",
}
_LANGUAGE_OF = {name: language for language, names in _LANGUAGES.items() for name in names.split()}
_LINE_CHARS = 400
_CPU_SECONDS = 0.3
_CLASSES = {
    "Token.Comment": "c",
    "Token.Keyword": "k",
    "Token.Operator.Word": "k",
    "Token.Literal.String": "s",
    "Token.Literal.Number": "n",
    "Token.Name.Class": "f",
    "Token.Name.Decorator": "f",
    "Token.Name.Function": "f",
    "Token.Name.Tag": "f",
}


def highlighted(files: Sequence[FileDiff]) -> list[list[Markup]]:
    """For each file, the HTML of each of its lines, without a carriage return at its end."""
    lexers = [None if file.is_symlink else _lexer_for(file.path) for file in files]
    deadline = time.thread_time() + _CPU_SECONDS
    return [list(_lines(file, lexer, deadline)) for file, lexer in zip(files, lexers, strict=True)]


def _lexer_for(path: str) -> "Lexer | None":
    file = PurePosixPath(path)
    language = _LANGUAGE_OF.get(file.suffix.lower() or file.name)
    return _lexer(language) if language else None


@cache
def _lexer(language: str) -> "Lexer":
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language, startinline=True)  # a hunk of PHP seldom holds the opening tag


def _lines(file: FileDiff, lexer: "Lexer | None", deadline: float) -> Iterator[Markup]:
    """The two sides of a hunk are read apart, since only each by itself is a program."""
    for _, group in groupby(file.lines, lambda line: line.kind == "hunk"):
        lines = list(group)
        shown = [visible(_text(line)) for line in lines]
        for side in ("removed", "added") if lexer else ():
            places = [at for at, line in enumerate(lines) if line.kind in (side, "same")]
            texts = [_text(lines[at]) for at in places]
            if lexer and texts and max(map(len, texts)) <= _LINE_CHARS:
                for at, html in zip(places, _coloured(texts, lexer, deadline), strict=False):
                    shown[at] = html
        yield from shown


def _text(line: DiffLine) -> str:
    return line.text.removesuffix("\r")


def _coloured(texts: list[str], lexer: "Lexer", deadline: float) -> Iterator[Markup]:
    """It ends early when the time is up, or where the lexer does not give a line back as it was."""
    wanted = iter(texts)
    pieces: list[tuple[str | None, str]] = []
    for _, token, value in lexer.get_tokens_unprocessed("\n".join(texts) + "\n"):
        if time.thread_time() > deadline:
            return
        *ended, rest = value.split("\n")
        for piece in ended:
            pieces.append((_class_of(str(token)), piece))
            if "".join(text for _, text in pieces) != next(wanted, None):
                return
            yield _joined(pieces)
            pieces = []
        pieces.append((_class_of(str(token)), rest))


@cache
def _class_of(token: str) -> str | None:
    return next((name for kind, name in _CLASSES.items() if token.startswith(kind)), None)


def _joined(pieces: list[tuple[str | None, str]]) -> Markup:
    runs = ((name, "".join(text for _, text in run)) for name, run in groupby(pieces, lambda piece: piece[0]))
    span = Markup('<span class="{}">{}</span>')
    return Markup().join(span.format(name, visible(text)) if name else visible(text) for name, text in runs if text)
