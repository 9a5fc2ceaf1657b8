"""A session's page, and what its buttons do."""

from collections import defaultdict
from dataclasses import dataclass, replace

from starlette.responses import Response

from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.shapes import RunRowView
from turnlog.capabilities.history.query.texts.session_diffs import NO_DIFF
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import LANDING_TRIGGERS, Trigger
from turnlog.model.text import counted

from .request import CONSOLE, ConsoleRequest, unknown_action


@dataclass(frozen=True, slots=True)
class TreeRow:
    run: RunRowView
    depth: int
    starts_branch: bool = False
    ends_branch: bool = False
    taken_from: str | None = None
    """The provider of the turn before, where this is a hand-over."""


def _tree_rows(runs: list[RunRowView], leaf: str | None) -> list[TreeRow]:
    """The tree of turns as rows: the path to the leaf runs straight down, and other branches are indented.

    `runs` are oldest first. One whose parent is on an earlier page counts as a first turn.
    """
    by_id = {run["id"]: run for run in runs}
    children: dict[str | None, list[RunRowView]] = defaultdict(list)
    jobs: dict[str | None, list[RunRowView]] = defaultdict(list)
    latest = None
    for run in runs:
        if run["trigger"] in (Trigger.REVERT, *LANDING_TRIGGERS):
            jobs[latest].append(run)  # no turn: it is shown after the turn that was then the newest
        else:
            children[run["parentRunId"] if run.get("parentRunId") in by_id else None].append(run)
            latest = run["id"]
    trunk = set()
    while leaf in by_id and leaf not in trunk:
        trunk.add(leaf)
        leaf = by_id[leaf].get("parentRunId")

    def following(parent: RunRowView | None, depth: int) -> list[TreeRow]:
        """In reverse order, for the stack."""
        later = sorted(children[parent["id"] if parent else None], key=lambda run: run["id"] in trunk)
        before = parent.get("provider") if parent else None
        return [
            TreeRow(run, depth + (place > 0), place > 0, taken_from=before if before != run.get("provider") else None)
            for place, run in enumerate(reversed(later))
        ]

    rows, stack = [TreeRow(run, 0) for run in jobs[None]], following(None, 0)
    while stack:
        turn = stack.pop()
        rows += [turn, *(TreeRow(run, turn.depth) for run in jobs[turn.run["id"]])]
        stack += (later := following(turn.run, turn.depth))
        rows[-1] = replace(rows[-1], ends_branch=not later)
    return rows


async def show(request: ConsoleRequest) -> Response:
    found = await request.get(id=request.subject_id, cursor=request.query("cursor"))
    return await request.page(
        "session.html",
        session=found["session"],
        turns=_tree_rows(found["runs"], found["session"].get("activeRunId")),
        earlier=found.get("nextCursor"),
        verdict=next(filter(None, (run.get("verdict") for run in reversed(found["runs"]))), None),
        patch=await request.unless_damaged(
            request.reader.read(Queries.diff_page, CONSOLE, request.subject_id, recent=request.is_refresh)
        ),
    )


async def act(request: ConsoleRequest) -> Response:
    session_id = request.subject_id
    here = f"/sessions/{session_id}"
    match request.form.get("operation"):
        case "apply":
            # A page that showed no diff has none to send, and then nothing may be applied.
            shown = request.form.get("expectedDiff") or NO_DIFF
            done, note = await request.run_job(
                "apply", sessionId=session_id, expectedDiff=shown, **request.posted("force")
            )
            files = done.get("files")
            return request.redirect(here, f"Applied {counted(len(files), 'file')}." if files else None, note)
        case "discard":
            done, note = await request.run_job("discard", sessionId=session_id)
            return request.redirect(here, None if done.get("queued") else "The worktree is discarded.", note)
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
