"""One run, session, tool call or request, laid out for a person."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING

from turnlog.model.text import counted, duration, money, repeats, tokens, without_colour

from ..common import harmless
from ..ids import short
from . import tables
from .terminal import Tone, indented, listed, note, one_line, print_fields, say, tone_of

if TYPE_CHECKING:
    from turnlog.capabilities.history.query.replies.shapes import (
        CallView,
        CheckView,
        FileView,
        GetReply,
        InteractionView,
        RunView,
        UsageView,
    )

Line = tuple[str, Tone]

_SHOWN_FILES = 40
_SHOWN_LINES = 20


def plain(text: str) -> str:
    """A program's output without its colours and carriage returns, which would only be noise once escaped."""
    return without_colour(text).replace("\r\n", "\n")


def file_lines(files: Sequence["FileView"], count: int | None = None, most: int | None = None) -> Iterator[Line]:
    for file in files[:most]:
        lines = {"+": file.get("added"), "-": file.get("removed")}
        counts = " ".join(f"{sign}{number}" for sign, number in lines.items() if number)
        path = one_line(listed(file.get("oldPath"), file["path"], by=" -> "))
        remarks = listed(counts, "(not by the agent)" if file.get("notByAgent") else None, by="  ")
        yield f"  {file['change']:<9}{path}  {remarks}".rstrip(), "plain"
    if more := (count or len(files)) - len(files[:most]):
        yield f"  and {counted(more, 'more file')}", "dim"


def _check_lines(check: "CheckView", shown: str) -> Iterator[Line]:
    code = f", exit code {check['exitCode']}" if check.get("exitCode") else ""
    yield f"Check {one_line(check['name'])}: {check['status']}{code}", tone_of(check["status"])
    if (output := plain(check.get("output") or "")) and harmless(output) not in shown:
        yield "\n".join(indented(output).split("\n")[-_SHOWN_LINES:]), "plain"
        yield f"  All of it: turnlog show {short(check['toolCallId'])} --part result", "dim"


def outcome_lines(run: "RunView", shown: str = "") -> Iterator[Line]:
    """What a reader must not miss: the changed files, the checks, the warnings and the error.

    A check's output is left out if it is in what has just been `shown`.
    """
    receipt = run.get("receipt") or {}
    yield from file_lines(receipt.get("files") or (), receipt.get("fileCount"), _SHOWN_FILES)
    if commits := receipt.get("commits"):
        yield f"Commits: {', '.join(each[:12] for each in commits)}", "plain"
    for check in receipt.get("checks") or ():
        yield from _check_lines(check, shown)
    for warning in receipt.get("warnings", []):
        yield f"Warning: {one_line(warning)}", "alert"
    if error := run.get("error"):
        again = f" The limit ends at {error['retryAt']}." if "retryAt" in error and "nextRunId" not in run else ""
        yield f"Error ({error['code']}): {plain(error['message'])}{again}", "bad"


def status_line(run: "RunView") -> Line:
    """A run that completed is shown as good only if its checks agree."""
    verdict = run.get("verdict")
    return listed(run["status"], verdict and f"verdict {verdict}"), tone_of(verdict or run["status"])


def request_lines(request: "InteractionView") -> Iterator[Line]:
    """All of what is asked, since it is about to be approved."""
    asks = "The agent asks" if request["kind"] == "question" else "The agent asks for permission"
    yield f"{asks} ({short(request['id'])}):", "alert"
    command = request.get("command")
    if not repeats(request["title"], command):
        yield indented(request["title"]), "bold"
    if command:
        yield "  $ " + indented(command, "    ")[4:], "bold"
    for path in request.get("paths") or ():
        yield indented(path, "    "), "plain"
    if detail := request.get("detail"):
        yield indented(detail), "plain"
    for line in indented(diff).split("\n") if (diff := request.get("diff")) else ():
        yield line, "good" if line.startswith("  +") else "bad" if line.startswith("  -") else "plain"
    for number, option in enumerate(request.get("options") or (), 1):
        yield f"  {number}. {one_line(option)}", "plain"
    if request.get("truncated"):
        yield f"  Cut short. See `turnlog show {short(request['id'])} --part prompt`, and `--part diff`.", "alert"


def how_to_answer(request: "InteractionView") -> str:
    answer = "allow --message ANSWER" if request["kind"] == "question" else "allow|deny"
    return f"To answer: turnlog agents respond {short(request['id'])} {answer}"


def _heading(title: str) -> None:
    say()
    say(title, "bold")


def _text(subject: "RunView | CallView", part: str, text: str | None, most: int | None = None) -> None:
    if text:
        _heading(part.capitalize())
        lines = indented(plain(text)).split("\n")
        say("\n".join(lines[:most]))
        if lines[:most] != lines or subject.get("truncated"):
            say(f"  All of it: turnlog show {short(subject['id'])} --part {part}", "dim")


def print_detail(reply: "GetReply", zone: tzinfo) -> None:
    """Whatever `get` gave for one id."""
    if "run" in reply:
        _print_run(reply, zone)
    elif "session" in reply:
        _print_session(reply, zone)
    elif "toolCall" in reply:
        _print_call(reply["toolCall"], zone)
    else:
        _print_request(reply["interaction"], zone)


