"""A run's page, the list of all its tool calls, and what its buttons do."""

from starlette.responses import Response

from turnlog.capabilities.history.query.arguments import ListToolCallsArguments
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.shapes import CallsReply
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.filters import CALL_FILTERS
from turnlog.model.limits import KIB
from turnlog.model.records import Part
from turnlog.model.text import counted

from .new import targets_of
from .visit import CONSOLE, Visit, unknown_action

_TEXT_CHARS = 20_000
_TAIL_BYTES = 12 * KIB
_LATEST_CALLS = 30
_PAGE_CALLS = 50
_CALLS_CHARS = 60_000
_SETTLE_SECONDS = 1


async def show(visit: Visit) -> Response:
    run_id, read = visit.subject, visit.reader.read
    whole = await read(Queries.whole_run, CONSOLE, run_id, _TEXT_CHARS)
    calls = (await _calls(visit, order="desc", limit=_LATEST_CALLS))["toolCalls"][::-1]
    return await visit.page(
        "run.html",
        **whole,
        calls=calls,
        output=await visit.unless_damaged(read(Queries.text_page, CONSOLE, run_id, Part.OUTPUT, _TAIL_BYTES)),
        stderr=await visit.unless_damaged(read(Queries.text_page, CONSOLE, run_id, Part.STDERR, _TAIL_BYTES)),
        patch=await visit.unless_damaged(read(Queries.diff_page, CONSOLE, run_id)),
        delegated=(await visit.list_runs(callerRunId=run_id, limit=1))["total"],
        targets=targets_of(await visit.perform("describe")) if whole["session"] and not visit.is_refresh else {},
    )


async def show_calls(visit: Visit) -> Response:
    run = (await visit.get(ids=visit.subject))["runs"][0]
    filters = visit.filters(name for name in CALL_FILTERS if name != "run_id")
    page = await _calls(visit, limit=_PAGE_CALLS, cursor=visit.query("cursor"), **filters)
    return await visit.page("calls.html", run=run, page=page, filters=filters)


async def _calls(visit: Visit, **arguments: object) -> CallsReply:
    given = ListToolCallsArguments.parse({"runId": visit.subject, "maxChars": _CALLS_CHARS, **arguments})
    return await visit.reader.list_tool_calls(CONSOLE, given)


async def act(visit: Visit) -> Response:
    run = (await visit.get(ids=visit.subject))["runs"][0]
    here, session_id = f"/runs/{run['id']}", run.get("sessionId")
    match visit.form.get("operation"):
        case "respond":
            await _respond(visit, session_id)
            return visit.go(here)
        case "stop":
            await visit.perform("stop", sessionId=session_id, runId=run["id"])  # a stale page stops no later turn
            return visit.go(here)
        case "revert":
            done, note = await visit.run_job("revert", runId=run["id"])
            if "runId" in done:
                reverted = f"Reverted {counted(len(done['files']), 'file')}."
                return visit.go(f"/runs/{done['runId']}", reverted, note)
            return visit.go(here, note=note)
        case "resume":
            branch = visit.posted("parentRunId", "expectedRevision") if visit.form.get("parentRunId") else {}
            return await visit.submit("resume", sessionId=session_id, **visit.posted("interrupt"), **branch)
    raise unknown_action()


async def _respond(visit: Visit, session_id: str | None) -> None:
    """A question's option is a button of its own, which stands for `allow` with that answer."""
    option = visit.form.get("option")
    try:
        await visit.perform(
            "respond",
            sessionId=session_id,
            interactionId=visit.form.get("interactionId"),
            decision="allow" if option else visit.form.get("decision"),
            message=option or visit.form.get("message", "").strip(),
            waitSeconds=_SETTLE_SECONDS,
        )
    except TurnlogError as error:
        if error.code is not Code.CONFLICT:
            raise
        message = "That request was already settled another way, so your answer was not used."
        raise TurnlogError(Code.CONFLICT, message) from error
