"""Handing updates to the store, and saving what can be saved of one that it refuses."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.updates import RunUpdate
from turnlog.storage.contract import Store

logger = logging.getLogger(__name__)


def is_temporary(error: BaseException) -> bool:
    """Whether the same call to the store may work later."""
    return isinstance(error, TurnlogError) and error.code is Code.STORAGE_UNAVAILABLE and error.failure.retryable


def commit(store: Store, owner: str, updates: Sequence[RunUpdate]) -> list[RunUpdate]:
    """Store the updates in order, and return those that were refused. Only a temporary failure is raised.

    A refused update takes no other with it, and its run keeps its status and its answer.
    """
    if len(updates) > 1 and _try(store, owner, updates) is None:
        return []
    refused: list[RunUpdate] = []
    for update in updates:
        if error := _try(store, owner, [update]):
            logger.error("An update of %s could not be recorded", update.run_id, exc_info=error)
            refused.append(update)
            _try(store, owner, [replace(update, calls=(), interactions=(), appends=())])
    return refused


def _try(store: Store, owner: str, updates: Sequence[RunUpdate]) -> Exception | None:
    try:
        store.record(owner, updates)
    except Exception as error:
        if is_temporary(error):
            raise
        return error
    return None
