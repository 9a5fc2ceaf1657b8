"""Handing updates to the store, and saving what can be saved of one that it refuses."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.updates import CallUpdate, RunUpdate
from turnlog.storage.contract import Store

logger = logging.getLogger(__name__)

GAP_MARK = "\n[turnlog: something is missing here, since the database refused to store it]\n"
GAP_WARNING = "Part of this run's record is missing, since the database refused to store it."


def is_temporary(error: BaseException) -> bool:
    """Whether the same call to the store may work later."""
    return isinstance(error, TurnlogError) and error.code is Code.STORAGE_UNAVAILABLE and error.failure.retryable


def commit(store: Store, owner: str, updates: Sequence[RunUpdate]) -> list[RunUpdate]:
    """Store the updates in order, and return those that were refused. Only a temporary failure is raised.

    A refused update takes no other run's with it. Its texts, and the later ones of its run, give way to a mark, so
    that the run keeps its calls, its status and its answer.
    """
    if len(updates) > 1 and _try(store, owner, updates) is None:
        return []
    refused: list[RunUpdate] = []
    for update in updates:
        after_gap = any(earlier.run_id == update.run_id for earlier in refused)
        if not after_gap:
            if (error := _try(store, owner, [update])) is None:
                continue
            logger.error("An update of %s could not be recorded", update.run_id, exc_info=error)
        refused.append(update)
        marked = _marked(update)
        if _try(store, owner, [marked]):
            _try(store, owner, [replace(marked, calls=(), interactions=(), appends=())])
    return refused


def _try(store: Store, owner: str, updates: Sequence[RunUpdate]) -> Exception | None:
    try:
        store.record(owner, updates)
    except Exception as error:
        if is_temporary(error):
            raise
        return error
    return None


def _marked(update: RunUpdate) -> RunUpdate:
    end = update.end
    if end and end.receipt and GAP_WARNING not in end.receipt.warnings:
        end = replace(end, receipt=replace(end.receipt, warnings=(*end.receipt.warnings, GAP_WARNING)))
    return replace(
        update,
        calls=tuple(CallUpdate(each.call, result=each.result and GAP_MARK) for each in update.calls),
        appends=tuple(replace(append, text=GAP_MARK) for append in update.appends),
        end=end,
    )
