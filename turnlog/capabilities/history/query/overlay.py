"""The store's reads, as they will be once the ends that wait in the outbox are stored.

Each reads the outbox first and the store second. An end leaves the outbox only once it is stored, so none is missed.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce

from turnlog.model import lifecycle
from turnlog.model.diffs import SessionDiff
from turnlog.model.queries import (
    CallFilter,
    CallRow,
    Chunk,
    Excerpt,
    RunDetail,
    RunFilter,
    RunPage,
    RunRow,
    SessionFilter,
    TreeLink,
    Window,
)
from turnlog.model.records import Interaction, Part, Run, Session, Trigger
from turnlog.model.states import CallStatus
from turnlog.model.turns import Continuation
from turnlog.model.updates import CallUpdate, RunEnd, updated
from turnlog.storage.contract import Store
from turnlog.storage.outbox import Ending

from ..record.publication import Publisher


def _laid_over(run: Run, ending: Ending | None) -> Run:
    if ending is None or not run.live:
        return run
    return replace(
        reduce(updated, ending.updates, run),
        tool_call_count=max(run.tool_call_count, ending.tool_call_count),
        had_interaction=run.had_interaction or any(update.interactions for update in ending.updates),
    )


def _continuation(ended: Run, ending: Ending | None) -> Continuation | None:
    """The continuation in an unstored end, if the ended run will point to it."""
    end = ending.updates[-1].end if ending else None
    return end.continuation if end and ended.next_run_id else None


def _excerpt(text: str | None, chars: int, stored: Excerpt | None = None) -> Excerpt | None:
    return stored if text is None else Excerpt.of(text, chars)


def _call_updates(ending: Ending) -> Iterator[CallUpdate]:
    return (change for update in ending.updates for change in update.calls)


def _interactions(ending: Ending) -> Iterator[Interaction]:
    return (one for update in ending.updates for one in update.interactions)


def _call_key(row: CallRow) -> tuple[int, str]:
    return row.call.started_at, row.call.id


def _sealed_calls(stored: Iterable[CallRow], ending: Ending, chars: int) -> list[CallRow]:
    """These stored calls and the ending's own, as they will be once it is stored. Oldest first."""
    rows = {row.call.id: row for row in stored}
    for change in _call_updates(ending):
        old = rows.get(change.call.id)
        if call := lifecycle.merged_call(old.call if old else None, change.call, ending.run_id):
            old = old or CallRow(call)
            arguments = _excerpt(change.arguments, chars, old.arguments)
            rows[call.id] = CallRow(call, arguments, _excerpt(change.result, chars, old.result))
    return [replace(row, call=lifecycle.sealed_call(row.call)) for row in sorted(rows.values(), key=_call_key)]


def _call_payload(endings: Iterable[Ending], call_id: str, part: Part) -> bytes | None:
    """The newest version of a call's arguments or result in these endings."""
    changes = (change for ending in endings for change in _call_updates(ending) if change.call.id == call_id)
    texts = [{Part.ARGUMENTS: change.arguments, Part.RESULT: change.result}.get(part) for change in changes]
    return next((text.encode() for text in reversed(texts) if text is not None), None)


def _sealed_interactions(stored: Iterable[Interaction], ending: Ending, end: RunEnd) -> list[Interaction]:
    """These stored interactions and the ending's own, as they will be once it is stored. Oldest first."""
    known = {one.id: one for one in stored}
    for one in _interactions(ending):
        if merged := lifecycle.merged_interaction(known.get(one.id), one, ending.run_id):
            known[one.id] = merged
    oldest_first = sorted(known.values(), key=lambda one: (one.created_at, one.id))
    return [lifecycle.sealed_interaction(one, end) for one in oldest_first]


def _unstored_bytes(ending: Ending, part: Part, stored: Chunk | None) -> bytes | None:
    """What storing the ending will add to a part of its run, or `None` if it leaves the part alone."""
    end = ending.updates[-1].end
    if part is Part.RESULT and stored is None and end and end.result is not None:
        return end.result.encode()
    size, pieces = stored.size if stored else 0, []
    for append in (append for update in ending.updates for append in update.appends if append.part is part):
        if (data := lifecycle.appended_bytes(append, size)) is not None:
            pieces.append(data)
            size += len(data)
    return b"".join(pieces) if pieces else None


def _session_after_ends(session: Session, live: Iterable[Run], endings: dict[str, Ending]) -> Session:
    """The session as it will be once the endings of these live runs are stored."""
    own = [run for run in live if run.session_id == session.id]
    for run in [run for run in own if run.id in endings]:
        ending = endings[run.id]
        own.remove(run)
        # A live turn is the leaf exactly when its cut-over has been stored.
        operation_open = run.trigger == Trigger.SUBAGENT and session.active_run_id != run.id
        if operation_open and ending.cut_over:
            session = lifecycle.session_after_cut_over(session, run.id)
        session = reduce(lifecycle.session_with_update, ending.updates, session)
        failed = operation_open and not ending.cut_over
        ended = _laid_over(run, ending)
        session = lifecycle.session_after_end(session, ended, own, operation_failed=failed)
        if continuation := _continuation(ended, ending):
            session = lifecycle.session_with_continuation(session, continuation)
    return session


