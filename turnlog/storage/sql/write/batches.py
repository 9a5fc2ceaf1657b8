"""Writing and erasing many runs at once: one batch a table, with the search index kept in step."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Table, case, func, select, tuple_

from turnlog.model import search
from turnlog.model.limits import MIB
from turnlog.model.records import Interaction, Part, Run

from .. import payloads
from ..engines.database import Transaction
from ..lookups import PAYLOAD_COLUMNS, StoredCall, read_calls, read_parts, receipt_of
from ..payloads import Payload
from ..rows import Values, as_json, call_row, figure_rows, interaction_row, label, run_columns
from ..search import index_of
from ..search.documents import call_content, call_document, own_content, run_document
from ..statements import among, matching, update_row
from ..tables.history import ERROR, FIGURES_OF_CALL, call_figures, call_payloads, calls, interactions, parts, runs

WHOLE_RUN_BYTES = 8 * MIB
"""A run whose calls have more indexed text than this stays loose."""

_NO_PAYLOAD = (None, None, None)
_PAYLOAD_ROW = ("key", *(column.name for column in PAYLOAD_COLUMNS))

_DELETE = {table: table.delete().where(among(table.c.key, "keys")) for table in (runs, calls, call_payloads)}
_DELETE[call_figures] = call_figures.delete().where(
    tuple_(*call_figures.c[FIGURES_OF_CALL]).in_(select(*calls.c[FIGURES_OF_CALL]).where(among(calls.c.key, "keys")))
)
"""They are found by their calls' rows, and so must go before those."""
_DELETE_OF_RUNS = [table.delete().where(among(table.c.run_key, "keys")) for table in (parts, interactions)]
_DELETE_PART = parts.delete().where(matching(parts, "run_key", "part"))
_DELETE_INTERACTIONS = interactions.delete().where(matching(interactions, "owner"), among(interactions.c.id, "ids"))
_UPDATE_RECORD = update_row(runs, ["key"], ["record"])
_UPDATE_RUN = update_row(runs, ["key"], (name for name in runs.c.keys() if name not in ("key", "owner", "id")))  # noqa: SIM118
_indexed = [
    func.coalesce(func.sum(case((size > search.INDEXED_CHARS, search.INDEXED_CHARS), else_=size)), 0)
    for size in (call_payloads.c.arguments_size, call_payloads.c.result_size)
]
_INDEXED_BYTES = select(_indexed[0] + _indexed[1]).where(matching(calls, "run_key"), call_payloads.c.key == calls.c.key)


@dataclass(slots=True)
class TrackedRun:
    """A run during one write, with what is to be stored of it."""

    run: Run
    key: int | None = None
    """`None` until it is stored."""
    loose: bool = True
    stored: Run | None = None
    """The run as its row has it."""
    parts: dict[str, Payload] | None = None
    """All of its parts, or `None` until one is needed."""
    stored_parts: dict[str, Payload] = field(default_factory=dict)
    appended: dict[str, bytearray] = field(default_factory=dict)
    calls: dict[str, StoredCall] = field(default_factory=dict)
    interactions: dict[str, Interaction] = field(default_factory=dict)
    """The calls and interactions that are to be written."""
    replaced_calls: list[StoredCall] = field(default_factory=list)


def write(tx: Transaction, owner: str, tracked_runs: Sequence[TrackedRun]) -> None:
    new = [tracked for tracked in tracked_runs if tracked.key is None]
    times = [tracked.run.created_at for tracked in new]
    for tracked, key in zip(new, index_of(tx).new_keys(tx, runs, owner, times), strict=True):
        tracked.key = key
    keyed = [(tracked.key or 0, tracked) for tracked in tracked_runs]
    contents = _write_calls(tx, owner, keyed)
    _write_interactions(tx, owner, keyed)
    _write_parts(tx, keyed)
    _index_runs(tx, owner, keyed, contents)
    _write_runs(tx, owner, keyed)


def _write_calls(tx: Transaction, owner: str, keyed: list[tuple[int, TrackedRun]]) -> dict[int, list[str]]:
    """Returns the contents of the calls that it wrote, by run."""
    new = [each for _, tracked in keyed for each in tracked.calls.values() if each.key is None]
    times = [each.call.started_at for each in new]
    for each, key in zip(new, index_of(tx).new_keys(tx, calls, owner, times), strict=True):
        each.key = key
    removed = _delete_calls(tx, owner, [(tracked, each) for _, tracked in keyed for each in tracked.replaced_calls])
    contents: dict[int, list[str]] = defaultdict(list)
    rows, payload_rows, figures, added = [], [], [], {}
    for run_key, tracked in keyed:
        for each in tracked.calls.values():
            key, content = each.key or 0, call_content(owner, each)
            contents[run_key].append(content)
            added[key] = call_document(owner, tracked.run, each.call, content)
            rows.append(call_row(owner, key, run_key, tracked.run, each.call))
            payload_rows.append(_payload_row(key, each))
            figures += figure_rows(owner, key, tracked.run, each.call)
    tx.insert(calls, rows)
    tx.insert(call_payloads, payload_rows)
    tx.insert(call_figures, figures)
    index_of(tx).change(tx, calls, removed, added)
    return contents


def _payload_row(key: int, stored: StoredCall) -> Values:
    values = key, *(stored.arguments or _NO_PAYLOAD), *(stored.result or _NO_PAYLOAD)
    return dict(zip(_PAYLOAD_ROW, values, strict=True))


def _delete_calls(tx: Transaction, owner: str, stored: Collection[tuple[TrackedRun, StoredCall]]) -> dict[int, str]:
    """Delete their rows, and return the documents that are still to be removed from the index."""
    removed = {
        each.key or 0: call_document(owner, tracked.run, each.call, call_content(owner, each))
        for tracked, each in stored
    }
    delete_rows(tx, removed, call_figures, calls, call_payloads)
    return removed


