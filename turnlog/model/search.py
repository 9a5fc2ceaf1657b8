"""What a query finds. Every store answers by these rules, whatever its index.

Text is folded (no case, no accents) and cut into tokens: runs of letters and digits, and single characters of
scripts that are written without spaces. Each typed word is a phrase, so `src/app.py` finds the tokens `src`,
`app` and `py` in a row. Nothing is an operator.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Self

from .filters import Match
from .words import END, messages

INDEXED_CHARS = 16_384
"""Of a longer text, half of this is indexed from its start and half from its end."""
HEAD_CHARS = INDEXED_CHARS // 2
SAID_CHARS = 16 * INDEXED_CHARS
"""The same for all of a run's messages together."""

BARRIER = "\ue000"
"""A token that no text folds to. It stands between texts, so that no phrase spans two."""

OPEN_END = "*"
"""Ends a phrase whose last token may be the start of a longer one. No token holds it."""
_SHORTEST_PREFIX = 3

Term = tuple[str, ...]
"""Phrases of which one must be there."""

_SNIPPET_PHRASES = 3
_BEFORE, _AFTER, _LONGEST_MATCH = 30, 60, 80

_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\ua000-\ua4cf\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]"
)
_ACCENTS = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u1ab0-\u1aff\u1dc0-\u1dff\ufe00-\ufe0f\xad]"
)
_STROKES = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})
_ASCII = bytes(ord(chr(code).lower()) if chr(code).isalnum() else 32 for code in range(128)) + bytes(range(128, 256))
_JSON_START = re.compile(r'\{\s*"|\[\s*["{\[]|"')
_JSON_CODE = re.compile(r"\\u([0-9a-fA-F]{4})")


class _Folds(dict[int, str]):
    """A table for `str.translate` that fills itself."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        # What is unassigned here is most often a newer Python's emoji or ideograph, and must fold alike there.
        if category in ("So", "Cn") or (category[0] in "LMN" and _UNSPACED.match(char)):
            folded = f" {char} "
        elif category[0] in "LMN" or _ACCENTS.match(char):
            folded = _ACCENTS.sub("", unicodedata.normalize("NFD", char.casefold())).translate(_STROKES)
        else:
            folded = " "
        if len(self) < 50_000:
            self[code] = folded
        return folded


_FOLDS = _Folds()


def _fold_stretch(stretch: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", stretch[0]).translate(_FOLDS)


def fold(text: str) -> str:
    """Fold all that is not ASCII. What is left to do is to lower ASCII's letters and split at its other signs."""
    return text if text.isascii() else _NON_ASCII.sub(_fold_stretch, text)


def _spaced(folded: str) -> str:
    return folded.encode().translate(_ASCII).decode()


def tokens(folded: str) -> list[str]:
    """The tokens of what `fold` or `document` gave."""
    return _spaced(folded).split()


def document(texts: Iterable[str]) -> str:
    """Several texts as one folded text, for an index."""
    return f" {BARRIER} ".join(map(fold, texts))


def head_and_tail(text: str) -> str:
    """The indexed part of a text. `texts_of` gives the same for it as for the whole text."""
    return text if len(text) <= INDEXED_CHARS else f"{text[:HEAD_CHARS]}…{text[-HEAD_CHARS:]}"


def indexed_words(pieces: Iterable[str]) -> str:
    """The indexed part of a run's `words`, which may come in pieces. Each is cut down before the next is taken."""
    said = unended = ""
    for piece in pieces:
        *ended, unended = map(head_and_tail, (unended + piece).split(END))
        said = _first_and_last_said(END.join([*ended, ""]), after=said)
    return _first_and_last_said(unended, after=said)


def _first_and_last_said(text: str, *, after: str) -> str:
    said = after + text
    return said if len(said) <= SAID_CHARS else f"{said[: SAID_CHARS // 2]}{END}{said[-SAID_CHARS // 2 :]}"


def own_texts(prompt: str | None, result: str | None, words: str | None, error: str | None) -> list[str]:
    """A run's searchable texts without its calls'. `words` is what `indexed_words` gave."""
    said = messages(words or "")
    if said and result and said[-1] == head_and_tail(result):
        said.pop()
    return texts_of(prompt, result, *said, error)


def texts_of(*payloads: str | None) -> list[str]:
    """The searchable texts of payloads, in order.

    A run's are its `own_texts` and then those of its calls, oldest first.
    A call's are `texts_of(name, title, arguments, result)`.
    """
    texts: list[str] = []
    for payload in payloads:
        if not payload:
            continue
        pieces = (payload,) if len(payload) <= INDEXED_CHARS else (payload[:HEAD_CHARS], payload[-HEAD_CHARS:])
        is_json = payload[0] in '{["' and _JSON_START.match(pieces[0])
        texts += map(_unescaped, pieces) if is_json else pieces
    return texts


def _unescaped(text: str) -> str:
    """JSON, perhaps cut, with its escapes read: else the word after a line break would begin with `n`."""
    if "\\" not in text:
        return text
    pieces = []
    for piece in text.split("\\\\"):
        piece = piece.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r").replace('\\"', '"')
        if "\\u" in piece:
            piece = _JSON_CODE.sub(lambda code: chr(int(code[1], 16)), piece)
            piece = piece.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        pieces.append(piece)
    return "\\".join(pieces)


