"""The search index on PostgreSQL: a GIN index finds the tokens, and the folded text tells whether they are in a row.

The tokens are turnlog's own, so results depend on neither the server's dictionaries nor its locale.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Select, Table, TableClause, bindparam, column, func, select, table, text

from turnlog.model import search as rules
from turnlog.model.queries import Window

from ..engines.database import Transaction
from ..statements import among, literal
from ..tables.history import SEARCH_TABLES
from .index import Search, SearchIndex

_LONGEST_WORD = 100
"""An index entry has a largest size, so longer tokens are indexed by their start."""

_NEW_KEYS = text("SELECT nextval('turnlog_keys') FROM generate_series(1, :count)")


def _words(tokens: Sequence[str]) -> str:
    return " ".join({token[:_LONGEST_WORD] for token in tokens})


def _values(terms: Sequence[str]) -> dict[str, Any]:
    # No token holds a sign that is special to LIKE.
    unsure = [f"% {term} %" for term in terms if " " in term or len(term) >= _LONGEST_WORD]
    return {"words": _words(" ".join(terms).split(" ")), "phrases": unsure}


class _GinStatements:
    def __init__(self, name: str) -> None:
        self.index: TableClause = table(name, column("rowid"), column("words"), column("body"))
        words, key = func.string_to_array(bindparam("words"), literal("' '")), self.index.c.rowid
        self.found = self.index.c.words.bool_op("@>")(words) & self.index.c.body.like(func.all(bindparam("phrases")))
        self.insert = self.index.insert().values(rowid=bindparam("key"), words=words, body=bindparam("body"))
        self.delete = self.index.delete().where(among(key, "keys"))
        self.holding = select(key).where(among(key, "keys"), self.found)


_STATEMENTS = {rows: _GinStatements(name) for rows, name in SEARCH_TABLES.items()}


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

    def narrowed(self, table: Table, rows: Select[Any]) -> Select[Any]:
        statements = _STATEMENTS[table]
        return rows.where(table.c.key == statements.index.c.rowid, statements.found)

    def page_statement(self, table: Table, rows: Select[Any], *, descending: bool) -> Select[Any]:
        order = (column.desc() if descending else column for column in list(rows.selected_columns)[:2])
        return self.narrowed(table, rows).order_by(*order).limit(bindparam("limit"))

    def page(self, tx: Transaction, statement: Select[Any], search: Search, window: Window, values: Any) -> list[Any]:
        return tx.all(statement, **values, **self.values(search))

    def values(self, search: Search) -> dict[str, Any]:
        return _values([*search.terms, *(tags[0] for tags in search.filters if len(tags) == 1)])

    def first_page(self, tx: Transaction, table: Table, search: Search, window: Window, most: int) -> None:
        return None

    def holding(self, tx: Transaction, table: Table, keys: Collection[int], term: str) -> set[int]:
        return {key for (key,) in tx.all(_STATEMENTS[table].holding, keys=tx.array(keys), **_values([term]))}
