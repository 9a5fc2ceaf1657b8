"""Handing updates to the store, and saving what can be saved of one that it refuses."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.updates import CallUpdate, RunUpdate
from turnlog.storage.contract import Store

logger = logging.getLogger(__name__)

GAP_MARK = "\n[turnlog: something is missing here, since the database refused to store it]\n"
GAP_WARNING = "Part of this run's record is missing, since the database refused to store it."


def is_temporary(error: BaseException) -> bool:
    """Whether the same call to the store may work later."""
    return isinstance(error, TurnlogError) and error.code is Code.STORAGE_UNAVAILABLE and error.failure.retryable


class Refused(NamedTuple):
    update: RunUpdate
    error: Exception
    lost: bool
    """Whether the store took nothing of it."""

    def log(self) -> None:
        logger.error("An update of %s could not be recorded", self.update.run_id, exc_info=self.error)


def commit(store: Store, owner: str, updates: Sequence[RunUpdate]) -> dict[str, Refused]:
    """Store the updates in order. Returns each run's last refused one, by run id. Only a temporary failure is raised.

    A refused update takes no other run's with it. Its texts, and the later ones of its run, give way to a mark, so
    that the run keeps its calls, its status and its answer, as far as the store takes those.
    """
    if len(updates) > 1 and _try(store, owner, updates) is None:
        return {}
    refused: dict[str, Refused] = {}
    for update in updates:
        earlier = refused.get(update.run_id)
        if error := earlier.error if earlier else _try(store, owner, [update]):
            lost = all(_try(store, owner, [lesser]) for lesser in _lesser_forms(update))
            refused[update.run_id] = Refused(update, error, lost)
    return refused


def _try(store: Store, owner: str, updates: Sequence[RunUpdate]) -> Exception | None:
    try:
        store.record(owner, updates)
    except Exception as error:
        if is_temporary(error):
            raise
        return error
    return None


def _lesser_forms(update: RunUpdate) -> Iterator[RunUpdate]:
    """Smaller updates to try in place of a refused one, the fullest first.

    The last holds no text of the run's, only its start and end.
    """
    end = update.end
    if end and end.receipt and GAP_WARNING not in end.receipt.warnings:
        end = end.with_warning(GAP_WARNING)
    marked = replace(
        update,
        calls=tuple(CallUpdate(each.call, result=each.result and GAP_MARK) for each in update.calls),
        appends=tuple(replace(append, text=GAP_MARK) for append in update.appends),
        end=end,
    )
    yield marked
    yield replace(marked, calls=(), interactions=(), appends=())
    if end:
        end = replace(end, result=end.result and GAP_MARK)
        yield replace(marked, end=end)
        error = end.error and replace(end.error, message=GAP_WARNING)
        receipt = end.receipt and replace(
            end.receipt,
            files=None,
            last_commands=(),
            checks=tuple(replace(check, output=None) for check in end.receipt.checks),
            warnings=(GAP_WARNING,),
        )
        end = replace(end, error=error, receipt=receipt, continuation=None)
    if end or update.opened:
        yield RunUpdate(
            run_id=update.run_id,
            at=update.at,
            opened=update.opened and replace(update.opened, title=None, trigger_meta=None),
            prompt=update.prompt and GAP_MARK,
            end=end,
            if_unclaimed=update.if_unclaimed,
        )
