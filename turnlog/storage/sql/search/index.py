"""What a search index does, on either database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, Table

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import Window
from turnlog.model.search import Term

from ..engines.database import Transaction


@dataclass(frozen=True, slots=True)
class Search:
    owner: str
    terms: Sequence[Term]
    """Of phrases or tags. All must be there."""
    filters: Sequence[Sequence[str]]
    """The tags of each filter's or pair's values. They only speed a search up, since its statement checks the same."""
    since: int
    until: int


def too_slow(seconds: float, advice: str) -> TurnlogError:
    return TurnlogError(Code.LIMIT_EXCEEDED, f"This search by prefix was stopped after {seconds:g} s. {advice}")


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

    def completed(self, tx: Transaction, table: Table, term: Term) -> Term:
        """A term that finds the same in this table, and is quicker if it has a prefix."""
        return term

    @abstractmethod
    def time_limit(self, tx: Transaction, seconds: float) -> AbstractContextManager[None]:
        """A search of the block that runs past it raises `too_slow`."""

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
    def values(self, tx: Transaction, search: Search) -> dict[str, Any]:
        """For the statement that is run next."""

    @abstractmethod
    def first_page(
        self, tx: Transaction, table: Table, search: Search, window: Window, most: int
    ) -> tuple[list[int], int] | None:
        """Keys that include the first page's, and how many documents match, up to `most`.

        `None` if the index cannot tell without the rows.
        """

    @abstractmethod
    def holding(self, tx: Transaction, table: Table, keys: Collection[int], term: Term) -> set[int]:
        """Which of these documents have the term. The keys must be those of loose runs, which are few."""
