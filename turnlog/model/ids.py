"""Ids: a prefix, then 12 hex digits of time and 16 that tell ids of one millisecond apart."""

import hashlib
import itertools
import os
from enum import StrEnum
from functools import lru_cache

DIGITS, SHORT_DIGITS = 28, 8

_DRAWN_AT_ONCE = 64
_order = itertools.count()
_drawn: list[str] = []
"""Random digits, drawn ahead: each draw lets go of the GIL, which beside a busy thread costs more than the id."""
os.register_at_fork(after_in_child=_drawn.clear)


class Prefix(StrEnum):
    RUN = "run_"
    SESSION = "ses_"
    CALL = "call_"
    INTERACTION = "int_"
    JOB = "job_"
    MACHINE = "mac_"
    LEASE = "lease_"


def short(whole: str) -> str:
    """An id's prefix and last digits. Its first digits are a time, so they tell little."""
    prefix, _, digits = whole.partition("_")
    return f"{prefix}_{digits[-SHORT_DIGITS:]}"


def new_id(prefix: Prefix, at: int) -> str:
    """Ids that one process makes in one millisecond sort in the order in which they were made."""
    while True:
        try:
            return f"{prefix}{at:012x}{next(_order) % 0x10000:04x}{_drawn.pop()}"
        except IndexError:
            _drawn.extend(os.urandom(6 * _DRAWN_AT_ONCE).hex(" ", 6).split())


def derived_id(prefix: Prefix, at: int, seed: str, ordinal: int = 0) -> str:
    """The same id for the same arguments. Ids of one time and seed sort by `ordinal`."""
    return f"{prefix}{at:012x}{_first_number(seed) + ordinal:016x}"


@lru_cache(maxsize=64)
def _first_number(seed: str) -> int:
    return int.from_bytes(hashlib.blake2b(seed.encode(errors="surrogatepass"), digest_size=8).digest()) >> 1
