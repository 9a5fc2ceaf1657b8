"""Ids as people type them: whole, or short as the command line prints them. These block."""

import re
from dataclasses import replace
from typing import TypeVar

from turnlog.model.access import Caller, Scope
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import DIGITS, NOUNS, SHORT_DIGITS, Prefix, ambiguous
from turnlog.model.limits import COUNTED_ROWS
from turnlog.model.queries import CallFilter, RunFilter

from .arguments import GetArguments
from .sources import Sources

Where = TypeVar("Where", RunFilter, CallFilter)

_ID = re.compile(f"({'|'.join(NOUNS)})([0-9a-f]{{{SHORT_DIGITS},{DIGITS}}})")
_MOST_IN_A_QUERY = 3
"""Each short one may cost a scan of all ids."""


def is_short(typed: str) -> bool:
    found = _ID.fullmatch(typed)
    return found is not None and len(found[2]) < DIGITS


def whole_id(sources: Sources, caller: Caller, typed: str) -> str:
    """The one id that ends so, of those that the caller may see. With none, what was typed."""
    if not (found := _ID.fullmatch(typed.lower())):
        return typed
    prefix, digits = Prefix(found[1]), found[2]
    if len(digits) == DIGITS:
        return found[0]
    ids = [
        each for each in sources.store.find_ids(caller.owner, digits, COUNTED_ROWS, (prefix,)) if each.endswith(digits)
    ]
    if Scope.HISTORY_READ not in caller.scopes:
        ids = [each for each in ids if _calls_of(sources, caller, each)]
    if len(ids) > 1:
        raise ambiguous(typed, ids)
    return ids[0] if ids else typed


def with_whole_ids(sources: Sources, caller: Caller, arguments: GetArguments) -> GetArguments:
    one = arguments.id and whole_id(sources, caller, arguments.id)
    several = tuple(whole_id(sources, caller, each) for each in arguments.ids)
    unchanged = (one, several) == (arguments.id, arguments.ids)
    return arguments if unchanged else arguments.model_copy(update={"id": one, "ids": several})


def with_id_as_filter(sources: Sources, caller: Caller, where: Where) -> Where:
    """The first id in `query` that names something becomes a filter. All else stays a word."""
    words = (where.query or "").split()
    for word in [each for each in words if _ID.fullmatch(each.lower())][:_MOST_IN_A_QUERY]:
        place = _calls_of(sources, caller, whole_id(sources, caller, word))
        if place and (narrowed := _narrowed(where, place)):
            return replace(narrowed, query=" ".join(each for each in words if each != word) or None)
    return where


def _calls_of(sources: Sources, caller: Caller, whole: str) -> CallFilter | None:
    """The calls that belong to what has this id. `None` if nothing has, as far as the caller may know."""
    try:
        if whole.startswith(Prefix.SESSION):
            return CallFilter(session_id=sources.session(caller, whole).id)
        if whole.startswith(Prefix.RUN):
            return CallFilter(run_id=sources.run(caller, whole).id)
        if whole.startswith(Prefix.CALL):
            return CallFilter(run_id=sources.call(caller, whole, 0).call.run_id, ids=(whole,))
        asked = sources.interaction(caller, whole)
        return CallFilter(run_id=asked.run_id, ids=(asked.call_id,) if asked.call_id else ())
    except TurnlogError as error:
        if error.code not in (Code.NOT_FOUND, Code.FORBIDDEN):
            raise
        return None


def _narrowed(where: Where, place: CallFilter) -> Where | None:
    """`None` if a filter already names another session or run."""
    if place.session_id:
        return replace(where, session_id=place.session_id) if where.session_id in (None, place.session_id) else None
    if isinstance(where, RunFilter):
        return replace(where, ids=(place.run_id or "",))
    return replace(where, run_id=place.run_id, ids=place.ids) if where.run_id in (None, place.run_id) else None
