"""The search index on PostgreSQL: a GIN index finds the tokens, and the folded text tells whether they are in a row.

The tokens are turnlog's own, so results depend on neither the server's dictionaries nor its locale. The index
knows no prefixes, so those are looked for in the text.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Select, Table, TableClause, bindparam, column, func, select, table, text

from turnlog.model import search as rules
from turnlog.model.queries import Window
from turnlog.model.search import OPEN_END, Term

from ..engines.database import Transaction
from ..statements import among, literal
from ..tables.history import SEARCH_TABLES
from .index import Search, SearchIndex, too_slow

_LONGEST_WORD = 100
"""An index entry has a largest size, so longer tokens are indexed by their start."""

_QUERY_CANCELED = "57014"

_NEW_KEYS = text("SELECT nextval('turnlog_keys') FROM generate_series(1, :count)")


def _words(tokens: Sequence[str]) -> str:
    return " ".join({token[:_LONGEST_WORD] for token in tokens})


def _like(phrase: str) -> str:
    """No token holds a sign that is special to LIKE."""
    return f"% {phrase[:-1]}%" if phrase.endswith(OPEN_END) else f"% {phrase} %"


def _values(terms: Sequence[Term]) -> dict[str, Any]:
    """The statement's parameters for these terms, of which at most one has several phrases."""
    each = [term[0] for term in terms if len(term) == 1]
    (choice,) = [term for term in terms if len(term) > 1] or [()]
    unsure = (one for one in each if " " in one or len(one) >= _LONGEST_WORD or one.endswith(OPEN_END))
    return {
        "words": _words([token for token in " ".join(each).split() if not token.endswith(OPEN_END)]),
        "phrases": list(map(_like, unsure)),
        "any_words": _words([phrase.partition(" ")[0] for phrase in choice]),
        "any_phrases": list(map(_like, choice)),
    }


class _GinStatements:
    def __init__(self, name: str) -> None:
        self.index: TableClause = table(name, column("rowid"), column("words"), column("body"))
        words, any_words = (func.string_to_array(bindparam(each), literal("' '")) for each in ("words", "any_words"))
        key, held, body = self.index.c
        # Each statement is planned for its values, and the planner then drops the conditions that have none.
        has_all = (func.cardinality(words) == literal("0")) | held.bool_op("@>")(words)
        has_one = held.bool_op("&&")(any_words) & body.like(func.any(bindparam("any_phrases")))
        no_choice = func.cardinality(any_words) == literal("0")
        self.found = has_all & body.like(func.all(bindparam("phrases"))) & (no_choice | has_one)
        self.insert = self.index.insert().values(rowid=bindparam("key"), words=words, body=bindparam("body"))
        self.delete = self.index.delete().where(among(key, "keys"))
        self.holding = select(key).where(among(key, "keys"), self.found)


_STATEMENTS = {rows: _GinStatements(name) for rows, name in SEARCH_TABLES.items()}


_deadlines: dict[Transaction, float] = {}


def _limit_next_statement(tx: Transaction) -> None:
    """The server limits each statement by itself, so each is given what the earlier ones have left."""
    if tx in _deadlines:
        left_ms = round((_deadlines[tx] - time.monotonic()) * 1000)
        if left_ms <= 0:
            raise TimeoutError
        tx.driver.execute(f"SET LOCAL statement_timeout = {left_ms}")


class GinIndex(SearchIndex):
    in_time_order = False

    def new_keys(self, tx: Transaction, table: Table, owner: str, times: Sequence[int]) -> list[int]:
        return [key for (key,) in tx.all(_NEW_KEYS, count=len(times))] if times else []

    def change(self, tx: Transaction, table: Table, removed: Mapping[int, str], added: Mapping[int, str]) -> None:
        if removed:
            tx.run(_STATEMENTS[table].delete, keys=tx.array(removed))
        tokens = ((key, rules.tokens(document)) for key, document in added.items())
        rows = [{"key": key, "words": _words(each), "body": f" {' '.join(each)} "} for key, each in tokens]
        tx.many(_STATEMENTS[table].insert, rows)

    @contextmanager
    def time_limit(self, tx: Transaction, seconds: float) -> Iterator[None]:
        _deadlines[tx] = time.monotonic() + seconds
        try:
            _limit_next_statement(tx)
            yield
        except (TimeoutError, tx.driver.OperationalError) as error:
            if not isinstance(error, TimeoutError) and error.sqlstate != _QUERY_CANCELED:
                raise
            raise too_slow(seconds, "Narrow it with `since` or another filter.") from None
        finally:
            del _deadlines[tx]

    def narrowed(self, table: Table, rows: Select[Any]) -> Select[Any]:
        statements = _STATEMENTS[table]
        return rows.where(table.c.key == statements.index.c.rowid, statements.found)

    def page_statement(self, table: Table, rows: Select[Any], *, descending: bool) -> Select[Any]:
        order = (column.desc() if descending else column for column in list(rows.selected_columns)[:2])
        return self.narrowed(table, rows).order_by(*order).limit(bindparam("limit"))

    def page(self, tx: Transaction, statement: Select[Any], search: Search, window: Window, values: Any) -> list[Any]:
        return tx.all(statement, **values, **self.values(tx, search))

    def values(self, tx: Transaction, search: Search) -> dict[str, Any]:
        _limit_next_statement(tx)
        return _values([*search.terms, *((tags[0],) for tags in search.filters if len(tags) == 1)])

    def first_page(self, tx: Transaction, table: Table, search: Search, window: Window, most: int) -> None:
        return None

    def holding(self, tx: Transaction, table: Table, keys: Collection[int], term: Term) -> set[int]:
        _limit_next_statement(tx)
        return {key for (key,) in tx.all(_STATEMENTS[table].holding, keys=tx.array(keys), **_values([term]))}
