"""The tools' rows as tables. A terminal gets short ids and times; a pipe gets them whole."""

import json
import re
import sys
from collections.abc import Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING

from ..ids import short
from .formats import amount, brief_moment, dollars, duration, listed
from .terminal import Column, note, print_table, say

if TYPE_CHECKING:
    from turnlog.model.records import Json

_LEAD_CHARS = 6
_ARGUMENT_CHARS = 200


def _id(whole: str | None) -> str | None:
    return short(whole) if whole and sys.stdout.isatty() else whole


def _when(time: str, zone: tzinfo) -> str:
    return brief_moment(time, zone) if sys.stdout.isatty() else time


def _amount(count: int | None) -> str | None:
    return amount(count) if count is None or sys.stdout.isatty() else str(count)


def _match(row: "Json", words: Sequence[str]) -> str | None:
    """A terminal cuts a snippet's end, so there it starts just before what was found."""
    snippet: str | None = row.get("snippet")
    if not (snippet and words and sys.stdout.isatty()):
        return snippet
    found = re.search("|".join(map(re.escape, " ".join(words).split())), snippet, re.IGNORECASE)
    return f"…{snippet[found.start() :]}" if found and found.start() > _LEAD_CHARS else snippet


def _subject(call: "Json") -> str | None:
    """A plugin's calls have no title."""
    arguments = call.get("arguments") or ""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call.get("title") or listed(*call.get("paths", ())) or text[:_ARGUMENT_CHARS]


def print_runs(runs: Sequence["Json"], zone: tzinfo, *, of_session: bool = False, words: Sequence[str] = ()) -> None:
    searched = any("snippet" in run for run in runs)
    columns = (
        Column("RUN", "id"),
        Column("CREATED", spare=1),
        Column("STATUS", "status"),
        Column("AGENT", spare=2),
        Column("MODEL", spare=9),
        Column("WORKSPACE", spare=5),
        Column("CLIENT", spare=10),
        Column("AFTER", "id", spare=4) if of_session else Column("SESSION", "id", spare=8),
        Column("TOOK", "number", spare=3),
        Column("CALLS", "number", spare=7),
        Column("COST", "number", spare=6),
        Column("TITLE", "prose", spare=4 if searched else 0),
        Column("MATCH", "prose"),
    )
    rows = [
        (
            _id(run["id"]),
            _when(run["createdAt"], zone),
            run["status"],
            run.get("provider"),
            run.get("model"),
            None if of_session else run.get("workspace"),
            run.get("client"),
            _id(run.get("parentRunId" if of_session else "sessionId")),
            duration(run.get("durationMs")),
            str(run["toolCallCount"]),
            dollars(run.get("usage", {}).get("costUsd")),
            run.get("title") or run.get("name"),
            _match(run, words),
        )
        for run in runs
    ]
    print_table(columns, rows)


