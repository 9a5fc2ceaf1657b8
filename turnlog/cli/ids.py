"""Finding the one id that holds what was typed, which in a command may be any part of it."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.ids import DIGITS, NOUNS, Prefix, ambiguous, wrong_kind
from turnlog.model.ids import short as short
from turnlog.model.limits import COUNTED_ROWS

if TYPE_CHECKING:
    from turnlog.storage.contract import Store

_LISTINGS = {
    Prefix.RUN: "turnlog runs",
    Prefix.SESSION: "turnlog agents ls",
    Prefix.CALL: "turnlog calls",
    Prefix.INTERACTION: "turnlog runs --status waiting",
}


def resolve(store: "Store", owner: str, typed: str, kinds: Collection[Prefix] = tuple(NOUNS)) -> str:
    """The whole id, of one of these kinds. One that is typed whole is not looked up."""
    fragment = typed.strip().lower()
    prefix = next((each for each in NOUNS if fragment.startswith(each)), None)
    digits = fragment.removeprefix(prefix or "")
    nouns = " or ".join(NOUNS[kind] for kind in kinds)
    listing = _LISTINGS[prefix if prefix and prefix in kinds else next(iter(kinds))]
    missing = TurnlogError(Code.NOT_FOUND, f"No {nouns} has {quoted(typed)} in its id. See `{listing}`.")
    if not fragment or (prefix and prefix not in kinds):
        raise wrong_kind(fragment, kinds) or missing
    if prefix and len(digits) == DIGITS:
        return fragment

    found = store.find_ids(owner, digits or fragment, COUNTED_ROWS, (prefix,) if prefix else kinds)
    if prefix and len(found) == COUNTED_ROWS:
        found = store.find_ids(owner, fragment, COUNTED_ROWS, (prefix,)) or found
    elif prefix:  # a short id or an id's start wins over the same digits in the middle of another id
        found = [each for each in found if short(each) == fragment or each.startswith(fragment)] or found
    if len(found) > 1:
        raise ambiguous(typed, found)
    if not found:
        raise missing
    return found[0]


def session_holding(store: "Store", owner: str, typed: str) -> str:
    """A session's whole id, from a part of it or of one of its runs'."""
    whole = resolve(store, owner, typed, (Prefix.SESSION, Prefix.RUN))
    if whole.startswith(Prefix.SESSION):
        return whole
    run = store.get_run(owner, whole)
    if run and run.session_id:
        return run.session_id
    raise TurnlogError(Code.NOT_FOUND, f"No session has the run {whole}. See `turnlog agents ls`.")
