"""Logs as rows, so that every machine can read them."""

from sqlalchemy import bindparam, select

from turnlog.model.limits import KIB
from turnlog.storage.logs import DamagedLogError, Logs

from ..statements import having, insert_row
from ..tables.history import chunks
from .database import Database

CHUNK_BYTES = 256 * KIB

_INSERT = insert_row(chunks)
_DELETE = chunks.delete().where(having(chunks, "log"))
_RANGE = (
    select(chunks.c.start, chunks.c.data)
    .where(having(chunks, "log"), chunks.c.start > bindparam("after"), chunks.c.start < bindparam("end"))
    .order_by(chunks.c.start)
)


class ChunkLogs(Logs):
    transactional = True

    def __init__(self, db: Database) -> None:
        self._db = db

    def write(self, name: str, offset: int, data: bytes) -> None:
        with self._db.writing(None) as tx:
            for at in range(0, len(data), CHUNK_BYTES):
                tx.run(_INSERT, log=name, start=offset + at, data=data[at : at + CHUNK_BYTES])

    def read(self, name: str, offset: int, size: int) -> bytes:
        if not size:
            return b""
        pieces, end = [], offset + size
        with self._db.reading() as tx:
            for start, data in tx.all(_RANGE, log=name, after=offset - CHUNK_BYTES, end=end):
                if start <= offset:
                    pieces.append(data[offset - start : end - start])
                    offset += len(pieces[-1])
        if offset < end:
            raise DamagedLogError(f"the log {name} in {chunks.name} lacks its bytes from {offset} on")
        return b"".join(pieces)

    def surplus(self, name: str, size: int) -> bytes:
        return b""

    def remove(self, name: str) -> None:
        with self._db.writing(None) as tx:
            tx.run(_DELETE, log=name)
