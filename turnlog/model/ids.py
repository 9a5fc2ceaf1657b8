"""Ids: a prefix, then 12 hex digits of time and 16 that tell ids of one millisecond apart."""

import hashlib
import itertools
import os
from collections.abc import Collection, Sequence
from enum import StrEnum
from functools import lru_cache

from .advice import Advice, Argument
from .errors import Code, TurnlogError, quoted

DIGITS, SHORT_DIGITS = 28, 8

_SHOWN = 5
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


NOUNS = {Prefix.RUN: "run", Prefix.SESSION: "session", Prefix.CALL: "tool call", Prefix.INTERACTION: "request"}
"""The kinds of id that people and models are given."""


class WrongKindOfId(TurnlogError):
    """The kind of `not_found` in which the id may well exist, as something else."""


def kind_of(typed: str) -> Prefix | None:
    """By its prefix. `None` for a text that could be no id."""
    plain = typed.isascii() and typed.isidentifier() and len(typed) < 80
    return next((each for each in NOUNS if plain and typed.startswith(each)), None)


def wrong_kind(
    typed: str, wanted: Collection[Prefix], argument: str | None = None, advice: str = Advice.FIND_FROM
) -> WrongKindOfId | None:
    """The refusal of an id of another kind. It goes by the prefix alone, so it reveals nothing that is stored."""
    prefix = kind_of(typed)
    if prefix is None or prefix in wanted:
        return None
    kinds = " or ".join(f"a {NOUNS[each]} ({each}...)" for each in wanted)
    needs = Argument(argument) if argument else "this"
    fact = f"{quoted(typed)} is the id of a {NOUNS[prefix]}, but ", needs, f" needs that of {kinds}. "
    return WrongKindOfId(Code.NOT_FOUND, *fact, advice, f" {typed}")


def ambiguous(typed: str, found: Sequence[str]) -> TurnlogError:
    """`found` are the ids that it fits, oldest first."""
    some = ", ".join([*found[-_SHOWN:], *["..."] * (len(found) > _SHOWN)])
    return TurnlogError(Code.INVALID_REQUEST, f"{quoted(typed)} fits several ids: {some}. Give the one you mean.")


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
