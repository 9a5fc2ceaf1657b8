"""The search index on SQLite: FTS5, without a copy of the text.

FTS5 is quick only in the order of its keys, so a key is made of its row's time and a number that tells the rows of
one millisecond apart. A late import then lands in its place. One more bit keeps the local owner's rows apart from
all others', so that its searches need no owner's tag.
"""

import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Select, Table, TableClause, bindparam, column, func, select, table, text

from turnlog.model.access import LOCAL_OWNER
from turnlog.model.queries import Window
from turnlog.model.search import OPEN_END, Term

from ..engines.database import Transaction
from ..statements import joined
from ..tables.history import SEARCH_TABLES
from .documents import tag
from .index import Search, SearchIndex, too_slow

COMPLETIONS = 5000
"""Up to this many words, a prefix is searched as any of them."""

_STEPS_BETWEEN_LOOKS = 500
_PLACE_BITS = 20
_PLACES = (1 << _PLACE_BITS) - 1
_LAST_MILLISECOND = (1 << 42) - 1
_OTHER_OWNERS = 1 << 62


def _first_key(owner: str, at: int) -> int:
    return (0 if owner == LOCAL_OWNER else _OTHER_OWNERS) | min(max(at, 0), _LAST_MILLISECOND) << _PLACE_BITS


class _FtsStatements:
    def __init__(self, rows: Table, name: str) -> None:
        self.index: TableClause = table(name, column("rowid"), column("body"), column(name))
        match = self.index.c[name].match(bindparam("match"))
        self.found = match & self.index.c.rowid.between(bindparam("low"), bindparam("high"))
        self.hits = select(self.index.c.rowid).where(self.found)
        orders = {False: self.index.c.rowid, True: self.index.c.rowid.desc()}
        self.first_keys = {
            descending: select(joined(self.hits.order_by(order).limit(bindparam("most")).subquery().c.rowid))
            for descending, order in orders.items()
        }
        self.last_key = select(func.max(rows.c.key))
        self.taken = text(
            f"SELECT group_concat((SELECT max(key) FROM {rows.name} WHERE key BETWEEN value AND value + {_PLACES})) "
            "FROM json_each(:firsts)"
        )


_STATEMENTS = {rows: _FtsStatements(rows, name) for rows, name in SEARCH_TABLES.items()}


def _tokens_table(tx: Transaction, name: str) -> str:
    """It has a row for each token of each document, in the order of the tokens."""
    tx.driver.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.{name}_tokens USING fts5vocab(main, {name}, instance)")
    return f"temp.{name}_tokens"


def _expression(term: Sequence[str]) -> str:
    phrases = (f'"{each[:-1]}"*' if each.endswith(OPEN_END) else f'"{each}"' for each in term)
    return f"({' OR '.join(phrases)})"


def _as_indexed(tx: Transaction, name: str, keys: Collection[int]) -> dict[int, str]:
    """These documents, put together from the index. It reads all of that."""
    wanted = "SELECT value FROM json_each(?)"
    found = f"SELECT doc, group_concat(term, ' ') FROM {_tokens_table(tx, name)} WHERE doc IN ({wanted}) GROUP BY doc"
    return dict(tx.driver.execute(found, (tx.array(keys),)))


