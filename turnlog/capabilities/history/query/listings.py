"""The pages of `list` and `listToolCalls`, and of sessions. These block."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from pydantic.alias_generators import to_camel

from turnlog.model import limits, search
from turnlog.model.access import Caller, Scope
from turnlog.model.advice import Advice, Argument
from turnlog.model.calls.commits import SHORTEST_COMMIT, is_same_commit, printed_commits
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.filters import CALL_FILTERS, PATH, RUN_FILTERS, WORDS, Filter, Match
from turnlog.model.queries import (
    CallFilter,
    CallGroupBy,
    Group,
    GroupBy,
    GroupWindow,
    Key,
    RunFilter,
    RunRow,
    SessionFilter,
    Window,
)
from turnlog.model.records import Run, ToolKind
from turnlog.model.spending.prices import Estimate, Uncosted
from turnlog.model.words import AGENTS

from .arguments import Arguments, ListArguments, ListToolCallsArguments
from .blame.answers import author_of
from .chains import predecessors
from .cursors import Cursors
from .ids import whole_id, with_id_as_filter
from .replies import views
from .replies.hints import MORE, NOT_INDEXED, UNSTORED_ENDS, joined
from .replies.no_results import why_no_calls, why_no_runs, why_no_sessions
from .replies.shapes import CallsReply, DetailReply, ListReply, PagedReply, RunRowView
from .replies.truncation import fit_page
from .sources import Sources
from .times import parse_period

Detail = TypeVar("Detail", bound=DetailReply)
Grouped = TypeVar("Grouped", ListReply, CallsReply)

_SHORTEST_GROUP = 60
"""In characters. Hardly any group is shown in fewer."""
_SHORTEST_EXCERPT = 300
_MENTIONED = "That id also occurs in texts. To find those, put it in double quotes."

_HASH = re.compile(f"[0-9a-f]{{{SHORTEST_COMMIT},64}}")
_PRINTED_DIGITS = 7
_MENTIONS = Window(limit=200, descending=False)
_RESULT_CHARS = 100_000
_TASK_WORDS = 6
_TASK_START_CHARS = 300
_MOST_SAME_TASKS = 30


def next_page(cursors: Cursors, places: Sequence[Key]) -> Callable[[int], PagedReply]:
    """Gives the fields that lead to the page after the row with a given index."""
    return lambda index: {"nextCursor": cursors.write(places[index]), "next": MORE}


def list_runs(sources: Sources, caller: Caller, arguments: ListArguments) -> ListReply:
    asked = RunFilter(**_filter_values(sources, caller, arguments, RUN_FILTERS, sources.store.run_filters))
    where = with_id_as_filter(sources, caller, asked)
    mentioned = where is not asked and sources.rows.list_runs(caller.owner, asked, Window(limit=1)).rows
    note = _MENTIONED if mentioned else None
    if where.commit:
        where = _with_commit(sources, caller.owner, where, where.commit)
    if arguments.line:
        author, note = author_of(sources, caller, where.workspace, where.path or ".", arguments.line)
        if author is None or (where.ids and author.id not in where.ids):
            return views.present(
                ListReply(groups=[], next=note) if arguments.group_by else ListReply(total=0, runs=[], next=note)
            )
        where = replace(where, ids=(author.id,), path=None, workspace=())
    if arguments.group_by:
        return _list_groups(sources, caller, arguments, where, arguments.group_by)
    cursors = Cursors(caller.owner, f"runs {arguments.order}")
    after = cursors.read(arguments.cursor)
    window = Window(limit=arguments.limit + 1, descending=arguments.order == "desc", after=after)
    searched = where.query or where.path or where.commit
    behind = joined(note, _outbox_note(sources, caller) if searched else None, _backfill_note(sources, where))
    page = sources.rows.list_runs(caller.owner, where, window, count=after is None)
    reply: ListReply = {}
    if page.total is not None:
        reply["total"] = min(page.total, limits.COUNTED_ROWS)
        if page.total > limits.COUNTED_ROWS:
            reply["totalCapped"] = True
    rows = page.rows[: arguments.limit]
    more = len(page.rows) > len(rows)
    crowded = Advice.AGENTS_ONLY if more and not after and _crowd_out_agents(sources, where, rows) else None
    if hint := joined(behind, crowded, None if rows or after else why_no_runs(sources, caller.owner, where)):
        reply["next"] = hint
    reply["runs"] = [views.row_view(row.run, row.snippet, sources.prices) for row in rows]
    for row, view in zip(rows, reply["runs"], strict=True):
        if row.run.finished_at is None:
            sources.with_location(view, row.run)
        if arguments.line:
            _add_prompts(sources, caller, row.run, view, arguments.max_chars)
    return fit_page(
        reply,
        "runs",
        more=more,
        after=next_page(cursors, [(row.run.created_at, row.run.id) for row in rows]),
        max_chars=arguments.max_chars,
    )


def _add_prompts(sources: Sources, caller: Caller, run: Run, view: RunRowView, chars: int) -> None:
    """A run that continues another has turnlog's own prompt, so it also gets the one that began its task."""

    def add(name: Literal["prompt", "task"], run_id: str) -> None:
        detail = sources.rows.get_detail(caller.owner, run_id, chars=chars, calls=0, call_chars=0)
        if prompt := detail and detail.prompt:
            view[name] = prompt.text
            if not prompt.whole:
                view["truncated"] = True

    if earlier := predecessors(sources.rows, caller.owner, run):
        view["taskRunId"] = earlier[-1].id
        add("task", earlier[-1].id)
    add("prompt", run.id)