@dataclass(frozen=True, slots=True)
class Query:
    phrases: tuple[str, ...]
    """For each typed word that has tokens, those tokens with a space between. With none, nothing matches."""
    any_one: bool = False

    @property
    def terms(self) -> list[Term]:
        """All of these must be there."""
        return [self.phrases] if self.any_one else [(phrase,) for phrase in self.phrases]

    @property
    def has_prefixes(self) -> bool:
        return any(phrase.endswith(OPEN_END) for phrase in self.phrases)


def parse(typed: str | None, match: Match | None = None) -> Query | None:
    """`None` for a blank query, which restricts nothing. A word of punctuation alone is passed over."""
    words = (typed or "").split()
    if not words:
        return None
    phrases = (
        " ".join(each) + OPEN_END * (match == Match.PREFIX and len(each[-1]) >= _SHORTEST_PREFIX)
        for word in words
        if (each := tokens(fold(word)))
    )
    return Query(tuple(dict.fromkeys(phrases)), any_one=match == Match.ANY)


@lru_cache(maxsize=256)
def _pattern(phrase: str) -> re.Pattern[str]:
    # The literal comes first and the look back second, which lets `re` skip ahead quickly.
    first, *rest = phrase.removesuffix(OPEN_END).split(" ")
    end = "" if phrase.endswith(OPEN_END) else "(?![^ ])"
    return re.compile(f"{first}(?<![^ ]{first}){''.join(f' +{token}' for token in rest)}{end}")


def missing(phrases: Iterable[str], texts: Iterable[str]) -> list[str]:
    """The phrases that none of the texts holds."""
    left = list(phrases)
    for text in texts:
        if not left:
            break
        spaced = _spaced(fold(text))
        left = [phrase for phrase in left if not _pattern(phrase).search(spaced)]
    return left


def matches(query: Query, texts: Iterable[str]) -> bool:
    left = missing(query.phrases, texts)
    return len(left) < len(query.phrases) and (query.any_one or not left)


class Snippet:
    """One line that shows a query's first words, each in the first text that holds it, or any one if that will do."""

    def __init__(self, query: Query) -> None:
        self._any_one = query.any_one
        self._phrases = query.phrases if query.any_one else query.phrases[:_SNIPPET_PHRASES]
        self._fragments: dict[str, str] = {}
        self.missing = self._phrases
        """The phrases that no text has held so far."""

    def may_gain_from(self, *payloads: str | None) -> bool:
        """A quick test on payloads as they are stored. If false, their `texts_of` hold none of the missing phrases."""
        stored = " ".join(filter(None, payloads))
        spaced = _spaced(fold(stored))
        starts = (phrase.partition(" ")[0].removesuffix(OPEN_END) for phrase in self.missing)
        return "\\u" in stored or any(start in spaced for start in starts)

    def read(self, texts: Iterable[str]) -> Self:
        """Look for the missing phrases in these texts, and stop as soon as all are found."""
        for text in texts if self.missing else ():
            spaced = _spaced(fold(text))
            for phrase in self.missing:
                if found := _pattern(phrase).search(spaced):
                    start, end = _unfolded(text, found.start()), _unfolded(text, found.end())
                    self._fragments[phrase] = _fragment(text, start, end)
                    self.missing = tuple(each for each in self.missing if each != phrase)
                    if self._any_one:
                        self.missing = ()
                        break
            if not self.missing:
                break
        return self

    def line(self) -> str | None:
        shown: list[str] = []
        for phrase in self._phrases:
            if phrase in self._fragments and (not shown or missing([phrase], shown)):
                shown.append(self._fragments[phrase])
        return " ".join(shown).replace("… …", "…") or None


def snippet(query: Query, texts: Iterable[str]) -> str | None:
    return Snippet(query).read(texts).line()


def spans(query: Query, text: str) -> list[tuple[int, int]]:
    """Where a short text holds the query's phrases, in order. Those that touch are joined."""
    starts = [place for place, char in enumerate(text) if not (place and unicodedata.combining(char))]
    letters = [(start, end, fold(text[start:end])) for start, end in pairwise([*starts, len(text)])]
    origins = [(start, end) for start, end, folded in letters for _ in folded]
    spaced = _spaced("".join(folded for _, _, folded in letters))
    found: list[tuple[int, int]] = []
    for first, last in sorted(each.span() for phrase in query.phrases for each in _pattern(phrase).finditer(spaced)):
        start, end = origins[first][0], origins[last - 1][1]
        if found and start <= found[-1][1]:
            start, end = found[-1][0], max(end, found.pop()[1])
        found.append((start, end))
    return found


def _unfolded(text: str, position: int) -> int:
    """Where a position in `fold(text)` lies in `text`. Inside a stretch that changed its length, roughly."""
    if text.isascii():
        return position
    for stretch in _NON_ASCII.finditer(text):
        if stretch.start() >= position:
            break
        size, folded_size = len(stretch[0]), len(_fold_stretch(stretch))
        if position < stretch.start() + folded_size:
            return stretch.start() + (position - stretch.start()) * size // folded_size
        position += size - folded_size
    return position


def _fragment(text: str, start: int, end: int) -> str:
    first, last = max(0, start - _BEFORE), min(end, start + _LONGEST_MATCH) + _AFTER
    return ("…" if first else "") + " ".join(text[first:last].split()) + ("…" if last < len(text) else "")
