"""A session's page, and what its buttons do."""

from starlette.responses import Response

from turnlog.capabilities.history.query.queries import Queries
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.text import counted

from .tree import laid_out
from .visit import CONSOLE, Visit, unknown_action


async def show(visit: Visit) -> Response:
    found = await visit.get(id=visit.subject, cursor=visit.query("cursor"))
    return await visit.page(
        "session.html",
        session=found["session"],
        turns=laid_out(found["runs"], found["session"].get("activeRunId")),
        earlier=found.get("nextCursor"),
        patch=await visit.unless_damaged(visit.reader.read(Queries.diff_page, CONSOLE, visit.subject)),
    )


async def act(visit: Visit) -> Response:
    session_id = visit.subject
    here = f"/sessions/{session_id}"
    match visit.form.get("operation"):
        case "apply":
            done, note = await visit.run_job("apply", sessionId=session_id)
            files = done.get("files")
            return visit.go(here, f"Applied {counted(len(files), 'file')}." if files else None, note)
        case "discard":
            done, note = await visit.run_job("discard", sessionId=session_id)
            return visit.go(here, None if done.get("queued") else "The worktree is discarded.", note)
        case "delete":
            try:
                done, note = await visit.run_job("delete", sessionId=session_id)
            except TurnlogError as error:
                if error.code is not Code.NOT_FOUND:  # the second of two clicks finds it gone
                    raise
                done, note = {}, None
            if done.get("queued"):
                return visit.go(here, note=note)
            return visit.go("/", "The session is deleted.", note)
    raise unknown_action()
