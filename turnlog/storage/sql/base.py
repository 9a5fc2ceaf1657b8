"""What the parts of the SQL store share."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.storage.contract import Store

from .engines.database import Database
from .write.unit_of_work import UnitOfWork


class SqlBase(Store):
    db: Database

    @contextmanager
    def ledger(self, owner: str, *, lock: bool = True) -> Iterator[UnitOfWork]:
        """One write, or a part of the one that this thread is in. What changed is written as the block ends."""
        with self.db.writing(owner if lock else None) as tx:
            ledger = UnitOfWork(tx, owner, locked=lock)
            yield ledger
            ledger.flush()
