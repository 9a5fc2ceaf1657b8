"""What `get` shows of one run, session, tool call or interaction, or of several. These block."""

from typing import Any, cast

from turnlog.model import limits
from turnlog.model.access import Caller
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.ids import NOUNS, Prefix, wrong_kind
from turnlog.model.queries import CallFilter, CallRow, GroupBy, RunDetail, RunFilter, Window
from turnlog.model.records import FileChange, Run, Session, ToolCall, ToolKind
from turnlog.model.states import CallStatus, RunStatus
from turnlog.model.words import AGENTS

from .arguments import GetArguments
from .cursors import Cursors
from .listings import Detail, estimates_of, list_sessions, next_page
from .replies import views
from .replies.hints import joined
from .replies.shapes import GetReply, OperationReply, SessionView
from .replies.truncation import fit, fit_page, size
from .sources import NotYet, Sources
from .texts.diff_pages import outline_of
from .texts.session_diffs import DiffFinder

_CALLS = 10
_LIVE_CALLS = 3
_CALL_CHARS = 200
_RECENT_SESSIONS = 5
_SECOND_LIST = len(',"sessions":[]')

_ANSWER_CHARS = 400
_FILES = 10


def is_working(run: Run) -> bool:
    """Whether it is worth waiting for: it has neither ended nor stopped for an answer."""
    return run.status in (RunStatus.QUEUED, RunStatus.RUNNING)


def keeps_session_working(run: Run) -> bool:
    """Whether to go on waiting for a session, given the run that its `live_run_id` names.

    One that has ended since the session was read still counts, since another run may have taken its place.
    """
    return run.status is not RunStatus.WAITING


def prefix_of(sources: Sources, subject_id: str) -> Prefix:
    for prefix in NOUNS:
        if subject_id.startswith(prefix):
            return prefix
    raise TurnlogError(
        Code.NOT_FOUND,
        f"Nothing has the id {quoted(subject_id)}: ids start with {', '.join(NOUNS)}. ",
        sources.hints.find_runs(),
    )


def get(sources: Sources, caller: Caller, arguments: GetArguments, may_wait: bool) -> GetReply | NotYet:
    if arguments.ids:
        return _get_several(sources, caller, arguments, may_wait)
    if not arguments.id:
        head: GetReply = {}
        if not arguments.cursor:
            head = {**head, **sources.server.overview()} if sources.server else {"next": str(sources.hints.find_runs())}
        return list_sessions(sources, caller, (), _RECENT_SESSIONS, arguments.cursor, arguments.max_chars, head)
    prefix = prefix_of(sources, arguments.id)
    if prefix is Prefix.SESSION:
        return _get_session(sources, caller, arguments.id, arguments, may_wait)
    if arguments.cursor:
        raise TurnlogError(Code.INVALID_REQUEST, "This `cursor` needs the `part` that it came with. Send both.")
    if prefix is Prefix.RUN:
        return _get_run(sources, caller, arguments.id, arguments.max_chars, may_wait)
    if prefix is Prefix.CALL:
        return _get_call(sources, caller, arguments.id, arguments.max_chars, may_wait)
    interaction = sources.interaction(caller, arguments.id)
    reply = GetReply(interaction=views.interaction_view(interaction) | {"runId": interaction.run_id})
    return _finished(reply, None, sources.hints.cut("prompt or diff"), arguments.max_chars)


def show_turn(
    sources: Sources,
    caller: Caller,
    run_id: str,
    max_chars: int,
    head: OperationReply,
    note: str | None,
    may_wait: bool,
) -> OperationReply | NotYet:
    if may_wait and (run := sources.rows.get_run(caller.owner, run_id)) and is_working(run):
        return NotYet.of(run)
    detail = sources.rows.get_detail(caller.owner, run_id, chars=max_chars, calls=0, call_chars=0)
    if not detail:
        raise sources.missing("run", run_id)
    session = sources.rows.get_session(caller.owner, detail.run.session_id) if detail.run.session_id else None
    reply = head | {"session": views.session_view(session)} if session else head
    return _run_reply(
        sources, caller.owner, detail, reply | {"run": views.run_view(detail, prices=sources.prices)}, note, max_chars
    )


