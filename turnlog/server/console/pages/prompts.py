"""The forms that send a prompt: a new task's page, and the follow-up box of other pages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from starlette.responses import Response

from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.shapes import Description, RunView, SessionView
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.lifecycle import SessionHasLiveRun, StaleRevision
from turnlog.model.limits import PROMPT_CHARS
from turnlog.model.records import Json
from turnlog.model.turns import OperationIdUsed

from ..request import CONSOLE, ConsoleRequest
from ..wording import turn_address

_OPTIONS = (
    *("access", "model", "thinking", "timeoutSeconds", "queue", "skipChecks", "fixRounds"),
    *("maxTokens", "maxCostUsd", "resultSchema"),
)
_REWORDED: dict[type[TurnlogError], str] = {
    SessionHasLiveRun: "A turn of this session is still live. Wait for it, or tick “Queue it” or “Stop the live turn "
    "first”.",
    OperationIdUsed: "This form has been sent before. To make a new turn of what it now holds, send it once more.",
    StaleRevision: "The session has gone on since this page was shown, so nothing was sent. To branch all the same, "
    "send it once more.",
}

Targets = dict[str, dict[str, str]]


def targets_of(described: Description) -> Targets:
    """The providers that some machine can run, and their profiles: a label for each name, by group."""
    providers = {each["name"]: each["name"] for each in described["providers"] if each["available"]}
    profiles = {
        each["name"]: f"{each['name']} ({each['provider']}{f', in {w}' if (w := each.get('workspace')) else ''})"
        for each in described["profiles"]
        if each["provider"] in providers
    }
    return {group: names for group, names in (("Providers", providers), ("Profiles", profiles)) if names}


async def show_new(request: ConsoleRequest) -> Response:
    """`like` names a run whose task is to be given again, and `fromSessionId` a session that is to be reviewed."""
    described = await request.web.runtime.agents.choices()
    latest = (await request.list_runs(client="console", trigger="subagent", limit=1))["runs"]
    usual: Json = {"target": latest[0].get("provider"), "workspace": latest[0].get("workspace")} if latest else {}
    if like := request.query("like"):
        run = await _run(request, like, PROMPT_CHARS)
        usual |= {"prompt": run.get("prompt", ""), "workspace": run.get("workspace"), "isolation": "worktree"}
    reviewed = None
    if session_id := request.query("fromSessionId"):
        reviewed = (await request.get(id=session_id)).get("session")
        usual["access"] = "read"
    return await request.page(
        "new.html",
        targets=targets_of(described),
        workspaces=described["workspaces"],
        chosen=request.form or usual,
        reviewed=reviewed,
    )


async def start(request: ConsoleRequest) -> Response:
    place = request.posted("workspace", "isolation", "fromSessionId")
    place |= {name: request.form.get(name, "").strip() for name in ("branch", "base")}
    return await _submit(request, "start", None, target=request.form.get("target"), **place)


@dataclass(frozen=True, slots=True)
class FollowUp:
    """What a follow-up box needs."""

    agent: str
    """The one that goes on unless another is chosen."""
    branch_from: RunView | None
    targets: Targets


async def follow_up(request: ConsoleRequest, session: SessionView, branch_from: str | None = None) -> FollowUp | None:
    """It branches from the turn that was posted or that the address names, or else from `branch_from`.

    A session that cannot go on has none, except to give back a prompt that was refused.
    """
    offers = await request.offers(session["id"])
    if not offers or (offers.why_no_folder and not request.form.get("prompt")):
        return None
    named = request.form.get("parentRunId") or request.query("branch") or branch_from
    parent = await _turn(request, session["id"], named) if named else None
    targets = {} if request.is_refresh else targets_of(await request.web.runtime.agents.choices())
    return FollowUp(_agent_of(parent) if parent else session.get("profile") or session["provider"], parent, targets)


async def resume(request: ConsoleRequest, session_id: str, address: Callable[[str], str] | None = None) -> Response:
    """With no agent chosen it goes to the one that the form named, whoever has had the session since."""
    agent, branch = request.form.get("shownAgent"), {}
    if parent_id := request.form.get("parentRunId"):
        agent = _agent_of(await _turn(request, session_id, parent_id))
        branch = request.posted("parentRunId", "expectedRevision")
    session = await request.reader.read(lambda queries: queries.rows.get_session(CONSOLE.owner, session_id))
    if session and agent == session.profile:  # naming a profile anew would undo what later turns have set
        agent = None
    target = request.form.get("target") or agent
    return await _submit(
        request, "resume", address, sessionId=session_id, target=target, **request.posted("interrupt"), **branch
    )


async def _run(request: ConsoleRequest, run_id: str, chars: int) -> RunView:
    whole_id = await request.reader.read(Queries.whole_id, CONSOLE, run_id)
    return (await request.reader.read(Queries.whole_run, CONSOLE, whole_id, chars))["run"]


async def _turn(request: ConsoleRequest, session_id: str, run_id: str) -> RunView:
    run = await _run(request, run_id, 0)
    if run.get("sessionId") != session_id or not run.get("provider"):
        raise TurnlogError(Code.INVALID_REQUEST, "Only a turn of this session can be branched from.")
    return run


def _agent_of(run: RunView) -> str:
    return str((run.get("triggerMeta") or {}).get("profile") or run.get("provider"))


async def _submit(
    request: ConsoleRequest, operation: str, address: Callable[[str], str] | None, **arguments: object
) -> Response:
    """Send the form's prompt, and go to its turn: at `address`, or else in its conversation."""
    form = request.form
    if not form.get("prompt", "").strip():
        raise TurnlogError(Code.INVALID_REQUEST, "The prompt is empty. Say what the agent should do.")
    arguments |= request.posted("prompt", "operationId") | {name: form.get(name, "").strip() for name in _OPTIONS}
    arguments |= {
        "dependsOn": form.get("dependsOn", "").replace(",", " ").split(),
        "onLimit": [name for each in form.get("onLimit", "").split(",") if (name := each.strip())] or None,
        "attachments": request.attachments,
    }
    try:
        reply, note = await request.perform_with_note(operation, **arguments)
    except (SessionHasLiveRun, OperationIdUsed, StaleRevision) as error:
        code = Code.BUSY if error.code is Code.BUSY else Code.CONFLICT
        raise TurnlogError(code, _REWORDED[type(error)]) from error
    address = address or partial(turn_address, reply["session"]["id"])
    return request.redirect(address(reply["run"]["id"]), note=note)
