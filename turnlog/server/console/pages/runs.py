"""The front page: what waits for the owner, then what is live, then the rest."""

from contextlib import suppress

from starlette.responses import Response

from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.hints import INCOMPLETE, sentences_of
from turnlog.capabilities.history.query.replies.shapes import ListReply
from turnlog.model.errors import Code, TurnlogError, unknown
from turnlog.model.filters import ONE, RUN_FILTERS, Filter
from turnlog.model.states import RunStatus

from ..filters import Filters
from ..request import CONSOLE, ConsoleRequest
from ..wording import why_empty

_SECTIONS = {
    "waiting": (RunStatus.WAITING,),
    "live": (RunStatus.RUNNING, RunStatus.QUEUED),
    "ended": (RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.CANCELLED),
}
_ROWS = 30
_ASK_CHARS = 4000


async def show(request: ConsoleRequest) -> Response:
    filters = Filters(request, RUN_FILTERS | {"line": Filter(ONE, None)})
    sections: dict[str, ListReply] = {}
    with filters.showing_refusal():
        sections = await _sections(request, filters)
    values, config = await request.reader.read(Queries.run_values, CONSOLE), request.web.runtime.config
    values["provider"] = sorted({*values["provider"], *config.providers})
    values["workspace"] = sorted({*values["workspace"], *config.workspaces})
    hints = [section.get("next") for section in sections.values()]
    pending = {}
    for row in sections.get("waiting", {}).get("runs", ()):
        with suppress(TurnlogError):  # deleted meanwhile
            pending[row["id"]] = (await request.get(id=row["id"], maxChars=_ASK_CHARS))["run"].get("pending")
    return await request.page(
        "runs.html",
        filters=filters,
        controls=filters.controls(values),
        sections=sections,
        pending=pending,
        narrowed=bool(filters.given) or any(map(request.query, _SECTIONS)),
        found=any(section["runs"] for section in sections.values()),
        caveats=[each for each in INCOMPLETE if any(each in sentences_of(hint) for hint in hints)],
        hint=why_empty(hints),
        mcp_url=request.web.site.resource,
    )


async def _sections(request: ConsoleRequest, filters: Filters) -> dict[str, ListReply]:
    """Each section has its own cursor parameter. With a cursor in the address, only that section is shown."""
    wanted, arguments = filters.given.get("status"), filters.arguments()
    if wanted and wanted not in tuple(RunStatus):
        raise TurnlogError(Code.INVALID_REQUEST, unknown("status", wanted, map(str, RunStatus)))
    paged = [name for name in _SECTIONS if request.query(name)]
    sections: dict[str, ListReply] = {}
    seen: set[str] = set()
    for name in paged or _SECTIONS:
        if statuses := [status for status in _SECTIONS[name] if wanted in (None, status)]:
            found = await request.list_runs(**arguments | {"status": statuses}, limit=_ROWS, cursor=request.query(name))
            # A run that moved on between two of these reads is in both.
            sections[name] = found | {"runs": [row for row in found["runs"] if row["id"] not in seen]}
            seen.update(row["id"] for row in found["runs"])
    return sections