def print_calls(calls: Sequence["Json"], zone: tzinfo, *, of_run: bool = False, words: Sequence[str] = ()) -> None:
    searched = any("snippet" in call for call in calls)
    columns = (
        Column("CALL", "id"),
        Column("STARTED", spare=3),
        Column("STATUS", "status"),
        Column("EXIT", "number", spare=2),
        Column("TOOL", spare=1),
        Column("AGENT", spare=7),
        Column("RUN", "id", spare=6),
        Column("TOOK", "number", spare=5),
        Column("TITLE", "prose", spare=4 if searched else 0),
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


def print_sessions(sessions: Sequence["Json"], zone: tzinfo) -> None:
    columns = (
        Column("SESSION", "id"),
        Column("UPDATED", spare=1),
        Column("LAST RUN", "status"),
        Column("AGENT", spare=2),
        Column("WORKSPACE", spare=3),
        Column("BRANCH", spare=4),
        Column("TITLE", "prose"),
    )
    rows = [
        (
            _id(session["id"]),
            _when(session["updatedAt"], zone),
            session.get("lastRunStatus") or session["status"],
            session.get("profile") or session["provider"],
            session.get("workspace"),
            session.get("worktree", {}).get("branch"),
            session.get("title"),
        )
        for session in sessions
    ]
    print_table(columns, rows)


def print_interactions(interactions: Sequence["Json"]) -> None:
    columns = (Column("REQUEST", "id"), Column("STATUS", "status"), Column("BY", spare=1), Column("FOR", "prose"))
    rows = [
        (_id(each["id"]), each["status"], each.get("decidedBy"), each.get("command") or each["title"])
        for each in interactions
    ]
    print_table(columns, rows)


def print_machines(machines: Sequence["Json"], zone: tzinfo) -> None:
    offers = Column("WORKSPACES", "prose"), Column("PROVIDERS", "prose")
    rows = [
        (
            machine["name"],
            "online" if machine["online"] else "offline",
            _when(machine["lastSeenAt"], zone),
            *(listed(*machine[kind]) or "none" for kind in ("workspaces", "providers")),
        )
        for machine in machines
    ]
    print_table((Column("MACHINE", "id"), Column("STATUS", "status"), Column("LAST SEEN"), *offers), rows)


def print_groups(groups: Sequence["Json"], by: str) -> None:
    columns = (
        Column(by.upper()),
        Column("RUNS", "number"),
        Column("INPUT", "number"),
        Column("CACHED", "number", spare=3),
        Column("OUTPUT", "number"),
        Column("COST", "number"),
        Column("NO COST", "number", spare=1),
        Column("P50", "number", spare=2),
        Column("P95", "number", spare=4),
    )
    rows = [
        (
            group.get("key", "(none)"),
            _amount(group["runs"]),
            *(_amount(group.get("usage", {}).get(name)) for name in ("inputTokens", "cachedTokens", "outputTokens")),
            dollars(group.get("usage", {}).get("costUsd")),
            _amount(group["runsWithoutCost"] or None),
            *(duration(group.get("durationMs", {}).get(name)) for name in ("p50", "p95")),
        )
        for group in (*groups, *([_total(groups)] if len(groups) > 1 else []))
    ]
    print_table(columns, rows)


def _total(groups: Sequence["Json"]) -> "Json":
    usage: dict[str, float] = {}
    for name, figure in (item for group in groups for item in group.get("usage", {}).items()):
        usage[name] = usage.get(name, 0) + figure
    counts = {name: sum(group[name] for group in groups) for name in ("runs", "runsWithoutCost")}
    return {"key": "total", "usage": usage, **counts}


def print_overview(overview: "Json") -> None:
    providers = [
        (
            each["name"],
            each.get("machine"),
            "ready" if each["available"] else "unavailable",
            each.get("version"),
            listed(*each["access"], by=","),
            listed(*each["supports"]),
        )
        for each in overview["providers"]
    ]
    machine = Column("MACHINE")
    facts = (
        Column("STATUS", "status"),
        Column("VERSION", spare=1),
        Column("ACCESS", spare=2),
        Column("SUPPORTS", "prose"),
    )
    print_table((Column("PROVIDER", "id"), machine, *facts), providers)
    if profiles := overview["profiles"]:
        say()
        names = ("name", "machine", "provider", "model", "access", "description")
        columns = (Column("PROVIDER"), Column("MODEL", spare=1), Column("ACCESS"), Column("DESCRIPTION", "prose"))
        print_table((Column("PROFILE", "id"), machine, *columns), [[*map(each.get, names)] for each in profiles])
    if workspaces := overview["workspaces"]:
        say()
        rows = [[*map(each.get, ("name", "machine", "maxAccess", "path"))] for each in workspaces]
        print_table((Column("WORKSPACE", "id"), machine, Column("MAX ACCESS"), Column("PATH", "prose")), rows)
    if missing := [each["problem"] for each in overview["providers"] if "problem" in each]:
        note("\n".join(["", *missing]))
    for problem in (*overview.get("profileErrors", ()), *overview.get("profileWarnings", ())):
        say(problem, "alert", err=True)
