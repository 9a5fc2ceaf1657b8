"""The front page: what waits for the owner, then what is live, then the rest."""

from contextlib import suppress

from starlette.responses import Response

from turnlog.capabilities.history.query.replies.hints import INCOMPLETE
from turnlog.capabilities.history.query.replies.no_results import AS_PREFIXES
from turnlog.capabilities.history.query.replies.shapes import ListReply
from turnlog.model.errors import Code, TurnlogError, unknown
from turnlog.model.filters import RUN_FILTERS
from turnlog.model.records import Trigger
from turnlog.model.states import RunStatus, Verdict

from .request import ConsoleRequest

_SECTIONS = {
    "waiting": (RunStatus.WAITING,),
    "live": (RunStatus.RUNNING, RunStatus.QUEUED),
    "ended": (RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.CANCELLED),
}
_PERIODS = {"24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}
_ORIGINS = {
    Trigger.SUBAGENT: "Delegated",
    Trigger.IMPORT: "Imported",
    Trigger.TOOL: "Servers' tool calls",
    Trigger.REVERT: "Reverts",
}
_ROWS = 30
_ASK_CHARS = 4000


async def show(request: ConsoleRequest) -> Response:
    filters = request.filters([*RUN_FILTERS, "line"])
    sections: dict[str, ListReply] = {}
    try:
        sections = await _sections(request, filters)
    except TurnlogError as error:
        if error.code is not Code.INVALID_REQUEST:
            raise
        request.refusal = error
    rows = [row for section in sections.values() for row in section["runs"]]
    config = request.web.runtime.config
    choices = {
        "provider": sorted({*config.providers, *filter(None, (row.get("provider") for row in rows))}),
        "workspace": sorted({*config.workspaces, *filter(None, (row.get("workspace") for row in rows))}),
    }
    if servers := sorted({*filter(None, (row.get("server") for row in rows))}):
        choices["server"] = servers
    hints = " ".join(section.get("next") or "" for section in sections.values())
    pending = {}
    for row in sections.get("waiting", {}).get("runs", ()):
        with suppress(TurnlogError):  # deleted meanwhile
            pending[row["id"]] = (await request.get(id=row["id"], maxChars=_ASK_CHARS))["run"].get("pending")
    return await request.page(
        "runs.html",
        filters=filters,
        selects={
            "status": {status.value: status.title() for status in RunStatus},
            "verdict": {verdict.value: verdict.title() for verdict in Verdict},
            "trigger": _ORIGINS,
            **{name: {value: value for value in values} for name, values in choices.items()},
            "since": _PERIODS,
        },
        sections=sections,
        pending=pending,
        found=bool(rows),
        caveats=[each for each in INCOMPLETE if each in hints],
        why_none=next((each.get("next") for each in sections.values()), None)
        if filters.keys() & {"line", "commit"}
        else None,
        prefixes_find_some=AS_PREFIXES in hints,
        mcp_url=request.web.site.resource,
    )


async def _sections(request: ConsoleRequest, filters: dict[str, str]) -> dict[str, ListReply]:
    """Each section has its own cursor parameter. With a cursor in the address, only that section is shown."""
    wanted = filters.get("status")
    if wanted and wanted not in tuple(RunStatus):
        raise TurnlogError(Code.INVALID_REQUEST, unknown("status", wanted, map(str, RunStatus)))
    paged = [name for name in _SECTIONS if request.query(name)]
    sections: dict[str, ListReply] = {}
    seen: set[str] = set()
    for name in paged or _SECTIONS:
        if statuses := [status for status in _SECTIONS[name] if wanted in (None, status)]:
            found = await request.list_runs(**{**filters, "status": statuses}, limit=_ROWS, cursor=request.query(name))
            # A run that moved on between two of these reads is in both.
            sections[name] = found | {"runs": [row for row in found["runs"] if row["id"] not in seen]}
            seen.update(row["id"] for row in found["runs"])
    return sections
