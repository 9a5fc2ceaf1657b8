"""A file's earlier names, where a person or a shell command renamed it, and so no diff says so. It blocks.

Some of its lines are searched for among edit calls. A file that they were written to is an earlier name if it is gone,
and if enough of its lines are in this one, or were when a run saw it.
"""

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePath

from turnlog.model.queries import CallFilter, Window
from turnlog.model.records import ToolKind
from turnlog.model.states import CallStatus

from ..sources import Sources
from .lines import is_distinctive
from .replay import RunEdits
from .works import Works

_PROBES = 24
_PROBE_WORDS = 12
_HITS = Window(limit=3)
_SHARED_WITH_NAMESAKE = 3
_SHARED_WITH_ANY = 8
_WORD = re.compile(r"[^\W_]+")


def earlier_names(sources: Sources, owner: str, works: Works, names: list[str], present: list[str]) -> list[str]:
    """Besides `names`, of which the first is the file's own. `present` has its distinctive lines."""
    added = works.added_to(names)
    if not (unexplained := [line for line in present if line not in added]):
        return []
    if not (
        gone := [
            path for path in dict.fromkeys(_vanished_files(sources, owner, works, unexplained)) if path not in names
        ]
    ):
        return []
    for path in gone:
        works.add(path)
    found = works.found()
    hunks = (hunk for work in found for edit in work.edits if edit.path in names for hunk in edit.hunks)
    held = {*present, *(text for hunk in hunks for kind, text in hunk if kind != "added")}
    alike = [path for path in gone if _is_earlier_name(path, names[0], found, held, len(present))]
    return list(_in_succession(alike, names, found))


def _in_succession(paths: Iterable[str], names: Sequence[str], works: Sequence[RunEdits]) -> Iterator[str]:
    """Latest first. A file has one name at a time: one that runs changed meanwhile was merged into it, not renamed."""

    def times(path: str) -> list[int]:
        return [work.at for work in works if any(edit.path == path for edit in work.edits)]

    since = min((at for name in names for at in times(name)), default=math.inf)
    for path, changed in sorted(((path, times(path)) for path in paths), key=lambda each: -max(each[1])):
        if max(changed) < since:
            since = min(changed)
            yield path


def _vanished_files(sources: Sources, owner: str, works: Works, lines: Sequence[str]) -> Iterator[str]:
    """The longest line of each stretch is searched for."""
    step = -(-len(lines) // _PROBES)
    probes = (max(lines[start : start + step], key=len) for start in range(0, len(lines), step))
    touched: dict[str, set[str]] = {}
    for probe in probes:
        phrase = "-".join(_WORD.findall(probe)[:_PROBE_WORDS])
        where = CallFilter(query=phrase, kind=(ToolKind.EDIT,), status=(CallStatus.COMPLETED,))
        for row in sources.store.list_calls(owner, where, _HITS, chars=0) if phrase else ():
            touched.setdefault(row.call.run_id, set()).update(row.call.paths)
    for run_id, paths in touched.items():
        if run := sources.rows.get_run(owner, run_id):
            yield from (path for path in works.placed(run, sorted(paths)) if not os.path.lexists(path))


def _is_earlier_name(path: str, file: str, works: Iterable[RunEdits], held: Collection[str], size: int) -> bool:
    """Unrelated files share their first lines, such as imports. So one with another last name must share more."""
    known: set[str] = set()
    for work in sorted(works, key=lambda work: work.at):
        lines = [line for edit in work.edits if edit.path == path for hunk in edit.hunks for line in hunk]
        known.difference_update(text for kind, text in lines if kind == "removed")
        known.update(text for kind, text in lines if kind != "removed" and is_distinctive(text))
    shared = len(known.intersection(held))
    if PurePath(path).name == PurePath(file).name:
        return shared >= _SHARED_WITH_NAMESAKE and 2 * shared >= min(len(known), size)
    return shared >= _SHARED_WITH_ANY and 2 * shared >= len(known)
