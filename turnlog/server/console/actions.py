"""What the buttons of one run do, on its own page and in its session's conversation."""

from collections.abc import Callable, Iterator
from itertools import accumulate

from starlette.responses import Response

from turnlog.capabilities.history.query.arguments import MAX_IDS
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.shapes import RunRowView
from turnlog.capabilities.subagents.approvals.session_patterns import obvious_pattern
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.text import counted

from .request import CONSOLE, ConsoleRequest, unknown_action

_SETTLE_SECONDS = 1


def obvious_patterns(queries: Queries, run_id: str) -> dict[str, str | None]:
    """The one to offer for each of the run's open requests, by id."""
    run, asked = queries.rows.get_run(CONSOLE.owner, run_id), queries.rows.list_interactions(CONSOLE.owner, run_id)
    folder = (run and run.folder) or ""
    return {each.id: obvious_pattern(each.ask.command or "", folder) for each in asked if each.answer is None}


async def act_on(request: ConsoleRequest, run: RunRowView, here: str, address: Callable[[str], str]) -> Response:
    """`address` gives the page for a run that the action makes."""
    session_id = run.get("sessionId")
    match request.form.get("operation"):
        case "respond":
            await _respond(request, session_id)
            return request.redirect(here)
        case "stop":
            await request.perform("stop", sessionId=session_id, runId=run["id"])  # a stale page stops no later turn
            return request.redirect(here)
        case "revert":
            done, note = await request.run_job("revert", runId=run["id"], paths=await _not_kept(request, run["id"]))
            if revert_id := done.get("runId"):
                return request.redirect(address(revert_id), f"Reverted {counted(len(done['files']), 'file')}.", note)
            return request.redirect(here, note=note)
    raise unknown_action()


async def _not_kept(request: ConsoleRequest, run_id: str) -> list[str]:
    """The `paths` of a revert whose dialog has files ticked to be kept: the largest folders that hold none of those."""
    if not (ticked := {path for name, path in request.form.items() if name.startswith("keep-")}):
        return []
    whole = await request.reader.read(Queries.whole_run, CONSOLE, run_id, 0)
    files = (whole["run"].get("receipt") or {}).get("files") or []
    kept = {path for file in files if file["path"] in ticked for path in (file["path"], file.get("oldPath")) if path}
    barred = {place for path in kept for place in _downwards(path)}
    rest = (file["path"] for file in files if file["path"] not in kept and not file.get("notByAgent"))
    paths = {next((place for place in _downwards(path) if place not in barred), path) for path in rest}
    if not paths:
        raise TurnlogError(Code.INVALID_REQUEST, "You chose to keep every file, so nothing was reverted.")
    if len(paths) > MAX_IDS or not kept:
        why = (
            "That leaves too many separate files for one revert" if kept else "A ticked file is not in this run's list"
        )
        message = f"{why}. Revert in parts, with `turnlog agents revert ID --path PATH`."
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
