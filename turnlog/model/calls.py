"""What can be read from tool calls alone: a command's program, the commits that it made, and sums by group."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import TypeVar

from .clock import MINUTE, SECOND
from .filters import CallGroupBy
from .queries import CallGroup, GroupWindow, Key, percentile
from .records import Receipt, ToolCall, ToolKind
from .states import CallStatus
from .text import relative_title

GroupKey = TypeVar("GroupKey", bound=str | None)

SHORTEST_COMMIT = 4
"""The fewest digits of a hash that git takes."""

_TOKEN = re.compile(
    r"""(?P<end>[;&|\n()]|\#.*)|(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\$\([^()]*+\)|\\.|[^\s;&|()'"\\])++""",
)
_ASSIGNMENT = re.compile(r"\w+=")
_OPTION = re.compile(r"-|[\d.]+[smhd]?$")
_PREPARES = frozenset({"cd", "pushd", "export", "set", "unset", "source", ".", "for"})
_WRAPS = frozenset({"sudo", "env", "time", "timeout", "nohup", "nice", "exec", "{", "!", "if", "while", "do"})
_SHELLS = frozenset({"sh", "bash", "zsh"})
_SCRIPT = re.compile(r"""\s+-l?c\s+['"]""")
_NESTED_SHELLS = 8
_PROGRAM_CHARS = 100
_COMMITS = re.compile(r"\bgit\b[^\n;|&]*\s(?:commit|cherry-pick|revert)\b")
_COMMITTED = re.compile(r"^\[(?:detached HEAD|\S+)(?: \(root-commit\))? ([0-9a-f]{4,64})\] ", re.MULTILINE)
_QUOTED = re.compile(r"""(?:'[^']*+'|"(?:[^"\\]|\\.)*+")""")
_COMMIT_THEN_HEAD = re.compile(
    r"(?:^|[;&\n]) *git commit [^;&|\n]*&&\s*git (?:--no-pager )?(?:rev-parse (?:--short )?HEAD"
    r"|log (?:-(?:n ?)?(?P<before>[1-9]\d?) --oneline|--oneline -(?:n ?)?(?P<after>[1-9]\d?)))\s*\Z"
)
_MAY_NOT_COMMIT = re.compile(r"\|\||git commit [^;&|\n]*--(?:dry-run|short|porcelain|long|help)\b")
_HEAD = re.compile(r"([0-9a-f]{7,64})(?: (?:\(HEAD[^)]*\) )?(.*))?")


def program_of(command: str, depth: int = 0) -> str | None:
    """The first that does the work: `pytest` for `cd api && CI=1 timeout 60 .venv/bin/pytest -q | tail`."""
    passed: str | None = None
    skipping = False
    tokens = _TOKEN.finditer(command)
    for token in tokens:
        word = token[0]
        if token.lastgroup:
            skipping = False
        elif not (skipping or _ASSIGNMENT.match(word) or (passed and _OPTION.match(word))):
            name = word.strip("'\"").rpartition("/")[2][:_PROGRAM_CHARS]
            if name in _SHELLS and depth < _NESTED_SHELLS and (script := _SCRIPT.match(command, token.end())):
                return program_of(command[script.end() :].rstrip("'\""), depth + 1) or name
            if name not in _PREPARES and name not in _WRAPS:
                return name or passed
            passed, skipping = passed or name, name in _PREPARES
    return passed


def program_run_by(call: ToolCall) -> str | None:
    return program_of(call.title or "") if call.kind is ToolKind.EXECUTE and not call.damaged else None


def printed_commits(call: ToolCall, result: str | None) -> list[str]:
    """The hashes, as short as git printed them, of the commits that a command made."""
    commits = (
        call.kind is ToolKind.EXECUTE and result and "git" in (call.title or "") and _COMMITS.search(call.title or "")
    )
    if not commits:
        return []
    printed = _COMMITTED.findall(result or "")
    shown = _shown_head(call.title or "", result or "") if call.status is CallStatus.COMPLETED else None
    return [*printed, shown] if shown and not any(is_same_commit(shown, each) for each in printed) else printed


