"""The SQL store, put together."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from turnlog.model.filters import CALL_FILTERS, RUN_FILTERS, GroupBy

from .backfill import SqlBackfill
from .engines.database import Database
from .history import SqlHistory
from .schema import migrate
from .turns import SqlTurns
from .upkeep import SqlUpkeep

if TYPE_CHECKING:
    from turnlog.storage.auth import AuthStore
    from turnlog.storage.imports import ImportStore


class SqlStore(SqlHistory, SqlTurns, SqlUpkeep, SqlBackfill):
    run_filters, call_filters, groupings = RUN_FILTERS, CALL_FILTERS, tuple(GroupBy)

    def __init__(self, db: Database) -> None:
        self.db = db
        self.shared = db.shared
        try:
            migrate(db)
            db.keep_reserve()
        except BaseException:
            db.close()
            raise

    @cached_property
    def auth(self) -> "AuthStore":
        from .auth import SqlAuthStore

        return SqlAuthStore(self.db)

    @cached_property
    def imports(self) -> "ImportStore":
        from .imports import SqlImportStore

        return SqlImportStore(self)

    def now(self) -> int:
        return self.db.now()

    def subscribe(self, listener: Callable[[str], None]) -> Callable[[], None]:
        return self.db.subscribe(listener)

    def close(self) -> None:
        self.db.close()
