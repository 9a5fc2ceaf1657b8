"""What a search index does, on either database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, Table

from turnlog.model.queries import Window

from ..engines.database import Transaction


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
    """In each method, `table` is the table of runs or that of calls."""

    in_time_order: bool
    """Whether it finds rows in the order of a page, and so can lead where nothing is searched for."""

    @abstractmethod
    def new_keys(self, tx: Transaction, table: Table, owner: str, times: Sequence[int]) -> list[int]:
        """Keys for new rows that have these times."""

    @abstractmethod
    def change(self, tx: Transaction, table: Table, removed: Mapping[int, str], added: Mapping[int, str]) -> None:
        """Documents by key. One that is removed must be given with the tokens that it was added with."""

    def erase(self, tx: Transaction, table: Table, removed: Mapping[int, str], *, damaged: bool) -> None:
        """Remove the documents of rows that have been deleted. If any was `damaged`, these may not be its tokens."""
        self.change(tx, table, removed, {})

    @abstractmethod
    def page_statement(self, table: Table, rows: Select[Any], *, descending: bool) -> Select[Any]:
        """The statement for `page`: `rows` narrowed to a search. Their first two columns must be time and id."""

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
        """Keys that include the first page's, and how many documents match, up to `most`.

        `None` if the index cannot tell without the rows.
        """

    @abstractmethod
    def holding(self, tx: Transaction, table: Table, keys: Collection[int], term: str) -> set[int]:
        """Which of these documents have the term. The keys must be those of loose runs, which are few."""
