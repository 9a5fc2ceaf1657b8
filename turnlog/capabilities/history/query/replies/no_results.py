"""The hint for an empty page whose filter may be mistyped, so that "no such workspace" is not read as "no runs"."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_camel

from turnlog.model import search
from turnlog.model.errors import Code, TurnlogError, nearest, quoted
from turnlog.model.filters import ANY_OF, CALL_FILTERS, Match, given
from turnlog.model.ids import wrong_kind
from turnlog.model.queries import CallFilter, RunFilter, SessionFilter, Window
from turnlog.model.records import Run, ToolCall

from ..sources import Sources
from .hints import joined

_ANY = Window(limit=1)
_RECENT = Window(limit=100)
"""Suggestions come from these rows alone, so that a typo never causes a full scan."""
_SHOWN = 12
NO_WORDS = {
    None: "Each word must occur, and as a whole word. Try fewer words, or other forms of them.",
    Match.PREFIX: "Each term must start a word, or be a whole one if under three letters. Try fewer, or match any.",
    Match.ANY: "None of the words occurs as a whole word. Try other forms of them.",
}
_RELATIVE = "A path inside a workspace is relative to it, as in src/app.py."
AS_PREFIXES = "Nothing has these as whole words, but some longer words start with them. Try match prefix."


def why_no_runs(sources: Sources, owner: str, where: RunFilter) -> str | None:
    def runs(window: Window, **only: Any) -> list[Run]:
        return [row.run for row in sources.store.list_runs(owner, RunFilter(**only), window).rows]

    for name, field, values in _named(where):
        if not runs(_ANY, **{name: values}):
            return _unknown("run", name, values, (getattr(run, field) for run in runs(_RECENT)))
    return _why_else(sources, owner, where)


def why_no_calls(sources: Sources, owner: str, where: CallFilter) -> str | None:
    def calls(window: Window, **only: Any) -> list[ToolCall]:
        return [row.call for row in sources.store.list_calls(owner, CallFilter(**only), window, chars=0)]

    for name, field, values in _named(where):
        if not calls(_ANY, **{name: values}):
            of_run = CALL_FILTERS[name].of_run
            recent = (
                [row.run for row in sources.store.list_runs(owner, RunFilter(), _RECENT).rows]
                if of_run
                else calls(_RECENT)
            )
            return _unknown("tool call", name, values, (getattr(each, field) for each in recent))
    return _why_else(sources, owner, where)


def _named(where: RunFilter | CallFilter) -> Iterator[tuple[str, str, Sequence[str]]]:
    """The name, field and values of each filter that takes free names, which can be misspelt."""
    for name, each, values in given(where):
        if each.kind is ANY_OF and each.field and not each.choices:
            yield name, each.field, values


def why_no_sessions(sources: Sources, owner: str, where: SessionFilter) -> str | None:
    if not where.workspace:
        return None
    recent = sources.store.list_sessions(owner, SessionFilter(client_id=where.client_id), _RECENT)
    return _unknown("session", "workspace", where.workspace, (session.workspace for session in recent))


def _why_else(sources: Sources, owner: str, where: RunFilter | CallFilter) -> str | None:
    for name, each, value in given(where):
        if each.id_of and (refusal := wrong_kind(value, (each.id_of,), to_camel(name), sources.hints.find_from())):
            *fact, advice, typed = refusal.phrases
            return joined("".join(fact).strip(), advice, typed.strip())
    hint = None
    if where.session_id and not sources.store.get_session(owner, where.session_id):
        hint = f"There is no session {quoted(where.session_id, 40)}: the id is wrong, or it was deleted."
    elif query := search.parse(where.query, where.match):
        hint = "Punctuation alone cannot be searched for. Add a word or a number to query."
        if query.phrases:
            hint = AS_PREFIXES if _prefixes_find_some(sources, owner, where) else NO_WORDS[where.match]
        if where.path and where.path.startswith(("/", "~")):
            hint = joined(_RELATIVE, hint)
    elif isinstance(where, RunFilter) and where.commit:
        hint = (
            "No matching run is known to have made this commit. "
            "After a squash or a rebase, ask who wrote one of its lines."
        )
    elif where.path:
        hint = _RELATIVE
    return hint


def _prefixes_find_some(sources: Sources, owner: str, where: RunFilter | CallFilter) -> bool:
    store, query = sources.store, search.parse(where.query, Match.PREFIX)
    applied = store.run_filters if isinstance(where, RunFilter) else store.call_filters
    if where.match or "match" not in applied or not (query and query.has_prefixes):
        return False
    try:
        if isinstance(where, RunFilter):
            return bool(store.list_runs(owner, replace(where, match=Match.PREFIX), _ANY).rows)
        return bool(store.list_calls(owner, replace(where, match=Match.PREFIX), _ANY, chars=0))
    except TurnlogError as error:
        if error.code is not Code.LIMIT_EXCEEDED:
            raise
        return False


def _unknown(row: str, label: str, names: Sequence[str], seen: Iterable[str | None]) -> str | None:
    choices = list(dict.fromkeys(str(name) for name in seen if name))
    hint = f"No {row} has the {label} {quoted(names[0], 40)}."
    if guess := nearest(names[0], choices):
        hint += f" Did you mean {quoted(guess, 40)}?"
    if choices:
        hint += f" The latest have: {', '.join(sorted(choices[:_SHOWN]))}."
    return hint