def _get_run(sources: Sources, caller: Caller, run_id: str, max_chars: int, may_wait: bool) -> GetReply | NotYet:
    if may_wait and is_working(run := sources.run(caller, run_id)):
        return NotYet.of(run)
    detail = sources.rows.get_detail(caller.owner, run_id, chars=max_chars, calls=_CALLS, call_chars=_CALL_CHARS)
    sources.check(caller, detail.run if detail else None)
    if not detail:
        raise sources.missing("run", run_id)
    calls, interactions = detail.calls, detail.interactions
    if detail.run.live:
        calls, interactions = tuple(CallRow(row.call) for row in calls[-_LIVE_CALLS:]), interactions[-_LIVE_CALLS:]
    reply: GetReply = {
        "run": views.run_view(detail, prices=sources.prices),
        "toolCalls": [views.call_view(row) for row in calls],
        "interactions": [views.interaction_view(each) for each in interactions],
    }
    for view in reply["interactions"]:  # a pending one has them under `pending`; `get` with its id shows any whole
        if view.pop("diff", None):
            view["truncated"] = True
    unseen = not detail.run.live and detail.run.tool_call_count > len(calls)
    note = f"For its earlier tool calls, call {sources.hints.prefix}listToolCalls with runId." if unseen else None
    return _run_reply(sources, caller.owner, detail, reply, note, max_chars)


def _failed_command(sources: Sources, owner: str, detail: RunDetail) -> ToolCall | None:
    """The agent's last command, if that failed. One that failed earlier was followed by something else."""
    if not (detail.receipt and detail.receipt.failed_calls and detail.receipt.last_commands):
        return None
    ran = CallFilter(run_id=detail.run.id, kind=(ToolKind.EXECUTE,), status=(CallStatus.COMPLETED, CallStatus.FAILED))
    rows = sources.rows.list_calls(owner, ran, Window(limit=detail.run.check_call_count + 1), chars=0)
    last = next((row.call for row in rows if not row.call.check), None)
    return last if last and last.status is CallStatus.FAILED else None


def _run_reply(
    sources: Sources, owner: str, detail: RunDetail, reply: Detail, note: str | None, max_chars: int
) -> Detail:
    sources.with_location(reply["run"], detail.run)
    extra = sources.server.hint(detail.run) if sources.server else None
    hint = joined(note, sources.hints.run(detail, sources.store.now(), _failed_command(sources, owner, detail)), extra)
    parts = "prompt or diff" if "pending" in reply["run"] else "result, prompt or diff"
    return _finished(reply, hint, sources.hints.cut(parts), max_chars, cut="truncated" in reply["run"])


def _finished(reply: Detail, hint: str | None, if_cut: str, max_chars: int, *, cut: bool = False) -> Detail:
    if hint:
        reply["next"] = hint
    if not cut and size(reply) <= max_chars:
        return reply
    reply["next"] = joined(hint, if_cut)
    return fit(reply, max_chars)


def _get_call(sources: Sources, caller: Caller, call_id: str, max_chars: int, may_wait: bool) -> GetReply | NotYet:
    row = sources.call(caller, call_id, max_chars)
    running = row.call.status is CallStatus.RUNNING
    if may_wait and running and is_working(run := sources.run(caller, row.call.run_id)):
        return NotYet.of(run)
    view = views.call_view(row)
    hint = f"Still running. {sources.hints.poll(row.call.run_id)}" if running else None
    if_cut = sources.hints.cut("arguments or result")
    return _finished(GetReply(toolCall=view), hint, if_cut, max_chars, cut="truncated" in view)


def _get_several(sources: Sources, caller: Caller, arguments: GetArguments, may_wait: bool) -> GetReply | NotYet:
    """A session stands for its live or last run. A wait ends once any of them has ended or needs an answer."""
    ids = tuple(dict.fromkeys(arguments.ids))
    for name in ids:
        if refusal := wrong_kind(name, (Prefix.RUN, Prefix.SESSION), "ids", sources.hints.find_from()):
            raise refusal
    cursors = Cursors(caller.owner, " ".join(ids))
    start = cursors.read_number(arguments.cursor)
    sessions = {name: sources.session(caller, name) for name in ids if name.startswith(Prefix.SESSION)}
    run_ids = {name: name for name in ids} | {
        name: each.live_run_id or each.last_run_id or name for name, each in sessions.items()
    }
    page = sources.rows.list_runs(caller.owner, RunFilter(ids=tuple(run_ids.values())), Window(limit=len(ids)))
    found = {row.run.id: row.run for row in page.rows}
    runs = {name: sources.visible(caller, name, found.get(name)) for name in ids if name not in sessions}
    last = {name: found[run_ids[name]] for name in sessions if run_ids[name] in found}
    going = [name for name, run in last.items() if sessions[name].live_run_id and keeps_session_working(run)]
    if may_wait and all(map(is_working, runs.values())) and len(going) == len(sessions):
        return NotYet(tuple(run_ids.values()), f"runs still going: {len(ids)}")

    def row(name: str) -> object:
        if name in sessions:
            return _summary(sources, caller, sessions[name], last.get(name))
        return sources.with_location(views.row_view(runs[name], prices=sources.prices), runs[name])

    hint = sources.hints.runs([*runs.values(), *last.values()], sources.store.now(), bool(sessions))
    # They are one list while the page is cut, so that one cursor serves both kinds.
    reply: dict[str, Any] = fit_page(
        views.present({"next": hint, "runs": [row(name) for name in ids[start:]]}),
        "runs",
        more=False,
        after=next_page(cursors, [(count, "") for count in range(start + 1, len(ids) + 1)]),
        max_chars=arguments.max_chars - (_SECOND_LIST if sessions else 0),
    )
    if sessions:
        rows = list(zip(ids[start:], reply.pop("runs"), strict=False))
        reply["sessions"] = [view for name, view in rows if name in sessions]
        if runs:
            reply["runs"] = [view for name, view in rows if name in runs]
    return cast(GetReply, reply)


