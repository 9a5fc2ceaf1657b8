"""Reads that an event loop makes itself. They give up when they would hold it up, and a thread then repeats them.

Most reads of a local file take less time than handing them to a thread and back does.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

SECONDS = 0.02
"""Twice what a search of a long history takes, since work that is given up is done again."""

Reply = TypeVar("Reply")

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


class TooSlowError(Exception):
    """A read in haste gave up. It has changed nothing."""


def attempt(read: Callable[[], Reply]) -> Reply:
    """Make a read in haste. Its store must be one that is `hasty`."""
    token = _deadline.set(time.monotonic() + SECONDS)
    try:
        return read()
    finally:
        _deadline.reset(token)


def is_on() -> bool:
    return _deadline.get() is not None


def is_late() -> bool:
    deadline = _deadline.get()
    return deadline is not None and time.monotonic() > deadline


def check() -> None:
    """Call it between pieces of work whose time a database does not watch."""
    if is_late():
        raise TooSlowError


def refuse() -> None:
    """Call it before anything that waits, or is known to take long."""
    if is_on():
        raise TooSlowError