def _crowd_out_agents(sources: Sources, where: RunFilter, rows: Sequence[RunRow]) -> bool:
    """Whether recorded calls fill a page that was not asked for them. Tools with a prefix are a recorded server's."""
    wanted = sources.hints.prefix or where.trigger or where.server or where.name or where.caller_run_id
    return not wanted and 2 * sum(row.run.relayed for row in rows) > len(rows)


def _list_groups(
    sources: Sources, caller: Caller, arguments: ListArguments, where: RunFilter, by: GroupBy
) -> ListReply:
    """By default ascending, since the default of `order` is meant for runs."""
    if by not in sources.store.groupings:
        choices = ", ".join(sources.store.groupings)
        raise TurnlogError(Code.UNSUPPORTED, f"This history's store cannot group by {by}. Choose from: {choices}.")
    descending = "order" in arguments.model_fields_set and arguments.order == "desc"
    behind = joined(_outbox_note(sources, caller), _backfill_note(sources, where))
    groups = sources.store.group_runs(caller.owner, where, by, sources.zone)[:: -1 if descending else 1]
    estimates = estimates_of(sources, caller.owner, where, by, groups)
    hint = joined(behind, None if groups else why_no_runs(sources, caller.owner, where))

    cursors = Cursors(caller.owner, f"groups {by} {descending}")
    start, most = cursors.read_number(arguments.cursor), _most_groups(arguments)
    shown = [views.group_view(each, estimates.get(each.key)) for each in groups[start : start + most]]
    return _page_of_groups(ListReply(next=hint, groups=shown), len(groups) > start + most, cursors, arguments)


def estimates_of(
    sources: Sources, owner: str, where: RunFilter, by: GroupBy, groups: Sequence[Group]
) -> dict[str | None, Estimate | None]:
    sums: dict[str | None, list[Uncosted]] = defaultdict(list)
    if sources.prices and any(group.runs_without_cost for group in groups):
        for key, each in sources.store.sum_uncosted(owner, where, by, sources.zone):
            sums[key].append(each)
    return {key: sources.prices.of_all(each) for key, each in sums.items()}


