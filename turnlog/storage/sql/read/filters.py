"""From the contract's filters to selections, and the parts of a search that the index alone cannot answer."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Select, Table, bindparam, func, select

from turnlog.model import search
from turnlog.model.calls.commits import made_commit
from turnlog.model.filters import compared
from turnlog.model.queries import CallFilter, RunFilter, SessionFilter, Window
from turnlog.model.records import Run, Session, ToolCall
from turnlog.model.search import Query, Snippet, Term

from ..backfill import FIGURES, is_pending
from ..engines.database import Transaction
from ..lookups import CALLS, StoredCall, read_parts, receipt_of
from ..records.decoding import decoded, record_columns
from ..rows import LATEST, label
from ..search import index_of
from ..search.documents import OWN_PARTS, commit_tag, tag
from ..statements import among, literal, matching
from ..tables.history import (
    CALL_FACETS,
    CALL_LINKS,
    CALL_RUN_FACETS,
    RECEIPT,
    RUN_FACETS,
    RUN_FLAGS,
    RUN_LINKS,
    call_payloads,
    calls,
    parts,
    runs,
    sessions,
)
from . import pages
from .pages import ListedTable, Selection, span, wanted
from .run_facets import keys_near

RUNS = ListedTable(runs, Run, "created_at", ("key", "id", *RUN_LINKS), RUN_FACETS, RUN_FLAGS)
TOOL_CALLS = ListedTable(calls, ToolCall, "started_at", ("id", "run_key", *CALL_LINKS), CALL_FACETS)
SESSIONS = ListedTable(sessions, Session, "created_at", ("client_id",))

_TIME = itemgetter(0)
_CALLS_A_ROUND = 100
_FEW_RUNS = 100
_FEW_CALLS = 60
"""Up to this many, reading a run's calls is quicker than asking the index which of them matched a whole word."""

_RUN_KEY = select(runs.c.key).where(matching(runs, "owner", "id"))
_texts = call_payloads.c
_own = (
    select(parts.c.text).where(parts.c.run_key == runs.c.key, parts.c.part == literal(f"'{part}'")).scalar_subquery()
    for part in OWN_PARTS
)
_OWN_TEXTS = select(runs.c.id, runs.c.key, *_own).where(matching(runs, "owner"), among(runs.c.id, "ids"))
_LOOSE = select(runs.c.key).where(
    matching(runs, "owner"),
    runs.c.loose == literal("1"),
    runs.c.created_at.between(bindparam("since"), bindparam("until")),
)
_TEXTS_BY_TIME = (
    CALLS.with_only_columns(*record_columns(ToolCall), _texts.arguments, _texts.result)
    .where(matching(calls, "run_key"))
    .order_by(calls.c.started_at)  # With the id too, SQLite would set up a sort for each row.
)
_CALLS_BY_ID = CALLS.where(matching(calls, "owner"), among(calls.c.id, "ids"))


def run_key(tx: Transaction, owner: str, run_id: str) -> int | None:
    key: int | None = tx.scalar(_RUN_KEY, owner=owner, id=label(run_id))
    return key


def _terms(owner: str, query: Query | None, path: str | None) -> list[Term]:
    return [*(query.terms if query else ()), *([(tag(owner, "path", path),)] if path else ())]


def _completed(tx: Transaction, table: Table, terms: Sequence[Term]) -> list[Term]:
    return [index_of(tx).completed(tx, table, term) for term in terms]


def _wanted(where: RunFilter | CallFilter) -> dict[str, Sequence[Any]]:
    """The values that each compared column may have. For a call, some are its run's."""
    values = wanted(id=where.ids, server_id=where.server_id)
    for column, choices in (compared(where) | compared(where, of_run=True)).items():
        values[column] = list(dict.fromkeys(label(each) if isinstance(each, str) else int(each) for each in choices))
    return values


def select_runs(tx: Transaction, owner: str, where: RunFilter, query: Query | None) -> list[Selection]:
    """Selections that share no run, and together hold those that pass the filter."""
    if query and not query.phrases:
        return []
    if where.commit:
        if not (ids := _makers_of(tx, owner, where.commit, where.ids)):
            return []
        where = replace(where, ids=ids)
    return _select_runs(tx, owner, where, _terms(owner, query, where.path))