def _get_session(
    sources: Sources, caller: Caller, session_id: str, arguments: GetArguments, may_wait: bool
) -> GetReply | NotYet:
    """Its latest runs, oldest first. The cursor leads to earlier ones."""
    session = sources.session(caller, session_id)
    live = sources.rows.get_run(caller.owner, session.live_run_id) if session.live_run_id else None
    if may_wait and live and keeps_session_working(live):
        return NotYet.of(live)
    cursors = Cursors(caller.owner, session_id)
    window = Window(limit=limits.MAX_PAGE_ROWS + 1, after=cursors.read(arguments.cursor))
    runs = [row.run for row in sources.rows.list_runs(caller.owner, RunFilter(session_id=session_id), window).rows]
    shown = runs[: min(limits.MAX_PAGE_ROWS, arguments.max_chars // _CALL_CHARS)]
    about_runs = sources.hints.runs([live] if live else runs[:1], sources.store.now()) if runs else None
    hint = joined(sources.hints.session(session), about_runs)
    rows = [sources.with_location(views.row_view(run, prices=sources.prices), run) for run in shown]
    reply = fit_page(
        views.present(GetReply(session=_with_usage(sources, caller, session), next=hint, runs=rows)),
        "runs",
        more=len(runs) > len(shown),
        after=next_page(cursors, [(run.created_at, run.id) for run in shown]),
        max_chars=arguments.max_chars,
    )
    reply["runs"].reverse()
    return reply


def _with_usage(sources: Sources, caller: Caller, session: Session, last: Run | None = None) -> SessionView:
    turns = RunFilter(session_id=session.id, trigger=AGENTS)
    totals = sources.store.group_runs(caller.owner, turns, GroupBy.PROVIDER, sources.zone)
    estimates = filter(None, estimates_of(sources, caller.owner, turns, GroupBy.PROVIDER, totals).values())
    return views.session_view(session, totals, last, list(estimates))


def _summary(sources: Sources, caller: Caller, session: Session, last: Run | None) -> SessionView:
    """A session in short, for comparing it with others.

    Its verdict and answer are those of its live or `last` run, so neither stands for work that has changed since.
    """
    view = _with_usage(sources, caller, session, last) | {"resumeCommand": None, "worktree": None}
    detail = last and sources.rows.get_detail(caller.owner, last.id, chars=_ANSWER_CHARS, calls=0, call_chars=0)
    if detail:
        view["lastRunId"] = detail.run.id
        if detail.result:
            view |= {"result": detail.result.text, "truncated": not detail.result.whole or None}
        if detail.receipt and detail.receipt.files == ():  # no diff is stored until something changes
            view["files"] = []
    return views.present(_with_files(sources, caller, session, view))


def _with_files(sources: Sources, caller: Caller, session: Session, view: SessionView) -> SessionView:
    """With the files of its last stored diff. If that leaves something out, nothing is counted."""
    diff = next(DiffFinder(sources.rows, sources.store).newest_first(caller.owner, session.id), None)
    if diff is None:
        return view
    chunk = (head := diff.read(0, 1)) and head.size and diff.read(0, head.size)
    outline = outline_of(sources, chunk.data if chunk else b"")
    files = []
    for each in outline.files[:_FILES]:
        added, removed = (each.added, each.removed) if outline.whole and not each.file.binary else (None, None)
        files.append(views.file_view(FileChange(each.file.path, each.file.change, added, removed, each.file.old_path)))
    view = view | {"files": files}
    if outline.count > _FILES or not outline.whole:
        view |= {"fileCount": outline.count if outline.whole else None, "truncated": True}
    return view
