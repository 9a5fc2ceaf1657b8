"""A run's page, the list of all its tool calls, and what its buttons do."""

from starlette.responses import Response

from turnlog.capabilities.history.query.arguments import ListToolCallsArguments
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.shapes import CallsReply
from turnlog.model.filters import CALL_FILTERS
from turnlog.model.limits import KIB
from turnlog.model.records import Part

from .. import actions
from ..filters import Filters
from ..request import CONSOLE, ConsoleRequest
from ..wording import TEXT_CHARS, why_empty
from . import prompts

_TAIL_BYTES = 12 * KIB
_LATEST_CALLS = 30
_PAGE_CALLS = 50
_CALLS_CHARS = 60_000


async def show(request: ConsoleRequest) -> Response:
    run_id, read = request.subject_id, request.reader.read
    whole = await read(Queries.whole_run, CONSOLE, run_id, TEXT_CHARS)
    calls = (await _calls(request, order="desc", limit=_LATEST_CALLS))["toolCalls"][::-1]
    return await request.page(
        "run.html",
        **whole,
        calls=calls,
        patterns=await read(actions.obvious_patterns, run_id) if whole["run"].get("pending") else {},
        output=await request.unless_damaged(read(Queries.text_page, CONSOLE, run_id, Part.OUTPUT, _TAIL_BYTES)),
        stderr=await request.unless_damaged(read(Queries.text_page, CONSOLE, run_id, Part.STDERR, _TAIL_BYTES)),
        patch=await request.unless_damaged(read(Queries.diff_page, CONSOLE, run_id)),
        delegated=(await request.list_runs(callerRunId=run_id, limit=1))["total"],
        titles=await request.titles([whole["run"]]),
        around=await read(Queries.surroundings, CONSOLE, run_id),
        offers=await request.offers(whole["session"]["id"]) if whole["session"] else None,
        follow_up=await prompts.follow_up(request, whole["session"]) if whole["session"] else None,
    )


async def show_calls(request: ConsoleRequest) -> Response:
    run = (await request.get(ids=request.subject_id))["runs"][0]
    filters = Filters(
        request, {name: each for name, each in CALL_FILTERS.items() if name != "run_id" and not each.of_run}
    )
    names = [name for each in (await _calls(request, groupBy="name"))["groups"] if (name := each.get("key"))]
    page: CallsReply = {}
    with filters.showing_refusal():
        page = await _calls(request, limit=_PAGE_CALLS, cursor=request.query("cursor"), **filters.arguments())
    return await request.page(
        "calls.html",
        run=run,
        page=page,
        filters=filters,
        controls=filters.controls({"name": sorted(names)}),
        hint=why_empty([page.get("next")]),
    )


async def _calls(request: ConsoleRequest, **arguments: object) -> CallsReply:
    given = ListToolCallsArguments.parse({"runId": request.subject_id, "maxChars": _CALLS_CHARS, **arguments})
    return await request.reader.list_tool_calls(CONSOLE, given)


async def act(request: ConsoleRequest) -> Response:
    run = (await request.get(ids=request.subject_id))["runs"][0]
    address = "/runs/{}".format
    if request.form.get("operation") == "resume" and (session_id := run.get("sessionId")):
        return await prompts.resume(request, session_id, address)
    return await actions.act_on(request, run, request.link(), address)
