"""The pages that go through one long thing: a diff by file, or any text."""

from starlette.responses import Response

from turnlog.capabilities.history.query.queries import Queries
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.limits import KIB
from turnlog.model.records import Json, Part

from .visit import CONSOLE, Visit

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


async def show_diff(visit: Visit) -> Response:
    start, path = visit.number("from") or 0, visit.query("file")
    patch = await visit.reader.read(Queries.diff_page, CONSOLE, visit.subject, start, path)
    return await visit.page("diff.html", patch=patch, **await _origin(visit))


async def show_text(visit: Visit) -> Response:
    """`from` and `to` are byte offsets. With neither, it shows the end, and follows a live log."""
    if (name := visit.request.path_params["part"]) not in _NAMES:
        raise TurnlogError(Code.NOT_FOUND, "There is no such text.")
    start, end = visit.number("from"), visit.number("to")
    text = await visit.reader.read(Queries.text_page, CONSOLE, visit.subject, Part(name), _PAGE_BYTES, start, end)
    is_last = start is None and end is None
    return await visit.page("text.html", text=text, heading=_NAMES[name], is_last=is_last, **await _origin(visit))


async def _origin(visit: Visit) -> Json:
    """The page that this one belongs to."""
    subject = visit.subject
    if subject.startswith(Prefix.RUN):
        run = (await visit.get(ids=subject))["runs"][0]
        return {"back": f"/runs/{subject}", "about": run.get("title") or run.get("name") or "Run", "run": run}
    found = await visit.get(id=subject, maxChars=_SUBJECT_CHARS)
    if call := found.get("toolCall"):
        return {"back": f"/runs/{call['runId']}", "about": call.get("title") or call["name"]}
    return {"back": f"/sessions/{subject}", "about": found["session"].get("title") or "Session"}
