"""The search index: a document for each tool call, and one for each run that holds its calls' words too.

Besides words, a document has tags: tokens that nobody can type, which stand for its paths and for the values of
its filters, alone and in pairs. So `path`, and a query with filters, are answered by the index alone, and two common
values that seldom meet cost no more than a rare one.

A run that is live, or too big for one document, is loose. Its own texts are then indexed apart, under `~key`,
and each of a query's terms is looked for there and in its calls.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import Select, Table

from turnlog.model.queries import Window

from ..engines.database import Transaction

_TAG = "\ue001"
_DEEPEST_PATH = 64


@lru_cache(maxsize=4096)
def tag(owner: str, column: str, value: object) -> str:
    named = f"{len(owner)}:{owner}{column}={value}".encode(errors="surrogatepass")
    return _TAG + hashlib.blake2b(named, digest_size=9).hexdigest()


def pair_tag(owner: str, one: tuple[str, object], other: tuple[str, object]) -> str:
    """For two columns, each with its value, in either order."""
    (first, first_value), (second, second_value) = sorted((one, other))
    return tag(owner, f"{first}&{second}", f"{first_value}\0{second_value}")


def path_tags(owner: str, paths: Iterable[str]) -> str:
    """For each path, and for each folder above it."""
    return " ".join([_path_tags(owner, path) for path in paths])


@lru_cache(maxsize=512)
def _path_tags(owner: str, path: str) -> str:
    names = path.split("/", _DEEPEST_PATH)
    folders = ("/".join(names[:depth]) for depth in range(1, len(names)))
    return " ".join(tag(owner, "path", each) for each in (path, *folders))


@dataclass(frozen=True, slots=True)
class Search:
    owner: str
    terms: Sequence[str]
    """Phrases and tags, which must all be there."""
    filters: Sequence[Sequence[str]]
    """The tags of each filter's or pair's values. They only speed a search up, since its statement checks the same."""
    since: int
    until: int


class SearchIndex(ABC):
    """`table` is the runs or the calls."""

    in_time_order: bool
    """Whether it finds rows in the order of a page, and so can lead where nothing is searched for."""

    @abstractmethod
    def new_keys(self, tx: Transaction, table: Table, owner: str, times: Sequence[int]) -> list[int]:
        """Keys for new rows that have these times."""

    @abstractmethod
    def change(self, tx: Transaction, table: Table, removed: Mapping[int, str], added: Mapping[int, str]) -> None:
        """Documents by key. One that is removed must be given with the tokens that it was added with."""

    @abstractmethod
    def page_statement(self, table: Table, rows: Select[Any], *, descending: bool) -> Select[Any]:
        """`rows`, whose first columns are its time and id, narrowed to a search for `page`."""

    @abstractmethod
    def page(self, tx: Transaction, statement: Select[Any], search: Search, window: Window, values: Any) -> list[Any]:
        """At least the rows of the window's page, in any order."""

    @abstractmethod
    def narrowed(self, table: Table, rows: Select[Any]) -> Select[Any]:
        """`rows` narrowed to a search, whose parameters `values` gives."""

    @abstractmethod
    def values(self, search: Search) -> dict[str, Any]: ...

    @abstractmethod
    def first_page(
        self, tx: Transaction, table: Table, search: Search, window: Window, most: int
    ) -> tuple[list[int], int] | None:
        """At least the keys of that page, and how many documents match, up to `most`.

        `None` if the index cannot tell without the rows.
        """

    @abstractmethod
    def holding(self, tx: Transaction, table: Table, keys: Collection[int], term: str) -> set[int]:
        """Which of these documents have the term. The keys must be those of loose runs, which are few."""