def _print_run(reply: "GetReply", zone: tzinfo) -> None:
    run = reply["run"]
    usage, receipt = run.get("usage") or {}, run.get("receipt") or {}
    meta = {name: value for name, value in (run.get("triggerMeta") or {}).items() if name != "operationId"}
    status, tone = status_line(run)
    say(f"{run['id']}  {status}", tone)
    print_fields(
        {
            "Title": None if "prompt" in run else run.get("title"),
            "Server": run.get("server"),
            "Name": run.get("name"),
            "Doing": run.get("activity"),
            "Waiting for": run.get("waitingFor"),
            "Not before": _moment(run.get("notBefore"), zone),
            "Continued as": run.get("nextRunId"),
            "Agent": listed(run.get("provider"), run.get("model"), run.get("access") and f"{run['access']} access"),
            "Workspace": run.get("workspace"),
            "Machine": listed(run.get("machine"), "offline" if "machineLastHeardAt" in run else None),
            "Session": listed(run.get("sessionId"), run.get("context") and f"{run['context']} context"),
            "After": run.get("parentRunId"),
            "Asked by": listed(run.get("client"), run.get("callerRunId")),
            "Reverted by": run.get("revertedBy"),
            "Trigger": listed(run["trigger"], json.dumps(meta, ensure_ascii=False) if meta else None, by=" "),
            "Created": _moment(run["createdAt"], zone),
            "Took": duration(run.get("durationMs")),
            "Last active": None if "finishedAt" in run else _moment(run.get("lastActivityAt"), zone),
            **_usage_fields(usage),
            "Console": run.get("url"),
        }.items()
    )
    _text(run, "prompt", run.get("prompt"), _SHOWN_LINES)
    if calls := reply.get("toolCalls"):
        say()
        tables.print_calls(calls, zone, of_run=True)
        if earlier := run["toolCallCount"] - sum("check" not in call for call in calls):
            say(f"{earlier:,} more: turnlog calls --run {short(run['id'])}", "dim")
    if answered := [each for each in reply.get("interactions", ()) if each["status"] != "pending"]:
        say()
        tables.print_interactions(answered)
    _text(run, "result", run.get("result"))
    if "files" in receipt:
        _heading("Changed files" if receipt["files"] else "No files changed")
    elif "error" in run or "verdict" in run or "commits" in receipt or receipt.get("warnings"):
        say()
    for line in outcome_lines(run):
        say(*line)
    for request in run.get("pending") or ():
        say()
        for line in request_lines(request):
            say(*line)
        if run["trigger"] == "subagent":
            say(how_to_answer(request), "dim")


def _moment(time: str | None, zone: tzinfo) -> str | None:
    return time and datetime.fromisoformat(time).astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z")


def _usage_fields(usage: "UsageView") -> dict[str, str | None]:
    return {
        "Tokens": tokens(usage.get("inputTokens"), usage.get("cachedTokens"), usage.get("outputTokens")),
        "Cost": money(usage.get("costUsd")),
        "Estimated cost": money(usage.get("estimatedCostUsd")),
    }


def _print_session(reply: "GetReply", zone: tzinfo) -> None:
    session = reply["session"]
    tree = session.get("worktree")
    say(f"{session['id']}  {session['status']}", "bold")
    print_fields(
        {
            "Title": session.get("title"),
            "Agent": listed(session["provider"], session.get("profile") and f"profile {session['profile']}"),
            "Workspace": session.get("workspace"),
            "Worktree": tree and tree["path"],
            "Branch": tree and f"{tree['branch']}, from {tree['baseCommit'][:12]}",
            "Outcome": (at := session.get("outcomeAt"))
            and listed(
                f"{session['outcome']} by {session['outcomeBy']} at {_moment(at, zone)}",
                "with newer work since" if session.get("newerWork") else None,
            ),
            "Created": _moment(session["createdAt"], zone),
            "Updated": _moment(session["updatedAt"], zone),
            **_usage_fields(session.get("usage") or {}),
            "Revision": str(session["revision"]),
            "Next turn follows": session.get("activeRunId"),
            "In its own CLI": session.get("resumeCommand"),
        }.items()
    )
    say()
    tables.print_runs(reply["runs"], zone, of_session=True)
    if "nextCursor" in reply:
        note(f"For earlier runs: turnlog runs --session {short(session['id'])}")


def _print_call(call: "CallView", zone: tzinfo) -> None:
    say(f"{call['id']}  {call['status']}", tone_of(call["status"]))
    print_fields(
        {
            "Title": call.get("title"),
            "Tool": listed(call["name"], call["kind"], call.get("provider")),
            "Run": call["runId"],
            "Paths": listed(*(call.get("paths") or ())),
            "Started": _moment(call["startedAt"], zone),
            "Took": duration(call.get("durationMs")),
            "Exit code": str(call["exitCode"]) if "exitCode" in call else None,
        }.items()
    )
    arguments = call.get("arguments")
    if not isinstance(arguments, str | None):
        arguments = json.dumps(arguments, indent=2, ensure_ascii=False)
    _text(call, "arguments", arguments)
    _text(call, "result", call.get("result"))


def _print_request(request: "InteractionView", zone: tzinfo) -> None:
    say(f"{request['id']}  {request['status']}", tone_of(request["status"]))
    print_fields(
        {
            "Run": request["runId"],
            "Tool call": request.get("toolCallId"),
            "Asked": _moment(request["createdAt"], zone),
            "Decided": _moment(request.get("decidedAt"), zone),
            "Decision": listed(request.get("decision"), request.get("decidedBy"), by=", by "),
            "Pattern": request.get("pattern"),
            "Message": request.get("message"),
        }.items()
    )
    say()
    for line in request_lines(request):
        say(*line)