class FtsIndex(SearchIndex):
    in_time_order = True

    def new_keys(self, tx: Transaction, table: Table, owner: str, times: Sequence[int]) -> list[int]:
        firsts = [_first_key(owner, at) for at in times]
        taken = tx.scalar(_STATEMENTS[table].taken, firsts=tx.array(set(firsts))) if firsts else None
        last = {key & ~_PLACES: key for key in map(int, taken.split(","))} if taken else {}
        keys = []
        for first in firsts:
            key = last[first] = last.get(first, first - 1) + 1
            keys.append(key)
        return keys

    def change(self, tx: Transaction, table: Table, removed: Mapping[int, str], added: Mapping[int, str]) -> None:
        # FTS5 writes a new segment whenever a key is lower than the one before it.
        index = _STATEMENTS[table].index
        rows: list[dict[str, Any]] = [{index.name: "delete", "rowid": key, "body": old} for key, old in removed.items()]
        rows += [{index.name: None, "rowid": key, "body": body} for key, body in added.items()]
        # Erasing has to work on a full disk.
        tx.insert_into_fts(index, sorted(rows, key=lambda row: row["rowid"]), grouped=bool(added))

    def erase(self, tx: Transaction, table: Table, removed: Mapping[int, str], *, damaged: bool) -> None:
        index = _STATEMENTS[table].index
        if removed and tx.scalar(_STATEMENTS[table].last_key) is None:
            # After damage that nobody noticed, FTS5's count of tokens could fall below zero, which it refuses.
            tx.insert_into_fts(index, [{index.name: "delete-all", "rowid": 0, "body": ""}])
        else:
            self.change(tx, table, _as_indexed(tx, index.name, removed) if damaged else removed, {})

    def completed(self, tx: Transaction, table: Table, term: Term) -> Term:
        """FTS5 reads all of a prefix's hits before it gives the first, but of whole words only as many as are asked."""
        if not term[0].endswith(OPEN_END):
            return term
        before, space, start = term[0].removesuffix(OPEN_END).rpartition(" ")
        following = f"SELECT term FROM {_tokens_table(tx, SEARCH_TABLES[table])} WHERE term >= ? LIMIT 1"
        phrases: list[str] = []
        least = start
        for _ in range(COMPLETIONS + 1):
            rows = tx.driver.execute(following, (least,)).fetchall()
            if not (rows and rows[0][0].startswith(start)):
                return tuple(phrases) or term
            phrases.append(before + space + rows[0][0])
            least = rows[0][0] + "0"  # no character of a token is lower
        return term

    @contextmanager
    def time_limit(self, tx: Transaction, seconds: float) -> Iterator[None]:
        deadline = time.monotonic() + seconds
        tx.driver.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_LOOKS)
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
                raise
            raise too_slow(seconds, "Type more of each word.") from None
        finally:
            tx.driver.set_progress_handler(None, 0)

    def narrowed(self, table: Table, rows: Select[Any]) -> Select[Any]:
        statements = _STATEMENTS[table]
        return rows.where(table.c.key == statements.index.c.rowid, statements.found)

    def page_statement(self, table: Table, rows: Select[Any], *, descending: bool) -> Select[Any]:
        key = _STATEMENTS[table].index.c.rowid
        return self.narrowed(table, rows).order_by(key.desc() if descending else key)

    def page(self, tx: Transaction, statement: Select[Any], search: Search, window: Window, values: Any) -> list[Any]:
        # Keys are not in the order of ids, so the page's last millisecond is read to its end.
        rows: list[Any] = []
        with closing(tx.run(statement, **values, **self.values(tx, search))) as cursor:
            for row in cursor:
                if rows and len(rows) >= window.limit and _first_key("", row[0]) != _first_key("", rows[-1][0]):
                    break
                rows.append(row)
        return rows

    def values(self, tx: Transaction, search: Search) -> dict[str, Any]:
        parts = list(map(_expression, (*search.terms, *search.filters)))
        if search.owner != LOCAL_OWNER and not search.filters:
            parts.append(f'"{tag(search.owner, "owner", "")}"')
        low, high = _first_key(search.owner, search.since), _first_key(search.owner, search.until) | _PLACES
        return {"match": " AND ".join(parts), "low": low, "high": high}

    def first_page(
        self, tx: Transaction, table: Table, search: Search, window: Window, most: int
    ) -> tuple[list[int], int] | None:
        # Times outside the keys' range share its first and last millisecond, where keys cannot tell them apart.
        if any(abs(bound) < 1 << 62 and not 0 < bound < _LAST_MILLISECOND for bound in (search.since, search.until)):
            return None
        found = tx.scalar(_STATEMENTS[table].first_keys[window.descending], most=most, **self.values(tx, search))
        keys = sorted(from_json(f"[{found or ''}]"), reverse=window.descending)
        end = min(window.limit, len(keys))
        while 0 < end < len(keys) and keys[end] >> _PLACE_BITS == keys[end - 1] >> _PLACE_BITS:
            end += 1
        return None if end == most else (keys[:end], len(keys))

    def holding(self, tx: Transaction, table: Table, keys: Collection[int], term: Term) -> set[int]:
        rows = tx.all(_STATEMENTS[table].hits, match=_expression(term), low=min(keys), high=max(keys))
        return {key for (key,) in rows}.intersection(keys)
