"""Search. `documents` says what is indexed, and `fts` (SQLite) and `gin` (PostgreSQL) implement `index`."""

from contextlib import AbstractContextManager, nullcontext

from turnlog.model.search import Query

from ..engines.database import Transaction
from .fts import FtsIndex
from .gin import GinIndex
from .index import SearchIndex

PREFIX_SECONDS = 2.0

_BY_DIALECT = {"sqlite": FtsIndex(), "postgresql": GinIndex()}


def index_of(tx: Transaction) -> SearchIndex:
    return _BY_DIALECT[tx.db.engine.dialect.name]


def time_limit(tx: Transaction, query: Query | None) -> AbstractContextManager[None]:
    """Put around a search. A prefix can stand for any number of words, so its cost has no other bound."""
    return index_of(tx).time_limit(tx, PREFIX_SECONDS) if query and query.has_prefixes else nullcontext()
