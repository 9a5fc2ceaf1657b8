"""What the parts of the SQL store share."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.storage.transactions.turns import TurnTransactions

from .engines.database import Database
from .write.unit_of_work import SqlUnitOfWork


class SqlBase(TurnTransactions):
    db: Database

    @contextmanager
    def unit_of_work(self, owner: str, *, lock: bool = True) -> Iterator[SqlUnitOfWork]:
        """It joins a transaction that this thread is in. What changed is written as the block ends."""
        with self.db.writing(owner if lock else None) as tx:
            work = SqlUnitOfWork(tx, owner, locked=lock)
            yield work
            work.flush()
