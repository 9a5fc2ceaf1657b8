"""The pages that show a diff or a long text, one piece at a time."""

from starlette.responses import Response

from turnlog.capabilities.history.query.queries import Queries
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.limits import KIB
from turnlog.model.records import Json, Part

from ..request import CONSOLE, ConsoleRequest
from ..wording import title_of
from . import prompts

_PAGE_BYTES = 64 * KIB
_NAMES = {
    Part.PROMPT: "Prompt",
    Part.RESULT: "Result",
    Part.OUTPUT: "Output",
    Part.STDERR: "Error output",
    Part.DIFF: "Patch",
    Part.SESSION_DIFF: "Session's patch",
    Part.ARGUMENTS: "Arguments",
}
_SUBJECT_CHARS = 4000


async def show_diff(request: ConsoleRequest) -> Response:
    """A file's name is taken as it is, since it may begin or end with a space."""
    subject, read = request.subject_id, request.reader.read
    start, path = request.number("from") or 0, request.http.query_params.get("file")
    patch = await read(Queries.diff_page, CONSOLE, subject, start, path, request.query("diff"), outline=True)
    if patch and path and not patch.files and path != path.strip():
        patch = await read(Queries.diff_page, CONSOLE, subject, 0, path.strip(), request.query("diff"), outline=True)
    origin = await _origin(request)
    if session_id := origin.get("run", {}).get("sessionId"):
        origin["session"] = (await request.get(id=session_id, maxChars=_SUBJECT_CHARS))["session"]
    follow_up = await prompts.follow_up(request, origin["session"]) if "session" in origin else None
    return await request.page("diff.html", patch=patch, follow_up=follow_up, **origin)


async def show_text(request: ConsoleRequest) -> Response:
    """`from` and `to` are byte offsets. With neither, it shows the end, and follows a live log."""
    if (name := request.http.path_params["part"]) not in _NAMES:
        raise TurnlogError(Code.NOT_FOUND, "There is no such text.")
    start, end = request.number("from"), request.number("to")
    text = await request.reader.read(
        Queries.text_page, CONSOLE, request.subject_id, Part(name), _PAGE_BYTES, start, end, request.query("diff")
    )
    is_last = start is None and end is None
    return await request.page("text.html", text=text, heading=_NAMES[name], is_last=is_last, **await _origin(request))


async def _origin(request: ConsoleRequest) -> Json:
    """The address and title of the run or session that this page belongs to."""
    subject = request.subject_id
    if subject.startswith(Prefix.RUN):
        run = (await request.get(ids=subject))["runs"][0]
        return {"back": f"/runs/{subject}", "about": title_of(run), "run": run}
    found = await request.get(id=subject, maxChars=_SUBJECT_CHARS)
    if call := found.get("toolCall"):
        return {"back": f"/runs/{call['runId']}", "about": call.get("title") or call["name"]}
    session = found["session"]
    return {"back": f"/sessions/{subject}", "about": session.get("title") or "Session", "session": session}