def _shown_head(command: str, result: str) -> str | None:
    """A quiet commit prints nothing. But a command that ends in `git commit -q … && git log -1 --oneline` shows it."""
    unquoted = _QUOTED.sub("_", command)
    if not (ending := _COMMIT_THEN_HEAD.search(unquoted)) or _MAY_NOT_COMMIT.search(unquoted):
        return None
    lines, count = result.rstrip().split("\n"), int(ending["before"] or ending["after"] or 1)
    first = _HEAD.fullmatch(lines[-count]) if len(lines) >= count else None
    # A young branch has fewer commits than were asked for, and then that line is an earlier command's.
    return first[1] if first and (count == 1 or (first[2] and first[2] in command)) else None


def is_same_commit(one: str, other: str) -> bool:
    """Either may be abbreviated."""
    return one.startswith(other) or other.startswith(one)


def made_commit(receipt: Receipt | None, commit: str) -> bool:
    return receipt is not None and any(is_same_commit(each, commit) for each in receipt.commits)


def with_relative_title(call: ToolCall) -> ToolCall:
    return replace(call, title=call.title and relative_title(call.title, call.paths))


def call_place(call: ToolCall) -> Key:
    return call.started_at, call.id


def keys_by(by: CallGroupBy, zone: tzinfo) -> Callable[[ToolCall], Sequence[str | None]]:
    @lru_cache(maxsize=1)
    def day(minute: int) -> str:
        return datetime.fromtimestamp(minute * MINUTE // SECOND, zone).date().isoformat()

    match by:
        case CallGroupBy.PROGRAM:
            return lambda call: [program_run_by(call)]
        case CallGroupBy.PATH:
            return lambda call: list(dict.fromkeys(call.paths)) or (None,)
        case CallGroupBy.DAY:
            return lambda call: [day(call.started_at // MINUTE)]
    return lambda call: [str(getattr(call, by))]


def grouped(calls: Iterable[ToolCall], by: CallGroupBy, zone: tzinfo, window: GroupWindow) -> list[CallGroup]:
    """A call with several paths counts for each, and once for those that redaction has made alike."""
    keys_of = keys_by(by, zone)
    counts, failed = Counter[str | None](), Counter[str | None]()
    durations: dict[str | None, list[int]] = defaultdict(list)
    latest: dict[str | None, Key] = {}
    for call in calls:
        place, took = call_place(call), call.duration_ms
        for key in keys_of(call):
            counts[key] += 1
            failed[key] += call.status is CallStatus.FAILED
            latest[key] = max(latest.get(key, place), place)
            if took is not None:
                durations[key].append(took)
    return [
        call_group(key, counts[key], failed[key], sorted(durations[key]), latest[key][1])
        for key in ranked(counts, failed, by, window, none=None)
    ]


def ranked(
    calls: Mapping[GroupKey, int],
    failed: Mapping[GroupKey, int],
    by: CallGroupBy,
    window: GroupWindow,
    *,
    none: GroupKey,
) -> list[GroupKey]:
    """The window's keys. Days are in order. Others go by failures, then calls, the most first, and `none` last."""

    def place(key: GroupKey) -> tuple[bool, int, int, GroupKey]:
        return key == none, -failed.get(key, 0), -calls[key], key

    first = heapq.nlargest if window.reverse else heapq.nsmallest
    return first(window.start + window.limit, calls, key=str if by is CallGroupBy.DAY else place)[window.start :]


def call_group(key: str | None, calls: int, failed: int, ordered_ms: Sequence[int], latest_id: str) -> CallGroup:
    return CallGroup(
        key=key,
        calls=calls,
        failed=failed,
        total_ms=sum(ordered_ms) if ordered_ms else None,
        p50_ms=percentile(ordered_ms, 50),
        p95_ms=percentile(ordered_ms, 95),
        latest_call_id=latest_id,
    )
