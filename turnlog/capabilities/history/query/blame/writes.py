"""Which lines are new in a file that a call wrote whole, since a write shows nothing of what it replaced. No I/O."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from turnlog.model.dialects.fields import object_in
from turnlog.model.queries import CallRow
from turnlog.model.records import ToolKind

from .lines import is_distinctive, plain

_CREATED = ("File created successfully", "Created file", "Successfully created")
_PART_READ = {"offset", "limit", "view_range", "start_line", "end_line"}
_CUT_READ = re.compile(r"truncated|Showing lines|offset=|more lines", re.IGNORECASE)
_EDGE_CHARS = 400
_IN_PI_SYSTEM_PROMPT = {"agents.md", "agents.override.md", "claude.md", "system.md", "append_system.md"}


@dataclass(frozen=True, slots=True)
class BeforeCall:
    """What an agent had seen before one of its calls. Each is read only when it is needed."""

    looks: Callable[[CallRow], Sequence[CallRow]]
    """The run's completed reads and commands."""
    unseen: Callable[[CallRow, set[str]], set[str]]
    """Those of some lines that the conversation is known not to have held."""


def new_in_write(row: CallRow, lines: Sequence[str], before: BeforeCall, *, created: bool = False) -> set[str]:
    """Those that the agent had not seen, where it is known what it saw of the file.

    So the file must be new, or the run must have read all of it. Pi never says that a file is new, but its log has
    all that the agent was given. Where history has kept all of that, the whole conversation is asked.
    """
    marks = set(filter(is_distinctive, lines))
    looks = [(each, plain(each.result.text)) for each in before.looks(row) if each.result]
    if (
        created
        or row.call.new_file
        or (row.result and row.result.text.startswith(_CREATED))
        or any(_read_all(each, row.call.paths) and any(line in text for line in marks) for each, text in looks)
    ):
        return {line for line in marks if not any(line in text for _, text in looks)}
    names = (posixpath.basename(path).lower() for path in row.call.paths)
    return before.unseen(row, marks) if row.call.context_kept and _IN_PI_SYSTEM_PROMPT.isdisjoint(names) else set()


def _read_all(row: CallRow, paths: Sequence[str]) -> bool:
    if row.call.kind is not ToolKind.READ or row.call.paths != paths or not (row.result and row.result.whole):
        return False
    edges = row.result.text[:_EDGE_CHARS] + row.result.text[-_EDGE_CHARS:]
    arguments = object_in(row.arguments.text) if row.arguments else {}
    return _PART_READ.isdisjoint(arguments) and not _CUT_READ.search(edges)
