"""The tools' rows as tables. A terminal gets short ids and times; a pipe gets them whole."""

import json
import re
import sys
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, TypeVar

from turnlog.model.text import amount, duration, money, relative_title, share_of

from ..ids import short
from .terminal import Column, listed, note, print_table, say

if TYPE_CHECKING:
    from turnlog.capabilities.history.query.blame.answers import BlamedLine
    from turnlog.capabilities.history.query.replies.shapes import (
        CallGroupView,
        CallView,
        Description,
        GroupView,
        InteractionView,
        MachineView,
        RunRowView,
        SessionView,
        UsageView,
    )

_RETURN = "\r"
_LEAD_CHARS = 6
_ARGUMENT_CHARS = 200

Number = TypeVar("Number", int, float)


def _id(whole: str | None) -> str | None:
    return short(whole) if whole and sys.stdout.isatty() else whole


def _when(time: str, zone: tzinfo) -> str:
    """At a terminal, the time alone for today, and the date alone for another year."""
    if not sys.stdout.isatty():
        return time
    then, now = datetime.fromisoformat(time).astimezone(zone), datetime.now(zone)
    if then.date() == now.date():
        return then.strftime("%H:%M:%S")
    return then.strftime("%b %d %H:%M" if then.year == now.year else "%Y-%m-%d")


def _amount(count: int | None) -> str | None:
    return amount(count) if count is None or sys.stdout.isatty() else str(count)


def _match(row: "RunRowView | CallView", words: Sequence[str]) -> str | None:
    """A terminal cuts a snippet's end, so there it starts just before what was found."""
    snippet = row.get("snippet")
    if not (snippet and words and sys.stdout.isatty()):
        return snippet
    found = re.search("|".join(map(re.escape, " ".join(words).split())), snippet, re.IGNORECASE)
    return f"…{snippet[found.start() :]}" if found and found.start() > _LEAD_CHARS else snippet


def _subject(call: "CallView") -> str | None:
    """Its title, or for a plugin's call, which has none, its paths or arguments."""
    arguments = call.get("arguments") or ""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    paths = call.get("paths") or ()
    return relative_title(call.get("title") or "", paths) or listed(*paths) or text[:_ARGUMENT_CHARS]


def print_runs(
    runs: Sequence["RunRowView"], zone: tzinfo, *, of_session: bool = False, words: Sequence[str] = ()
) -> None:
    searched = any("snippet" in run for run in runs)
    columns = (
        Column("RUN", "id"),
        Column("CREATED", drop_order=1),
        Column("STATUS", "status"),
        Column("VERDICT", "status"),
        Column("WARNINGS", "number", drop_order=2),
        Column("AGENT", drop_order=2),
        Column("SERVER", drop_order=2),
        Column("MODEL", drop_order=9),
        Column("WORKSPACE", drop_order=5),
        Column("CLIENT", drop_order=10),
        Column("AFTER", "id", drop_order=4) if of_session else Column("SESSION", "id", drop_order=8),
        Column("TOOK", "number", drop_order=3),
        Column("CALLS", "number", drop_order=7),
        Column("COST", "number", drop_order=6),
        Column("ESTIMATED", "number", drop_order=6),
        Column("TITLE", "prose", drop_order=4 if searched else 0),
        Column("MATCH", "prose"),
        Column("WENT ON AS", "id", drop_order=2),
    )
    rows = [
        (
            _id(run["id"]),
            _when(run["createdAt"], zone),
            run["status"],
            run.get("verdict"),
            str(run.get("warningCount") or ""),
            run.get("provider"),
            run.get("server"),
            run.get("model"),
            None if of_session else run.get("workspace"),
            run.get("client"),
            _id(run.get("parentRunId") if of_session else run.get("sessionId")),
            duration(run.get("durationMs")),
            str(run["toolCallCount"]),
            money((run.get("usage") or {}).get("costUsd")),
            money((run.get("usage") or {}).get("estimatedCostUsd")),
            run.get("title") or run.get("name"),
            _match(run, words),
            None if of_session else _id(run.get("nextRunId")),
        )
        for run in runs
    ]
    print_table(columns, rows)