def _keys_and_ids(rows: Select[Any]) -> Select[Any]:
    return rows.with_only_columns(runs.c.key, runs.c.id)


def _makers_of(tx: Transaction, owner: str, commit: str, only: tuple[str, ...]) -> tuple[str, ...]:
    tagged = _select_runs(tx, owner, RunFilter(ids=only), [(commit_tag(owner, commit),)])
    ids = dict(row for selection in tagged for row in pages.gather(tx, selection, _keys_and_ids))
    receipts = read_parts(tx, list(ids), [RECEIPT])
    return tuple(name for key, name in ids.items() if made_commit(receipt_of(receipts[key]), commit))


def _select_runs(tx: Transaction, owner: str, where: RunFilter, terms: Sequence[Term]) -> list[Selection]:
    values = _wanted(where)
    unset = tuple(flag for flag in RUN_FLAGS if values.get(flag) == [0])
    values = {name: choices for name, choices in values.items() if name not in unset}
    if where.needed_user:  # It has no tag to narrow a search by, but implies a filter that has.
        values.setdefault("had_interaction", [1])
    of_runs, times = _completed(tx, runs, terms), span(where.since, where.until)
    indexed = Selection(
        listed=RUNS, owner=owner, wanted=values, unset=unset, except_ids=where.except_ids, terms=of_runs, **times
    )
    loose = [key for (key,) in tx.all(_LOOSE, owner=owner, **times)] if pages.is_search(tx, indexed) else []
    if not loose:
        return [indexed]
    rows = list(pages.gather(tx, replace(indexed, wanted=values | {"key": loose}, terms=()), _with_first_calls))
    hits = {key: name for key, name, _ in rows}
    since = min((at for *_, at in rows if at is not None), default=LATEST)
    for term, of_run in zip(terms, of_runs, strict=True):
        own = index_of(tx).holding(tx, runs, [~key for key in hits], of_run) if hits else set()
        without = _loose_runs_without(tx, owner, {key: hits[key] for key in hits if ~key not in own}, term, since)
        hits = {key: name for key, name in hits.items() if key not in without}
    return [indexed, replace(indexed, wanted={"key": list(hits)}, terms=())] if hits else [indexed]


def _with_first_calls(rows: Select[Any]) -> Select[Any]:
    first = select(func.min(calls.c.started_at)).where(calls.c.run_key == runs.c.key).scalar_subquery()
    return rows.with_only_columns(runs.c.key, runs.c.id, first)


def _some_run_keys(rows: Select[Any]) -> Select[Any]:
    return rows.with_only_columns(calls.c.run_key).limit(bindparam("most"))


def _loose_runs_without(tx: Transaction, owner: str, left: dict[int, str], term: Term, since: int) -> dict[int, str]:
    """The runs in `left`, which maps keys to ids, that have the term in no call.

    Naming a run costs a look-up of its tag, so the first round asks for every call with the term `since` a time.
    One run may have thousands of such calls, so each later round asks only about the runs not yet found.
    """
    term = index_of(tx).completed(tx, calls, term) if left else term
    asked = Selection(listed=TOOL_CALLS, owner=owner, terms=[term], since=since)
    while left:
        found = list(pages.gather(tx, asked, _some_run_keys, most=_CALLS_A_ROUND))
        left = {key: name for key, name in left.items() if (key,) not in found}
        if len(found) < _CALLS_A_ROUND:
            break
        asked = _calls_holding(owner, left, term)
    return left


def _calls_holding(owner: str, ids: dict[int, str], term: Term) -> Selection:
    return Selection(listed=TOOL_CALLS, owner=owner, wanted={"run_key": [*ids]}, run_ids=[*ids.values()], terms=[term])


