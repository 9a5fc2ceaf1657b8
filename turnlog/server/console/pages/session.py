"""A session's page: its conversation, its diff, and what its buttons do."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Literal

from starlette.responses import Response

from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies import views
from turnlog.capabilities.history.query.replies.shapes import CallView, InteractionView, OperationReply
from turnlog.capabilities.history.query.texts.session_diffs import NO_DIFF
from turnlog.capabilities.history.query.transcripts.items import Call, CheckItem, Item, Request, Words
from turnlog.capabilities.history.query.transcripts.turns import LATEST, ShownTurn, TurnPage, TurnRange
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.text import counted

from .. import actions
from ..request import CONSOLE, ConsoleRequest, unknown_action
from ..wording import turn_address
from . import prompts

_Kind = Literal["words", "calls", "checks", "request"]


@dataclass(frozen=True, slots=True)
class Stretch:
    """Items of one kind that follow one another in a turn."""

    kind: _Kind | None
    place: int
    """Its first item's index in the turn, or 0 for the first stretch shown. It stays as the turn grows."""
    words: list[Words]
    calls: list[CallView]
    requests: list[InteractionView]


def _kind_of(item: Item) -> _Kind | None:
    """What policy answered is folded in with the calls. The prompt and open requests have places of their own."""
    match item:
        case Words():
            return "words"
        case Call():
            return "calls"
        case CheckItem():
            return "checks"
        case Request(interaction) if interaction.answer:
            return "request" if interaction.needs_user else "calls"
    return None


def _stretches(turn: ShownTurn) -> list[Stretch]:
    placed = ((place, item) for place, item in enumerate(turn.items, turn.items_before) if _kind_of(item))
    stretches: list[Stretch] = []
    for kind, group in groupby(placed, lambda each: _kind_of(each[1])):
        places, items = zip(*group, strict=True)
        words = [item for item in items if isinstance(item, Words)]
        calls = [views.call_view(item.row) for item in items if isinstance(item, Call | CheckItem)]
        requests = [views.interaction_view(item.interaction) for item in items if isinstance(item, Request)]
        stretches.append(Stretch(kind, places[0] if stretches else 0, words, calls, requests))
    return stretches


def _side_branch_end(page: TurnPage) -> str | None:
    """The last turn of the branch that is shown, if a plain follow-up would go on with another."""
    leaf = page.session.get("activeRunId")
    turns = [turn.detail.run for turn in page.turns if turn.detail.run.provider]
    if (
        not leaf
        or leaf in page.branch.run_ids
        or not turns
        or turns[-1].live
        or any(each.is_subagent for each in page.turns)
    ):
        return None
    return turns[-1].id


async def show(request: ConsoleRequest) -> Response:
    """`turn` is the turn to open at, and `from` the step of it to begin with. `until` ends a page of earlier turns."""
    session_id, read = request.subject_id, request.reader.read
    span = TurnRange(first=request.query("turn"), last=request.query("until"), from_item=request.number("from"))
    page = await read(Queries.turn_page, CONSOLE, session_id, span)
    patterns: dict[str, str | None] = {}
    for run in (turn.run for turn in page.turns if turn.run.get("pending")):
        patterns |= await read(actions.obvious_patterns, run["id"])
    diff = read(Queries.diff_page, CONSOLE, session_id, recent=request.is_refresh, outline=True)
    return await request.page(
        "session.html",
        page=page,
        session=page.session,
        stretches={turn.run["id"]: _stretches(turn) for turn in page.turns},
        steps=LATEST.items,
        patterns=patterns,
        offers=await request.offers(session_id),
        titles=await request.titles([*(turn.run for turn in page.turns), *page.live_elsewhere]),
        patch=await request.unless_damaged(diff),
        follow_up=await prompts.follow_up(request, page.session, _side_branch_end(page)),
    )


def _what_was_done(operation: str, done: OperationReply) -> str | None:
    if done.get("pushed"):
        return "The work is published."
    files = counted(len(done.get("files") or ()), "file")
    return f"{'Applied' if operation == 'apply' else 'Committed'} {files}." if done.get("files") else None


async def act(request: ConsoleRequest) -> Response:
    session_id = request.subject_id
    here = f"/sessions/{session_id}"
    if run_id := request.form.get("runId"):
        run = (await request.get(ids=run_id))["runs"][0]
        if run.get("sessionId") == session_id:
            return await actions.act_on(
                request, run, f"{request.link()}#{run['id']}", partial(turn_address, session_id)
            )
    match request.form.get("operation"):
        case "resume":
            return await prompts.resume(request, session_id)
        case "apply" | "commit" | "publish" as operation:
            # A page that showed no diff has none to send, and then nothing may be done.
            shown = request.form.get("expectedDiff") or NO_DIFF
            done, note = await request.run_job(
                operation, sessionId=session_id, expectedDiff=shown, **request.posted("force", "message")
            )
            return request.redirect(f"{here}#diff", _what_was_done(operation, done), note)
        case "discard":
            done, note = await request.run_job("discard", sessionId=session_id)
            return request.redirect(f"{here}#diff", None if done.get("queued") else "The worktree is discarded.", note)
        case "delete":
            try:
                done, note = await request.run_job("delete", sessionId=session_id)
            except TurnlogError as error:
                if error.code is not Code.NOT_FOUND:  # the second of two clicks finds it gone
                    raise
                done, note = {}, None
            if done.get("queued"):
                return request.redirect(here, note=note)
            return request.redirect("/", "The session is deleted.", note)
    raise unknown_action()