def delete_rows(tx: Transaction, keys: Collection[int], *tables: Table) -> None:
    for table in tables if keys else ():
        tx.run(_DELETE[table], keys=tx.array(keys))


def _write_interactions(tx: Transaction, owner: str, keyed: list[tuple[int, TrackedRun]]) -> None:
    rows = [interaction_row(owner, key, each) for key, tracked in keyed for each in tracked.interactions.values()]
    if known := [label(name) for _, tracked in keyed if tracked.stored for name in tracked.interactions]:
        tx.run(_DELETE_INTERACTIONS, owner=owner, ids=tx.array(known))
    tx.insert(interactions, rows)


def _write_parts(tx: Transaction, keyed: list[tuple[int, TrackedRun]]) -> None:
    rows, stale = [], []
    for key, tracked in keyed:
        if tracked.parts is None:
            continue
        for part, data in tracked.appended.items():
            known = tracked.parts.get(part) or Payload(0, None, "")
            tracked.parts[part] = payloads.extend(tx, part, known, bytes(data), last=not tracked.run.live)
        if not tracked.run.live and (tracked.stored is None or tracked.stored.live):
            _make_searchable(tx, tracked.run, tracked.parts)
        for part, payload in tracked.parts.items():
            if payload != tracked.stored_parts.get(part):
                rows.append({"run_key": key, "part": str(part), **payload._asdict()})
                if part in tracked.stored_parts:
                    stale.append({"run_key": key, "part": str(part)})
    tx.many(_DELETE_PART, stale)
    tx.insert(parts, rows)


def _make_searchable(tx: Transaction, ended: Run, run_parts: dict[str, Payload]) -> None:
    """A document's words come from parts alone, so it can be removed whichever version added it."""
    if words := run_parts.get(Part.WORDS):
        run_parts[Part.WORDS] = payloads.closed_words(tx, words)
    if ended.error:
        run_parts[ERROR] = Payload(0, None, ended.error.message)
    else:
        run_parts.pop(ERROR, None)


def _index_runs(
    tx: Transaction, owner: str, keyed: list[tuple[int, TrackedRun]], written: dict[int, list[str]]
) -> None:
    """A run's document is written when it is added, and once more when it ends."""
    removed, added = {}, {}
    for key, tracked in keyed:
        if tracked.parts is None or (tracked.stored and (tracked.run.live or not tracked.stored.live)):
            continue
        contents = written.get(key, [])
        if tracked.stored:
            removed[~key] = own_content(owner, tracked.stored_parts)
        if tracked.run.live:
            tracked.loose = True
        elif len(contents) >= tracked.run.tool_call_count:
            tracked.loose = sum(map(len, contents)) > WHOLE_RUN_BYTES
        else:
            tracked.loose = tx.scalar(_INDEXED_BYTES, run_key=key) > WHOLE_RUN_BYTES
            contents = [] if tracked.loose else [call_content(owner, each) for each in read_calls(tx, [key])]
        if tracked.loose:
            added[~key] = own_content(owner, tracked.parts)
        else:
            added[key] = run_document(owner, tracked.run, tracked.parts, contents)
    index_of(tx).change(tx, runs, removed, added)


def _write_runs(tx: Transaction, owner: str, keyed: list[tuple[int, TrackedRun]]) -> None:
    new, changed, touched = [], [], []
    for key, tracked in keyed:
        if tracked.stored == tracked.run:
            continue
        columns, record = run_columns(tracked.run), as_json(tracked.run)
        row = columns | {"loose": int(tracked.loose), "record": record}
        if tracked.stored is None:
            new.append(row | {"key": key, "owner": owner})
        elif run_columns(tracked.stored) == columns:
            touched.append({"at_key": key, "record": record})  # The usual update, which changes no index.
        else:
            changed.append(row | {"at_key": key})
    tx.many(_UPDATE_RECORD, touched)
    # A seat is given up before another run takes it.
    tx.many(_UPDATE_RUN, sorted(changed, key=lambda row: row["seat"] is not None))
    tx.insert(runs, new)


def erase(tx: Transaction, owner: str, tracked_runs: Sequence[TrackedRun]) -> list[str]:
    """Remove stored runs, with their calls, interactions, parts and documents. Returns the logs that they named."""
    by_key = {tracked.key or 0: tracked for tracked in tracked_runs}
    run_parts = read_parts(tx, list(by_key))
    stored = [(by_key[each.run_key or 0], each) for each in read_calls(tx, by_key)]
    records = (
        *(each.run for each in tracked_runs),
        *(each.call for _, each in stored),
        *map(receipt_of, run_parts.values()),
    )
    damaged = any(each and each.damaged for each in records)
    index_of(tx).erase(tx, calls, _delete_calls(tx, owner, stored), damaged=damaged)
    contents: dict[int | None, list[str]] = defaultdict(list)
    for tracked, each in stored:
        if not tracked.loose:
            contents[tracked.key].append(call_content(owner, each))
    removed = {~key: own_content(owner, run_parts[key]) for key, tracked in by_key.items() if tracked.loose}
    for key, tracked in by_key.items():
        if not tracked.loose:
            removed[key] = run_document(owner, tracked.run, run_parts[key], contents[key])
    for statement in _DELETE_OF_RUNS:
        tx.run(statement, keys=tx.array(by_key))
    delete_rows(tx, by_key, runs)
    index_of(tx).erase(tx, runs, removed, damaged=damaged)
    held = [payload for each in run_parts.values() for payload in each.values()]
    held += [payload for _, each in stored for payload in (each.arguments, each.result) if payload]
    return [payload.log for payload in held if payload.log]