class Overlay:
    def __init__(self, store: Store, publisher: Publisher | None = None) -> None:
        self._store = store
        self._publisher = publisher

    def _endings(self, owner: str) -> dict[str, Ending]:
        endings = self._publisher.unpublished() if self._publisher else {}
        return {run_id: ending for run_id, ending in endings.items() if ending.owner == owner}

    def _shown(self, owner: str, stored: Run, ending: Ending | None = None) -> Run:
        """The run as readers see it, with its unstored end laid over it.

        `needed_user` is worked out from its interactions while its end waits, and in a store older than that field.
        """
        run = _laid_over(stored, ending)
        if run.had_interaction and (ending or "needed_user" not in self._store.run_filters):
            asked = self._run_interactions(owner, run.id, {run.id: ending} if ending else {})
            return replace(run, needed_user=any(each.needs_user for each in asked))
        return run

    def _unstored_turns(self, owner: str, endings: dict[str, Ending]) -> dict[str, Continuation]:
        """The continuations that these endings will add, by run id. Ask before the store is asked for them."""
        carrying = [each for each in endings.values() if (end := each.updates[-1].end) and end.continuation]
        runs = ((self._store.get_run(owner, ending.run_id), ending) for ending in carrying)
        found = (_continuation(_laid_over(run, ending), ending) for run, ending in runs if run and run.live)
        return {continuation.run.id: continuation for continuation in found if continuation}

    def get_run(self, owner: str, run_id: str) -> Run | None:
        endings = self._endings(owner)
        if continuation := self._unstored_turns(owner, endings).get(run_id):
            return continuation.run
        run = self._store.get_run(owner, run_id)
        return run and self._shown(owner, run, endings.get(run_id))

    def get_detail(self, owner: str, run_id: str, *, chars: int, calls: int, call_chars: int) -> RunDetail | None:
        endings = self._endings(owner)
        if continuation := self._unstored_turns(owner, endings).get(run_id):
            return RunDetail(run=continuation.run, prompt=_excerpt(continuation.prompt, chars))
        ending = endings.get(run_id)
        detail = self._store.get_detail(owner, run_id, chars=chars, calls=calls, call_chars=call_chars)
        if not (detail and detail.run.live and ending and (end := ending.updates[-1].end)):
            return detail and replace(detail, run=self._shown(owner, detail.run))
        latest = slice(-calls, None) if calls else slice(0)
        return replace(
            detail,
            run=self._shown(owner, detail.run, ending),
            result=_excerpt(end.result, chars),
            receipt=end.receipt,
            calls=tuple(_sealed_calls(detail.calls, ending, call_chars)[latest]),
            interactions=tuple(_sealed_interactions(detail.interactions, ending, end)[latest]),
        )

    def read_part(self, owner: str, subject_id: str, part: Part, offset: int, size: int) -> Chunk | None:
        endings = self._endings(owner)
        payload = _call_payload(endings.values(), subject_id, part)
        if part is Part.PROMPT and (continuation := self._unstored_turns(owner, endings).get(subject_id)):
            payload = continuation.prompt.encode()
        if payload is not None:
            return Chunk(payload[offset : offset + size], len(payload))
        ending = endings.get(subject_id)
        stored = self._store.read_part(owner, subject_id, part, offset, size)
        if ending is None or (tail := _unstored_bytes(ending, part, stored)) is None:
            return stored
        head, start = (stored.data, stored.size) if stored else (b"", 0)
        return Chunk(head + tail[max(0, offset - start) : max(0, offset + size - start)], start + len(tail))

    def unstored_diffs(self, owner: str, session_id: str) -> list[tuple[int, SessionDiff]]:
        """The session's diffs that wait in the outbox, newest first, each with its time."""
        updates = (update for ending in self._endings(owner).values() for update in ending.updates)
        found = [(update.at, diff) for update in updates for diff in update.diffs if diff.session_id == session_id]
        return sorted(found, key=lambda timed: timed[0], reverse=True)

    def list_runs(self, owner: str, where: RunFilter, window: Window, *, count: bool = False) -> RunPage:
        endings = self._endings(owner)
        unstored = {} if where.query or where.path or where.commit else self._unstored_turns(owner, endings)
        ids = tuple(run_id for run_id in (*endings, *unstored) if not where.ids or run_id in where.ids)
        page = self._store.list_runs(owner, replace(where, except_ids=where.except_ids + ids), window, count=count)
        if "needed_user" not in self._store.run_filters:
            page = replace(page, rows=[replace(row, run=self._shown(owner, row.run)) for row in page.rows])
        if not ids:
            return page
        # An end changes fields that filters compare, so the store applies only those that need more than the run.
        searched = RunFilter(query=where.query, match=where.match, path=where.path, commit=where.commit, ids=ids)
        stored = self._store.list_runs(owner, searched, Window(limit=len(ids)))
        known = (row for row in stored.rows if row.run.id in endings)
        ended = [replace(row, run=self._shown(owner, row.run, endings[row.run.id])) for row in known]
        ended += [RunRow(each.run) for name, each in unstored.items() if name not in endings]
        ended = [row for row in ended if where.admits(row.run)]
        rows = window.page([*page.rows, *ended], lambda row: (row.run.created_at, row.run.id))
        return RunPage(rows, None if page.total is None else page.total + len(ended))

    def list_links(self, owner: str, session_id: str) -> list[TreeLink]:
        unstored = self._unstored_turns(owner, self._endings(owner)).values()
        links = self._store.list_links(owner, session_id)
        added = [TreeLink.of(each.run) for each in unstored if each.run.session_id == session_id]
        return sorted({link.id: link for link in (*added, *links)}.values()) if added else links

    def list_calls(self, owner: str, where: CallFilter, window: Window, *, chars: int) -> list[CallRow]:
        """A `query` needs the index, so it sees only what is stored."""
        endings = () if where.query else self._endings(owner).values()
        changed = {row.call.id: row for ending in endings for row in self._changed_calls(ending, where, chars)}
        stored = self._store.list_calls(owner, where, replace(window, limit=window.limit + len(changed)), chars=chars)
        if not changed:
            return stored
        kept = [row for row in stored if row.call.id not in changed]
        return window.page([*kept, *(row for row in changed.values() if where.admits(row.call))], _call_key)

    def _changed_calls(self, ending: Ending, where: CallFilter, chars: int) -> list[CallRow]:
        """The calls that storing this end will add or change."""
        store, owner = self._store, ending.owner
        run = store.get_run(owner, ending.run_id) if where.run_id in (None, ending.run_id) else None
        if not (run and run.live and where.admits_calls_of(run)):
            return []
        filters = [CallFilter(run_id=run.id, status=(CallStatus.RUNNING,))]
        if ids := tuple({change.call.id for change in _call_updates(ending)}):
            filters.append(CallFilter(run_id=run.id, ids=ids))
        every = Window(limit=max(run.tool_call_count, ending.tool_call_count, 1))
        stored = [row for each in filters for row in store.list_calls(owner, each, every, chars=chars)]
        return _sealed_calls(stored, ending, chars)

    def get_interaction(self, owner: str, interaction_id: str) -> Interaction | None:
        endings = self._endings(owner)
        stored = self._store.get_interaction(owner, interaction_id)
        unstored = (one for ending in endings.values() for one in _interactions(ending) if one.id == interaction_id)
        found = stored or next(unstored, None)
        if found is None or found.run_id not in endings:
            return stored
        shown = self._run_interactions(owner, found.run_id, endings)
        return next((one for one in shown if one.id == interaction_id), None)

    def list_interactions(self, owner: str, run_id: str) -> list[Interaction]:
        return self._run_interactions(owner, run_id, self._endings(owner))

    def _run_interactions(self, owner: str, run_id: str, endings: dict[str, Ending]) -> list[Interaction]:
        # The run is read first. If its end is stored between the two reads, laying it over again changes nothing.
        ending = endings.get(run_id)
        run = self._store.get_run(owner, run_id) if ending else None
        stored = self._store.list_interactions(owner, run_id)
        if run and run.live and ending and (end := ending.updates[-1].end):
            return _sealed_interactions(stored, ending, end)
        return stored

    def has_unstored_ends(self, owner: str) -> bool:
        """Whether searches and groups, which see only the store, are missing the end of one of the owner's runs."""
        for ending in self._endings(owner).values():
            run = self._store.get_run(owner, ending.run_id)
            if run.live if run else any(update.opened for update in ending.updates):
                return True
        return False

    def get_session(self, owner: str, session_id: str) -> Session | None:
        found = self._sessions(owner, lambda: list(filter(None, [self._store.get_session(owner, session_id)])))
        return found[0] if found else None

    def list_sessions(self, owner: str, where: SessionFilter, window: Window) -> list[Session]:
        return self._sessions(owner, lambda: self._store.list_sessions(owner, where, window))

    def _sessions(self, owner: str, read: Callable[[], list[Session]]) -> list[Session]:
        """An end raises a revision once, so the read is repeated if one may have been stored during it."""
        endings = self._endings(owner)
        live = self._live_in_ending_sessions(owner, endings)
        while True:
            sessions, before = read(), [run.id for run in live]
            live = self._live_in_ending_sessions(owner, endings) if live else []
            if [run.id for run in live] == before:
                return [_session_after_ends(session, live, endings) for session in sessions]

    def _live_in_ending_sessions(self, owner: str, endings: dict[str, Ending]) -> list[Run]:
        live = self._store.live_runs(owner) if endings else []
        sessions = {run.session_id for run in live if run.session_id and run.id in endings}
        return [run for run in live if run.session_id in sessions]
