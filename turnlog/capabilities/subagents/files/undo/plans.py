"""What a revert has to write, so that the agent's part of a run is gone and everyone else's stays."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, TurnlogError, quoted

from ..authorship.steps import Step
from ..authorship.writers import Author
from ..snapshots.disk import Disk
from ..snapshots.file_state import Edit, Edits, FileState, named, parents, readable, same
from ..snapshots.objects import Objects
from ..snapshots.patches import renames
from ..snapshots.receipts import RunRecord
from .atomic_edits import obstacles
from .merging import Unmergeable, merge


class RevertRefusal(TurnlogError):
    def __init__(self, run_id: str, why: str) -> None:
        super().__init__(Code.CONFLICT, f"{run_id} was not reverted, and nothing was touched: {why}")


@dataclass(frozen=True, slots=True)
class Plan:
    edits: Edits
    """Empty if all is as it was before."""
    reverted_already: bool


def chosen_paths(record: RunRecord, wanted: Collection[str], objects: Objects, redactor: Redactor) -> set[str]:
    """The run's files that `wanted` names, with those in the folders that it names. All of them if it is empty."""
    every = {*record.edits, *record.others}
    if not wanted:
        return every
    shown = {path: redactor.text(readable(path)) for path in every}
    places = {path: {".", path, shown[path], *parents(path), *parents(shown[path])} for path in every}
    chosen: set[str] = set()
    for given in wanted:
        place = os.path.normpath(given).removeprefix(f"{record.folder}/")
        if not (found := {path for path in every if place in places[path]}):
            message = f"`paths` has {quoted(given, 200)}, which the run did not change."
            raise TurnlogError(Code.INVALID_REQUEST, f"{message} Its files: {named(every) or 'none'}.")
        chosen |= found
    # Half a rename would delete the only copy, or leave two.
    pairs = [pair for pair in renames(record.edits, objects).items() if not chosen.isdisjoint(pair)]
    return chosen.union(*pairs)


def left_alone(record: RunRecord, chosen: set[str]) -> Iterator[str]:
    """Notes on those of the chosen files that a revert does not touch."""
    if others := chosen.intersection(record.others):
        yield f"Left alone, since the agent did not change them: {named(others)}."
    if kept := {path for path in chosen.intersection(record.edits) if not _is_agents(record, path)}:
        yield f"Kept, since they may not be the agent's own work: {named(kept)}."


def plan(run_id: str, record: RunRecord, chosen: set[str], objects: Objects, *, dry_run: bool) -> Plan:
    """Its `RevertRefusal` names every file in the way. Except in a dry run, it saves what will be overwritten."""
    disk, edits = Disk(Path(record.folder)), {}
    lost, entangled, changed, undone = [], [], [], []
    for path in sorted(path for path in chosen.intersection(record.edits) if _is_agents(record, path)):
        after = record.edits[path].after
        try:
            target = _without_agent(_steps(record, path), objects)
        except Unmergeable:
            entangled.append(path)
            continue
        if same(target, after):
            continue  # someone else has taken it back
        if target and not target.oid:
            lost.append(path)
            continue
        found = disk.look(path)
        found = found and (disk.identify(path, found) if dry_run else disk.save(path, found, objects))
        if same(found, target):
            undone.append(path)
        elif same(found, after):
            edits[path] = Edit(after if dry_run else found, target)
        else:
            changed.append(path)
    if edits or changed:
        changed += [path for path in undone if path not in record.taken_back]
    problems = [
        (lost, "the earlier contents of {} could not be snapshotted."),
        (entangled, "in {}, the agent's changes cannot be separated from those that someone else made meanwhile."),
        (changed, "{} changed since. Revert any later runs first, or undo those changes, which a check may have made."),
    ]
    if not (lost or entangled or changed):
        problems.append((list(obstacles(disk, edits)), "{} stands where a file or folder has to go. Move it away."))
    if why := " Also, ".join(sentence.format(named(paths)) for paths, sentence in problems if paths):
        raise RevertRefusal(run_id, f"{why} To revert only the other files, give their `paths`." if edits else why)
    return Plan(edits, bool(undone))


def _steps(record: RunRecord, path: str) -> list[Step]:
    return record.steps.get(path) or [Step(Author.AGENT, *record.edits[path])]


def _is_agents(record: RunRecord, path: str) -> bool:
    return any(step.author is Author.AGENT for step in _steps(record, path))


def _without_agent(steps: list[Step], objects: Objects) -> FileState | None:
    """The file as the run left it, less the agent's steps."""
    state = steps[-1].after
    for author, before, after in reversed(steps):
        if author is not Author.AGENT:
            continue
        if same(state, after):
            state = before
        elif state and not before:
            raise Unmergeable  # someone has written in a file that the agent made
        elif state:
            state = merge(after, state, before, objects)
    return state