def _most_groups(arguments: ListArguments | ListToolCallsArguments) -> int:
    """As many as can fit, unless `limit` was given: its default is meant for rows."""
    if "limit" in arguments.model_fields_set:
        return arguments.limit
    return min(limits.COUNTED_ROWS, arguments.max_chars // _SHORTEST_GROUP)


def _page_of_groups(
    reply: Grouped, more: bool, cursors: Cursors, arguments: ListArguments | ListToolCallsArguments
) -> Grouped:
    start, page = cursors.read_number(arguments.cursor), views.present(reply)
    after = next_page(cursors, [(start + count, "") for count in range(1, len(page["groups"]) + 1)])
    return fit_page(page, "groups", more=more, after=after, max_chars=arguments.max_chars)


def _list_call_groups(
    sources: Sources, caller: Caller, arguments: ListToolCallsArguments, where: CallFilter, by: CallGroupBy
) -> CallsReply:
    behind = _outbox_note(sources, caller)
    cursors, most = Cursors(caller.owner, f"call groups {by} {arguments.order}"), _most_groups(arguments)
    reverse = arguments.order == ("desc" if by is CallGroupBy.DAY else "asc")
    window = GroupWindow(limit=most + 1, start=cursors.read_number(arguments.cursor), reverse=reverse)
    groups = sources.store.group_calls(caller.owner, where, by, sources.zone, window)
    if not groups and where.run_id:
        sources.run(caller, where.run_id)
    hint = joined(behind, None if groups or window.start else why_no_calls(sources, caller.owner, where))
    reply = CallsReply(next=hint, groups=list(map(views.call_group_view, groups[:most])))
    return _page_of_groups(reply, len(groups) > most, cursors, arguments)


def list_tool_calls(sources: Sources, caller: Caller, arguments: ListToolCallsArguments) -> CallsReply:
    asked = CallFilter(**_filter_values(sources, caller, arguments, CALL_FILTERS, sources.store.call_filters))
    where = with_id_as_filter(sources, caller, asked)
    if arguments.group_by:
        return _list_call_groups(sources, caller, arguments, where, arguments.group_by)
    order = arguments.order or ("asc" if where.run_id else "desc")
    cursors = Cursors(caller.owner, f"calls {order}")
    window = Window(limit=arguments.limit + 1, descending=order == "desc", after=cursors.read(arguments.cursor))
    chars = max(_SHORTEST_EXCERPT, arguments.max_chars // arguments.limit)
    mentioned = where is not asked and sources.rows.list_calls(caller.owner, asked, Window(limit=1), chars=0)
    behind = joined(_MENTIONED if mentioned else None, _outbox_note(sources, caller) if where.query else None)
    rows = sources.rows.list_calls(caller.owner, where, window, chars=chars)
    if not rows and where.run_id:
        sources.run(caller, where.run_id)
    shown = [views.call_view(row) for row in rows[: arguments.limit]]
    cut = sum("truncated" in view for view in shown)
    if cut and len(rows) <= arguments.limit // 2:  # a short page has room for more of each payload
        rows = sources.rows.list_calls(caller.owner, where, window, chars=arguments.max_chars // cut)
        shown = [views.call_view(row) for row in rows[: arguments.limit]]

    def page(hint: str | None) -> CallsReply:
        after = next_page(cursors, [(row.call.started_at, row.call.id) for row in rows])
        whole = views.present(CallsReply(next=hint, toolCalls=shown))
        return fit_page(whole, "toolCalls", more=len(rows) > len(shown), after=after, max_chars=arguments.max_chars)

    reply = page(joined(behind, None if rows or window.after else why_no_calls(sources, caller.owner, where)))
    if "next" not in reply and any("truncated" in view for view in reply["toolCalls"]):
        return page(sources.hints.cut("arguments or result"))
    return reply


def _outbox_note(sources: Sources, caller: Caller) -> str | None:
    """A warning that a search or a sum lacks the ends that still wait in the outbox.

    Call it before that read, or an end that is stored in between would be missed by both.
    """
    return UNSTORED_ENDS if sources.rows.has_unstored_ends(caller.owner) else None


def _backfill_note(sources: Sources, where: RunFilter) -> str | None:
    return NOT_INDEXED if where.query and sources.store.needs_backfill() else None


def list_sessions(
    sources: Sources,
    caller: Caller,
    workspace: Sequence[str],
    limit: int,
    cursor: str | None,
    max_chars: int,
    head: Detail,
) -> Detail:
    """Newest first. Without `history:read`, the caller's own."""
    own = None if Scope.HISTORY_READ in caller.scopes else caller.client_id
    cursors = Cursors(caller.owner, "sessions")
    window = Window(limit=limit + 1, after=cursors.read(cursor))
    where = SessionFilter(workspace=tuple(workspace), client_id=own)
    sessions = sources.rows.list_sessions(caller.owner, where, window)
    reply = head.copy()
    if not (sessions or cursor) and (hint := why_no_sessions(sources, caller.owner, where)):
        reply["next"] = hint
    reply["sessions"] = [
        views.session_view(
            each, last=sources.rows.get_run(caller.owner, each.last_run_id) if each.last_run_id else None
        )
        for each in sessions[:limit]
    ]
    return fit_page(
        reply,
        "sessions",
        more=len(sessions) > limit,
        after=next_page(cursors, [(session.created_at, session.id) for session in sessions]),
        max_chars=max_chars,
    )


def _filter_values(
    sources: Sources, caller: Caller, arguments: Arguments, declared: Mapping[str, Filter], applied: Collection[str]
) -> dict[str, Any]:
    """The filters that were given, as a store takes them. One that it would not apply is refused."""
    values = {name: getattr(arguments, name) for name in declared}
    period = parse_period(values["since"], values["until"], now=sources.store.now(), zone=sources.zone)
    values["since"], values["until"] = period
    if values["match"] is Match.WORDS or not values["query"]:
        values["match"] = None
    for name, each in declared.items():
        if each.kind is WORDS:
            values[name] = (values[name] or "").strip() or None
        elif each.id_of and values[name]:
            values[name] = whole_id(sources, caller, values[name])
        elif each.kind is PATH:
            path = posixpath.normpath(values[name] or ".")
            values[name] = None if path in (".", "/") else path
        if values[name] not in (None, ()) and name not in applied:
            cannot = "This history's store cannot filter by ", Argument(to_camel(name))
            raise TurnlogError(Code.UNSUPPORTED, *cannot, ". Leave it out.")
    return values


def _with_commit(sources: Sources, owner: str, where: RunFilter, typed: str) -> RunFilter:
    """Receipts that were stored before they listed commits are passed over for what `git commit` printed."""
    if not _HASH.fullmatch(commit := typed.strip().lower()):
        takes = (
            f" takes {SHORTEST_COMMIT} or more hex digits of a hash, and no name such as HEAD; got {quoted(typed, 40)}."
        )
        raise TurnlogError(Code.INVALID_REQUEST, Argument("commit"), takes)
    if sources.store.list_runs(owner, RunFilter(commit=commit), Window(limit=1)).rows:
        return replace(where, commit=commit)
    mentions = CallFilter(query=commit[:_PRINTED_DIGITS], match=Match.PREFIX, kind=(ToolKind.EXECUTE,))
    ids = tuple(
        row.call.run_id
        for row in sources.store.list_calls(owner, mentions, _MENTIONS, chars=_RESULT_CHARS)
        if row.result
        and any(is_same_commit(each, commit) for each in printed_commits(row.call, row.result.text))
        and (not where.ids or row.call.run_id in where.ids)
    )
    return replace(where, commit=None, ids=ids) if ids else replace(where, commit=commit)


@dataclass(frozen=True, slots=True)
class SameTask:
    prompt: str
    first_turns: list[RunRowView]
    """The given session's, and then the others' from the newest."""


def same_task(sources: Sources, caller: Caller, session_id: str) -> SameTask:
    """The sessions that began with the same prompt as this one, spacing aside.

    A search for a few of its words only narrows the field: the whole prompts are compared.
    """
    owner, rows = caller.owner, sources.rows

    def prompt_of(run: Run) -> str:
        detail = rows.get_detail(owner, run.id, chars=limits.PROMPT_CHARS, calls=0, call_chars=0)
        return detail.prompt.text if detail and detail.prompt else ""

    turns = RunFilter(session_id=sources.session(caller, session_id).id, trigger=AGENTS)
    if not (first := rows.list_runs(owner, turns, Window(limit=1, descending=False)).rows):
        return SameTask("", [])
    own = first[0].run
    words = (prompt := prompt_of(own)).split()
    whole_words = prompt[: _TASK_START_CHARS + 1].split()[: -1 if len(prompt) > _TASK_START_CHARS else None]
    query = " ".join(sorted(whole_words, key=len, reverse=True)[:_TASK_WORDS])
    parsed = search.parse(query)
    alike = RunFilter(query=query if parsed and parsed.phrases else None, trigger=AGENTS)
    found = {own.session_id: own}
    for run in (
        (row.run for row in rows.list_runs(owner, alike, Window(limit=limits.COUNTED_ROWS)).rows) if words else ()
    ):
        is_new = (
            run.session_id and run.session_id not in found and not run.parent_run_id and len(found) <= _MOST_SAME_TASKS
        )
        if is_new and run.title == own.title and prompt_of(run).split() == words:
            found[run.session_id] = run
    return SameTask(prompt, [views.row_view(run) for run in found.values()])