def select_calls(
    tx: Transaction, owner: str, where: CallFilter, query: Query | None, window: Window | None = None
) -> Selection | None:
    """The calls that match. With a `window`, those that cannot be on that page may be left out."""
    values = _wanted(where)
    if where.run_id:  # a call's row has its run's key, not its id
        del values["run_id"]
        values["run_key"] = [run_key(tx, owner, where.run_id)]
    if (query and not query.phrases) or values.get("run_key") == [None]:
        return None
    terms, times = _completed(tx, calls, _terms(owner, query, where.path)), span(where.since, where.until)
    run_ids = [label(where.run_id)] if where.run_id else []
    of_run = {name: values.pop(name) for name in CALL_RUN_FACETS if name in values}
    if window and of_run and not (values or terms or is_pending(tx, FIGURES)):
        first, *others = of_run
        # Among the calls of a common value, those of a rare one would be found only by reading them all.
        lead = next((name for name in others if _few_runs(tx, owner, {name: of_run[name]}) is not None), first)
        keys = keys_near(tx, Selection(listed=TOOL_CALLS, owner=owner, of_run=of_run, **times), lead, window)
        return Selection(listed=TOOL_CALLS, owner=owner, wanted={"key": keys})
    if of_run and not where.run_id and (few := _few_runs(tx, owner, of_run)) is not None:
        if not few:
            return None
        values["run_key"], run_ids = list(few), list(few.values())
    return Selection(
        listed=TOOL_CALLS, owner=owner, wanted=values, of_run=of_run, terms=terms, run_ids=run_ids, **times
    )


def _some_keys_and_ids(rows: Select[Any]) -> Select[Any]:
    return _keys_and_ids(rows).limit(bindparam("most"))


def _few_runs(tx: Transaction, owner: str, values: dict[str, Sequence[Any]]) -> dict[int, str] | None:
    """The ids by key of the runs that have one of these filters' values, if they are few.

    Otherwise calls are read by time or another filter and their runs looked up. For a rare value that reads them all.
    """
    for name, choices in values.items():
        selection = Selection(listed=RUNS, owner=owner, wanted={name: choices})
        found = dict(pages.gather(tx, selection, _some_keys_and_ids, most=_FEW_RUNS + 1))
        if len(found) <= _FEW_RUNS:
            return found
    return None


def select_sessions(owner: str, where: SessionFilter) -> Selection:
    values = wanted(workspace=where.workspace, client_id=where.client_id)
    return Selection(listed=SESSIONS, owner=owner, wanted=values)


def run_snippets(tx: Transaction, owner: str, found: Sequence[Run], query: Query) -> list[str | None]:
    if not found:
        return []
    names = [label(run.id) for run in found]
    stored = {row[0]: row for row in tx.all(_OWN_TEXTS, owner=owner, ids=tx.array(names))}
    snippets = []
    for name, run in zip(names, found, strict=True):
        _, key, *own = stored[name]
        snippet = Snippet(query).read(search.own_texts(*own))
        if snippet.missing and run.tool_call_count > _FEW_CALLS and not query.has_prefixes:
            terms = replace(query, phrases=snippet.missing).terms
            _read_matching_calls(tx, owner, {key: name}, snippet, terms)
        elif snippet.missing:
            _read_calls(tx, key, snippet)
        snippets.append(snippet.line())
    return snippets


def _read_calls(tx: Transaction, run_key: int, snippet: Snippet) -> None:
    with closing(tx.run(_TEXTS_BY_TIME, run_key=run_key)) as rows:
        for *row, arguments, result in chain.from_iterable(sorted(tied) for _, tied in groupby(rows, _TIME)):
            if snippet.may_gain_from(row[-1], arguments, result):
                call = decoded(tx, ToolCall, row)
                if not snippet.read(search.texts_of(call.name, call.title, arguments, result)).missing:
                    return


def _read_matching_calls(
    tx: Transaction, owner: str, run: dict[int, str], snippet: Snippet, terms: Iterable[Term]
) -> None:
    first = Window(limit=1, descending=False)
    matches = (pages.page(tx, _calls_holding(owner, run, term), first) for term in terms)
    found = tx.all(_CALLS_BY_ID, owner=owner, ids=tx.array(label(call.id) for call in chain(*matches)))
    for each in sorted(
        (StoredCall.of(tx, row) for row in found), key=lambda each: (each.call.started_at, each.call.id)
    ):
        snippet.read(each.texts())
