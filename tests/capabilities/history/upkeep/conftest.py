from tests.support.stores import clock, store_on_set_clock

__all__ = ["clock", "store_on_set_clock"]
