"""Sessions that were given the same task, side by side."""

from starlette.responses import Response

from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.transcripts.turns import TurnRange
from turnlog.model.records import Json

from ..request import CONSOLE, ConsoleRequest

_USUAL, _MOST = 3, 6
_ENDS = TurnRange(items=0)


async def show(request: ConsoleRequest) -> Response:
    """The address may choose among the others, with one `with` for each."""
    task = await request.reader.read(Queries.same_task, CONSOLE, request.subject_id)
    others = [run["sessionId"] or "" for run in task.first_turns[1:]]
    wanted = request.http.query_params.getlist("with") or others[: _USUAL - 1]
    chosen = [request.subject_id, *(each for each in others if each in wanted)][:_MOST]
    columns = [await _column(request, each) for each in chosen]
    return await request.page("compare.html", task=task, chosen=chosen, columns=columns, most=_MOST)


async def _column(request: ConsoleRequest, session_id: str) -> Json:
    read = request.reader.read
    page = await read(Queries.turn_page, CONSOLE, session_id, _ENDS)
    runs = [turn.run for turn in page.turns if turn.run.get("provider")]
    return {
        "session": page.session,
        "latest": runs[-1] if runs else {},
        "length": len(page.branch.run_ids),
        "patch": await request.unless_damaged(read(Queries.diff_page, CONSOLE, session_id, recent=True, outline=True)),
    }
