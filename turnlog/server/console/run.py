"""A run's page, the list of all its tool calls, and what its buttons do."""

from collections.abc import Iterator
from itertools import accumulate

from starlette.responses import Response

from turnlog.capabilities.history.query.arguments import MAX_IDS, ListToolCallsArguments
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.shapes import CallsReply
from turnlog.capabilities.subagents.approvals.session_patterns import obvious_pattern
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.filters import CALL_FILTERS
from turnlog.model.limits import KIB
from turnlog.model.records import Part
from turnlog.model.text import counted

from .new import targets_of
from .request import CONSOLE, ConsoleRequest, unknown_action

_TEXT_CHARS = 20_000
_TAIL_BYTES = 12 * KIB
_LATEST_CALLS = 30
_PAGE_CALLS = 50
_CALLS_CHARS = 60_000
_SETTLE_SECONDS = 1


async def show(request: ConsoleRequest) -> Response:
    run_id, read = request.subject_id, request.reader.read
    whole = await read(Queries.whole_run, CONSOLE, run_id, _TEXT_CHARS)
    calls = (await _calls(request, order="desc", limit=_LATEST_CALLS))["toolCalls"][::-1]
    return await request.page(
        "run.html",
        **whole,
        calls=calls,
        patterns=await read(_obvious_patterns, run_id) if whole["run"].get("pending") else {},
        output=await request.unless_damaged(read(Queries.text_page, CONSOLE, run_id, Part.OUTPUT, _TAIL_BYTES)),
        stderr=await request.unless_damaged(read(Queries.text_page, CONSOLE, run_id, Part.STDERR, _TAIL_BYTES)),
        patch=await request.unless_damaged(read(Queries.diff_page, CONSOLE, run_id)),
        delegated=(await request.list_runs(callerRunId=run_id, limit=1))["total"],
        targets=targets_of(await request.perform("describe")) if whole["session"] and not request.is_refresh else {},
    )


def _obvious_patterns(queries: Queries, run_id: str) -> dict[str, str | None]:
    """The one to offer for each of the run's open requests, by id."""
    run, asked = queries.rows.get_run(CONSOLE.owner, run_id), queries.rows.list_interactions(CONSOLE.owner, run_id)
    folder = (run and run.folder) or ""
    return {each.id: obvious_pattern(each.ask.command or "", folder) for each in asked if each.answer is None}


async def show_calls(request: ConsoleRequest) -> Response:
    run = (await request.get(ids=request.subject_id))["runs"][0]
    filters = request.filters(name for name in CALL_FILTERS if name != "run_id")
    page = await _calls(request, limit=_PAGE_CALLS, cursor=request.query("cursor"), **filters)
    return await request.page("calls.html", run=run, page=page, filters=filters)


async def _calls(request: ConsoleRequest, **arguments: object) -> CallsReply:
    given = ListToolCallsArguments.parse({"runId": request.subject_id, "maxChars": _CALLS_CHARS, **arguments})
    return await request.reader.list_tool_calls(CONSOLE, given)


async def act(request: ConsoleRequest) -> Response:
    run = (await request.get(ids=request.subject_id))["runs"][0]
    here, session_id = f"/runs/{run['id']}", run.get("sessionId")
    match request.form.get("operation"):
        case "respond":
            await _respond(request, session_id)
            return request.redirect(here)
        case "stop":
            await request.perform("stop", sessionId=session_id, runId=run["id"])  # a stale page stops no later turn
            return request.redirect(here)
        case "revert":
            done, note = await request.run_job("revert", runId=run["id"], paths=await _not_kept(request))
            if "runId" in done:
                reverted = f"Reverted {counted(len(done['files']), 'file')}."
                return request.redirect(f"/runs/{done['runId']}", reverted, note)
            return request.redirect(here, note=note)
        case "resume":
            branch = request.posted("parentRunId", "expectedRevision") if request.form.get("parentRunId") else {}
            return await request.submit("resume", sessionId=session_id, **request.posted("interrupt"), **branch)
    raise unknown_action()


async def _not_kept(request: ConsoleRequest) -> list[str]:
    """The `paths` of a revert whose dialog has files ticked to be kept: the largest folders that hold none of those."""
    if not (ticked := {path for name, path in request.form.items() if name.startswith("keep-")}):
        return []
    whole = await request.reader.read(Queries.whole_run, CONSOLE, request.subject_id, 0)
    files = (whole["run"].get("receipt") or {}).get("files") or []
    kept = {path for file in files if file["path"] in ticked for path in (file["path"], file.get("oldPath")) if path}
    barred = {place for path in kept for place in _downwards(path)}
    rest = (file["path"] for file in files if file["path"] not in kept and not file.get("notByAgent"))
    paths = {next((place for place in _downwards(path) if place not in barred), path) for path in rest}
    if not paths:
        raise TurnlogError(Code.INVALID_REQUEST, "You chose to keep every file, so nothing was reverted.")
    if len(paths) > MAX_IDS or not kept:
        message = "That choice cannot be made here. Revert in parts, with `turnlog agents revert ID --path PATH`."
        raise TurnlogError(Code.INVALID_REQUEST, message)
    return sorted(paths)


def _downwards(path: str) -> Iterator[str]:
    """The folders above a path from the top, and then the path."""
    return accumulate(path.split("/"), "{}/{}".format)


async def _respond(request: ConsoleRequest, session_id: str | None) -> None:
    """A question's option is a button of its own, which stands for `allow` with that answer. So is a pattern."""
    option, pattern = request.form.get("option"), request.form.get("pattern")
    try:
        await request.perform(
            "respond",
            sessionId=session_id,
            interactionId=request.form.get("interactionId"),
            decision="allow" if option else "allow_session" if pattern else request.form.get("decision"),
            pattern=pattern,
            message=option or request.form.get("message", "").strip(),
            waitSeconds=_SETTLE_SECONDS,
        )
    except TurnlogError as error:
        if error.code is not Code.CONFLICT:
            raise
        message = "That request was already settled another way, so your answer was not used."
        raise TurnlogError(Code.CONFLICT, message) from error
