"""The tables. After changing one, run `scripts/make-migration NAME`."""

import pkgutil
from importlib import import_module

from sqlalchemy import MetaData

from .base import Row, table_of

__all__ = ["Row", "all_tables", "table_of"]


def all_tables() -> MetaData:
    """With the tables that a process otherwise loads only when it needs them."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return Row.metadata
