"""The commits that a command made, by what git printed."""

import re

from ..records import Receipt, ToolCall, ToolKind
from ..states import CallStatus
from .shell import commands_in, script_of

SHORTEST_COMMIT = 4
"""The fewest digits of a hash that git takes."""

_COMMITS = re.compile(r"\bgit\b[^\n;|&]*\s(?:commit|cherry-pick|revert)\b")
_COMMITTED = re.compile(r"^\[(?:detached HEAD|\S+)(?: \(root-commit\))? ([0-9a-f]{4,64})\] ", re.MULTILINE)
_NOT_PLAIN = re.compile(r"(?s)\A(?![\w=./-]+\Z).*")
_COMMIT_THEN_HEAD = re.compile(
    r"(?:^|[;&\n]) *git (?:-c \S+ )*commit [^;&|\n]*&&\s*git (?:--no-pager )?(?:rev-parse (?:--short )?HEAD"
    r"|log (?:-(?:n ?)?(?P<before>[1-9]\d?) --oneline|--oneline -(?:n ?)?(?P<after>[1-9]\d?)))\s*\Z"
)
_MAY_NOT_COMMIT = re.compile(r"\|\|| commit [^;&|\n]*--(?:dry-run|short|porcelain|long|help)\b")
_HEAD = re.compile(r"([0-9a-f]{7,64})(?: (?:\(HEAD[^)]*\) )?(.*))?")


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
    unquoted = _outline(command)
    if not (ending := _COMMIT_THEN_HEAD.search(unquoted)) or _MAY_NOT_COMMIT.search(unquoted):
        return None
    lines, count = result.rstrip().split("\n"), int(ending["before"] or ending["after"] or 1)
    first = _HEAD.fullmatch(lines[-count]) if len(lines) >= count else None
    # A young branch has fewer commits than were asked for, and then that line is an earlier command's.
    return first[1] if first and (count == 1 or (first[2] and first[2] in command)) else None


def _outline(line: str) -> str:
    """The line, or a lone shell's script, with `_` for each word that is not plain and `>` for any redirects."""
    commands = list(commands_in(line))
    if len(commands) == 1 and (script := script_of(commands[0].words)):
        commands = list(commands_in(script))
    return " ".join(
        word
        for each in commands
        for word in (*(_NOT_PLAIN.sub("_", word) for word in each.words), ">" if each.files else "", each.operator)
        if word
    )


def is_same_commit(one: str, other: str) -> bool:
    """Either may be abbreviated."""
    return one.startswith(other) or other.startswith(one)


def made_commit(receipt: Receipt | None, commit: str) -> bool:
    return receipt is not None and any(is_same_commit(each, commit) for each in receipt.commits)
