"""What an import did."""

from collections import Counter
from dataclasses import dataclass, field

from turnlog.model.records import Json

from .placement import Placement

_LISTED = 1000


@dataclass(slots=True)
class Problem:
    file: str
    line: int | None
    """The first line with this problem, or `None` where the whole file was skipped."""
    reason: str
    count: int = 1


@dataclass(slots=True)
class Summary:
    dry_run: bool = False
    logs_read: int = 0
    logs_unchanged: int = 0
    logs_skipped: int = 0
    lines_skipped: int = 0
    tool_calls: int = 0
    withdrawn: int = 0
    """Runs that proved to be a part of another turn, or of none."""
    turns: Counter[Placement] = field(default_factory=Counter)
    added_by_provider: Counter[str] = field(default_factory=Counter)
    sessions: set[str] = field(default_factory=set)
    """The sessions that runs were added to."""
    problems: dict[tuple[str, str], Problem] = field(default_factory=dict)
    """At most `_LISTED`, though the counts above include all."""

    def skip(self, file: str, line: int | None, reason: str, count: int = 1) -> None:
        if line is None:
            self.logs_skipped += 1
        else:
            self.lines_skipped += count
        if problem := self.problems.get((file, reason)):
            problem.count += count
        elif len(self.problems) < _LISTED:
            self.problems[file, reason] = Problem(file, line, reason, count)

    def as_json(self) -> Json:
        return {
            "dryRun": self.dry_run,
            "runs": {placement.value: self.turns[placement] for placement in Placement},
            "withdrawn": self.withdrawn,
            "providers": dict(sorted(self.added_by_provider.items())),
            "sessions": len(self.sessions),
            "toolCalls": self.tool_calls,
            "files": {"read": self.logs_read, "unchanged": self.logs_unchanged, "skipped": self.logs_skipped},
            "skippedLines": self.lines_skipped,
            "skipped": [
                {"file": problem.file, "reason": problem.reason}
                | ({} if problem.line is None else {"line": problem.line, "count": problem.count})
                for problem in self.problems.values()
            ],
        }
