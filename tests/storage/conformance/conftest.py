"""Every test here runs on every backend, with a clock that the test sets."""

from tests.support.stores import clock, store_on_set_clock

__all__ = ["clock", "store_on_set_clock"]
