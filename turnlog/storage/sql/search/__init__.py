"""Search. `documents` says what is indexed, and `fts` (SQLite) and `gin` (PostgreSQL) implement `index`."""

from ..engines.database import Transaction
from .fts import FtsIndex
from .gin import GinIndex
from .index import SearchIndex

_BY_DIALECT = {"sqlite": FtsIndex(), "postgresql": GinIndex()}


def index_of(tx: Transaction) -> SearchIndex:
    return _BY_DIALECT[tx.db.engine.dialect.name]