def print_calls(calls: Sequence["CallView"], zone: tzinfo, *, of_run: bool = False, words: Sequence[str] = ()) -> None:
    searched = any("snippet" in call for call in calls)
    columns = (
        Column("CALL", "id"),
        Column("STARTED", drop_order=3),
        Column("STATUS", "status"),
        Column("EXIT", "number", drop_order=2),
        Column("TOOL", drop_order=1),
        Column("AGENT", drop_order=7),
        Column("RUN", "id", drop_order=6),
        Column("TOOK", "number", drop_order=5),
        Column("TITLE", "prose", drop_order=4 if searched else 0),
        Column("MATCH", "prose"),
    )
    rows = [
        (
            _id(call["id"]),
            _when(call["startedAt"], zone),
            call["status"],
            str(call["exitCode"]) if "exitCode" in call else None,
            call["name"],
            None if of_run else call.get("provider"),
            None if of_run else _id(call["runId"]),
            duration(call.get("durationMs")),
            _subject(call),
            _match(call, words),
        )
        for call in calls
    ]
    print_table(columns, rows)


def print_call_groups(groups: Sequence["CallGroupView"], by: str) -> None:
    columns = (
        Column(by.upper(), "prose"),
        Column("CALLS", "number"),
        Column("FAILED", "number"),
        Column("RATE", "number", drop_order=2),
        Column("TOOK", "number", drop_order=1),
        Column("P50", "number", drop_order=3),
        Column("P95", "number", drop_order=4),
        Column("LATEST", "id"),
    )
    rows = [
        (
            group.get("key", "(none)"),
            _amount(group["calls"]),
            _amount(group["failed"]),
            share_of(group["failed"], group["calls"]),
            duration((took := group.get("durationMs") or {}).get("total")),
            duration(took.get("p50")),
            duration(took.get("p95")),
            _id(group["latestCallId"]),
        )
        for group in groups
    ]
    print_table(columns, rows)


def print_blame(lines: Sequence["BlamedLine"], runs: Sequence["RunRowView"], zone: tzinfo) -> None:
    """A line's text keeps its spacing and is never cut. A terminal also gets the runs, below."""
    if not sys.stdout.isatty():
        say("RUN\tLINE\tTEXT")
        for line in lines:
            say(f"{line.run.id if line.run else ''}\t{line.number}\t{line.text.removesuffix(_RETURN)}")
        return
    id_width, digits = max((len(short(run["id"])) for run in runs), default=0), len(str(len(lines)))
    for line in lines:
        name = short(line.run.id) if line.run else ""
        say(f"{name:{id_width}}  {line.number:{digits}}  {line.text.removesuffix(_RETURN).expandtabs(4)}".rstrip())
    if runs:
        say()
        print_runs(runs, zone)


def print_sessions(sessions: Sequence["SessionView"], zone: tzinfo) -> None:
    columns = (
        Column("SESSION", "id"),
        Column("UPDATED", drop_order=1),
        Column("LAST RUN", "status"),
        Column("VERDICT", "status"),
        Column("WARNINGS", "number", drop_order=2),
        Column("AGENT", drop_order=2),
        Column("WORKSPACE", drop_order=3),
        Column("OUTCOME"),
        Column("BRANCH", drop_order=4),
        Column("TITLE", "prose"),
    )
    rows = [
        (
            _id(session["id"]),
            _when(session["updatedAt"], zone),
            session.get("lastRunStatus") or session["status"],
            session.get("verdict"),
            str(session.get("warningCount") or ""),
            session.get("profile") or session["provider"],
            session.get("workspace"),
            f"{session['outcome']}, newer work" if session.get("newerWork") else session.get("outcome"),
            (tree := session.get("worktree")) and tree["branch"],
            session.get("title"),
        )
        for session in sessions
    ]
    print_table(columns, rows)


def print_interactions(interactions: Sequence["InteractionView"]) -> None:
    columns = (Column("REQUEST", "id"), Column("STATUS", "status"), Column("BY", drop_order=1), Column("FOR", "prose"))
    rows = [
        (_id(each["id"]), each["status"], each.get("decidedBy"), each.get("command") or each["title"])
        for each in interactions
    ]
    print_table(columns, rows)


def print_machines(machines: Sequence["MachineView"], zone: tzinfo) -> None:
    offers = Column("WORKSPACES", "prose"), Column("PROVIDERS", "prose")
    rows = [
        (
            machine["name"],
            "online" if machine["online"] else "offline",
            _when(machine["lastSeenAt"], zone),
            listed(*machine["workspaces"]) or "none",
            listed(*machine["providers"]) or "none",
        )
        for machine in machines
    ]
    print_table((Column("MACHINE", "id"), Column("STATUS", "status"), Column("LAST SEEN"), *offers), rows)


