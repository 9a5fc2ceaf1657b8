"""A run's changes, split by who made them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from ..snapshots.capture import Difference, Snapshot
from ..snapshots.disk import Disk
from ..snapshots.file_state import Edit, Edits, FileState, effective, same
from ..snapshots.git_copies import copy_from_git
from ..snapshots.objects import Objects
from .origins import Origins
from .timeline import Evidence, Look, Version
from .writers import Author, Writers


class Step(NamedTuple):
    """What one author did to a file before another changed it."""

    author: Author
    before: FileState | None
    after: FileState | None


@dataclass(frozen=True, slots=True)
class Authorship:
    edits: Edits = field(default_factory=dict)
    """The files that the agent changed, or may have."""
    others: Edits = field(default_factory=dict)
    """The files that it cannot have changed."""
    steps: dict[str, list[Step]] = field(default_factory=dict)
    """The history of those `edits` that are not the agent's alone."""
    brought_in: list[str] = field(default_factory=list)
    """Those of them that a call moved or copied in from an unrecorded place."""
    named: list[str] = field(default_factory=list)
    """The `edits` that the agent made only by edits that named the file, and by no command."""


@dataclass(slots=True)
class _Change:
    before: FileState | None
    version: Version
    author: Author


def attribute(
    snapshot: Snapshot,
    difference: Difference,
    evidence: Evidence,
    writers: Writers,
    origins: Origins,
    objects: Objects,
    copies: Objects,
) -> Authorship:
    """Of the `copies` that the looks made, those that a revert needs are moved to `objects`."""
    changes = {
        path: [_Change(before, version, writers.author_of(version)) for before, version in history]
        for path, history in _histories(snapshot, difference, evidence)
    }
    brought_in = _trace_origins(changes, snapshot, origins)
    found = Authorship()
    for path in sorted(changes):
        steps = _steps(changes[path], changed_overall=path in difference.edits)
        if steps and steps[0].author is Author.OTHER and len(steps) == 1:
            found.others[path] = difference.edits[path]
        elif steps:
            if len(steps) > 1 or path not in difference.edits:
                steps = [_with_contents(path, step, snapshot, objects, copies) for step in steps]
            found.edits.update(effective({path: Edit(steps[0].before, steps[-1].after)}))
            if path in found.edits and [step.author for step in steps] != [Author.AGENT]:
                found.steps[path] = steps
            if all(writers.is_an_edits_own(each.version) for each in changes[path] if each.author is not Author.OTHER):
                found.named.append(path)
    found.brought_in.extend(sorted(brought_in.intersection(found.steps)))
    return found


def _histories(
    snapshot: Snapshot, difference: Difference, evidence: Evidence
) -> Iterator[tuple[str, list[tuple[FileState | None, Version]]]]:
    """Each file's versions, with what it held before each. The closing snapshot is the last look."""
    folder = snapshot.baseline.folder
    closing, disk = Look(folder, evidence.looked_at, evidence.clock), Disk(Path(folder))
    looks: dict[str, list[Version]] = defaultdict(list, {path: [] for path in difference.edits})
    for version in evidence.versions:
        looks[version.path].append(version)
    for path, versions in looks.items():
        if path not in difference.seen.files and disk.look(path):
            continue  # it has become ignored
        final = difference.seen.files.get(path)
        held, final = difference.edits.get(path, (final, final))
        history = []
        for version in (*versions, closing.version(path, final)):
            if not same(held, version.state):
                history.append((held, version))
                held = version.state
        if history:
            history[-1] = (history[-1][0], history[-1][1]._replace(state=final))
            yield path, history


def _trace_origins(changes: dict[str, list[_Change]], snapshot: Snapshot, origins: Origins) -> set[str]:
    """Find what the agent only brought in, and give the paths that must be kept for that reason.

    Where the source is known, its removal is added to `changes`, so that a revert moves the file back.
    """
    every = sorted((change for each in changes.values() for change in each), key=lambda change: change.version.until)
    agents = [change for change in every if change.author is Author.AGENT]
    suspects = [change for change in agents if origins.brought_in(change.before, change.version)]
    if not suspects:
        return set()
    # When each content was first seen in a recorded file. A revert leaves that file, or restores it.
    seen_at = {state.oid: change.version.until for change in reversed(every) if (state := change.version.state)}
    at_start = [*snapshot.seen.files.values(), *(each[0].before for each in changes.values())]
    seen_at |= dict.fromkeys([*snapshot.baseline.oids(), *(state.oid for state in at_start if state)], 0)
    for change in every:
        if change.author is not Author.AGENT and change.before and not change.version.state:
            seen_at.pop(change.before.oid, None)
    removed = (change.before for change in agents if not change.version.state)
    removed_sizes = {state.size for state in removed if state and state.oid}
    kept = set()
    for change in suspects:
        state, until = change.version.state, change.version.until
        assert state
        if state.oid and (source := origins.source_of(change.version.path, state)):
            changes.setdefault(source, [_Change(state, change.version._replace(state=None), Author.AGENT)])
        elif not (seen_at.get(state.oid, until) < until if state.oid else state.size in removed_sizes):
            change.author = Author.UNKNOWN
            kept.add(change.version.path)
    for path in kept:  # a look may have come between the opening of such a file and its first byte
        for opening, change in pairwise(changes[path]):
            is_empty = opening.version.state is not None and opening.version.state.size == 0
            if is_empty and (opening.author, change.author) == (Author.AGENT, Author.UNKNOWN):
                opening.author = Author.UNKNOWN
    return kept


def _steps(changes: list[_Change], *, changed_overall: bool) -> list[Step]:
    steps = []
    for author, group in groupby(changes, key=lambda change: change.author):
        together = list(group)
        if not same(together[0].before, together[-1].version.state):
            steps.append(Step(author, together[0].before, together[-1].version.state))
    if changed_overall:
        return steps if any(step.author is not Author.OTHER for step in steps) else _as_one(steps)
    # It ends as it began, but the agent may have taken away what someone else had added meanwhile.
    first = next((number for number, step in enumerate(steps) if step.author is Author.AGENT), len(steps))
    return steps[first:]


def _as_one(steps: list[Step]) -> list[Step]:
    return [Step(Author.OTHER, steps[0].before, steps[-1].after)] if steps else []


def _with_contents(path: str, step: Step, snapshot: Snapshot, objects: Objects, copies: Objects) -> Step:
    for state in (step.before, step.after):
        if state and state.oid:
            objects.adopt(state.oid, copies)
    return Step(step.author, *copy_from_git({path: Edit(step.before, step.after)}, snapshot.baseline, objects)[path])