def print_groups(groups: Sequence["GroupView"], by: str) -> None:
    columns = (
        Column(by.upper()),
        Column("RUNS", "number"),
        Column("INPUT", "number"),
        Column("CACHED", "number", drop_order=3),
        Column("OUTPUT", "number"),
        Column("COST", "number"),
        Column("NO COST", "number", drop_order=1),
        Column("ESTIMATED", "number"),
        Column("P50", "number", drop_order=2),
        Column("P95", "number", drop_order=4),
        Column("FAILED", "number", drop_order=5),
        Column("RATE", "number", drop_order=2),
    )
    print_table(columns, [_group_row(group) for group in (*groups, *([_total(groups)] if len(groups) > 1 else []))])


def _group_row(group: "GroupView") -> Sequence[str | None]:
    usage, took = group.get("usage") or {}, group.get("durationMs") or {}
    return (
        group.get("key", "(none)"),
        *map(_amount, (group["runs"], usage.get("inputTokens"), usage.get("cachedTokens"), usage.get("outputTokens"))),
        money(usage.get("costUsd")),
        _amount(group["runsWithoutCost"] or None),
        money(usage.get("estimatedCostUsd")),
        duration(took.get("p50")),
        duration(took.get("p95")),
        _amount(group.get("failed")),
        share_of(group.get("failed"), group["runs"]),
    )


def _total(groups: Sequence["GroupView"]) -> "GroupView":
    usages = [group.get("usage") or {} for group in groups]
    usage: UsageView = {
        "inputTokens": _sum([each.get("inputTokens") for each in usages]),
        "cachedTokens": _sum([each.get("cachedTokens") for each in usages]),
        "outputTokens": _sum([each.get("outputTokens") for each in usages]),
        "costUsd": _sum([each.get("costUsd") for each in usages]),
        "estimatedCostUsd": _sum([each.get("estimatedCostUsd") for each in usages]),
    }
    runs, without_cost = sum(each["runs"] for each in groups), sum(each["runsWithoutCost"] for each in groups)
    failed = _sum([each.get("failed") for each in groups])
    return {"key": "total", "runs": runs, "failed": failed, "usage": usage, "runsWithoutCost": without_cost}


def _sum(figures: Sequence[Number | None]) -> Number | None:
    """A figure that no group reports stays absent."""
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def print_overview(overview: "Description") -> None:
    providers = [
        (
            each["name"],
            each.get("machine"),
            "unavailable" if not each["available"] else "limited" if "limitedUntil" in each else "ready",
            each.get("version"),
            listed(*each["access"], by=","),
            listed(*each["supports"]),
        )
        for each in overview["providers"]
    ]
    machine = Column("MACHINE")
    facts = (
        Column("STATUS", "status"),
        Column("VERSION", drop_order=1),
        Column("ACCESS", drop_order=2),
        Column("SUPPORTS", "prose"),
    )
    print_table((Column("PROVIDER", "id"), machine, *facts), providers)
    for each in overview["providers"]:
        used = (f"{quota['usedPercent']:g}% of {quota['window']} used" for quota in each.get("quotas") or ())
        if limit := listed(each.get("limitedUntil") and f"limited until {each['limitedUntil']}", *used):
            say(f"{listed(each['name'], each.get('machine'), by=' on ')}: {limit}.", "dim")
    if profiles := overview["profiles"]:
        say()
        columns = (Column("PROVIDER"), Column("MODEL", drop_order=1), Column("ACCESS"), Column("DESCRIPTION", "prose"))
        rows = [
            [p["name"], p.get("machine"), p["provider"], p.get("model"), p.get("access"), p.get("description")]
            for p in profiles
        ]
        print_table((Column("PROFILE", "id"), machine, *columns), rows)
    if workspaces := overview["workspaces"]:
        say()
        rows = [
            [
                *(each["name"], each.get("machine"), each["maxAccess"], each["path"]),
                " ".join(filter(None, (each.get("branch"), "(dirty)" if each.get("dirty") else None))),
                *(listed(*(each.get("checks") or ())), listed(*(each.get("allow") or ()))),
            ]
            for each in workspaces
        ]
        about = Column("MAX ACCESS"), Column("PATH", "prose"), Column("BRANCH", "prose", drop_order=1)
        rules = Column("CHECKS", "prose", drop_order=2), Column("ALLOW", "prose", drop_order=3)
        print_table((Column("WORKSPACE", "id"), machine, *about, *rules), rows)
    if missing := [problem for each in overview["providers"] if (problem := each.get("problem"))]:
        note("\n".join(["", *missing]))
    for problem in (*(overview.get("profileErrors") or ()), *(overview.get("profileWarnings") or ())):
        say(problem, "alert", err=True)
