"""The warnings of a receipt that say what its list of files leaves out, or what a revert will not do."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from turnlog.model.errors import quoted

from ..authorship.commands import absolute_paths, names, words_in
from ..authorship.steps import Authorship
from ..authorship.writers import Author, Writers
from ..git.repository import Head
from .capture import Difference, Snapshot
from .file_state import Edits, named, parents
from .unrecorded import LostFiles


def of_head(before: Head, after: Head) -> Iterator[str]:
    def place(head: Head) -> str:
        return quoted(head.branch) if head.branch else "a detached HEAD"

    def commit(head: Head) -> str:
        return head.commit[:12] if head.commit else "no commit"

    if before.branch != after.branch:
        yield f"The branch changed during the run, from {place(before)} to {place(after)}."
    if before.commit != after.commit:
        yield (
            f"A commit was made or HEAD was moved during the run, from {commit(before)} to {commit(after)}. "
            "A revert restores files, not commits."
        )


def of_authorship(found: Authorship) -> Iterator[str]:
    rest = {path: {step.author for step in steps} for path, steps in found.steps.items()}
    for path in found.brought_in:
        del rest[path]
    yield from _about(found.brought_in, "These files came from a place that is not snapshotted, so a revert keeps them")
    yield from _about(
        [path for path, authors in rest.items() if Author.UNKNOWN in authors],
        "These files changed when it cannot be told whether the agent wrote, so a revert keeps those changes",
    )
    yield from _about(
        [path for path, authors in rest.items() if Author.UNKNOWN not in authors],
        "Someone else changed these files too. A revert takes back only the agent's part, or refuses",
    )


def of_snapshots(difference: Difference, edits: Edits) -> Iterator[str]:
    yield from _about(
        [path for path, edit in edits.items() if not edit.saved],
        "These files changed but could not be snapshotted (too large, too many, unreadable, or no longer in git), "
        "so the diff leaves them out",
    )
    yield from _about(difference.unignored, "These files were ignored when the run began, and were not snapshotted")
    yield from _about(difference.repositories, "Submodules and nested repositories were not snapshotted")
    if difference.git_errors:
        yield f"Some files may not have been snapshotted. git said: {difference.git_errors}"


def of_unrecorded(snapshot: Snapshot, losses: LostFiles, writers: Writers, edits: Edits) -> Iterator[str]:
    """What was lost where snapshots do not reach. New ignored files are left out, since any build writes many."""
    folder, nested = Path(snapshot.baseline.folder), set(snapshot.repositories)
    spelled = {path for call in writers.calls if call.completed for path in call.paths}
    places = {Path(os.path.realpath(path)) for path in absolute_paths(spelled, str(folder))}
    inside = {str(place.relative_to(folder)) for place in places if folder in place.parents}.difference(edits)
    overwritten = {path for path, at in losses.overwritten.items() if writers.could_write(path, at, at)}
    overwritten.update(snapshot.baseline.ignored_among(sorted(inside)) if inside else ())
    gone = losses.gone_besides(edits)
    in_nested = {path for path in gone | overwritten if not nested.isdisjoint((path, *parents(path)))}
    for what, paths in (
        ("Submodules or nested repositories were deleted or moved", gone & nested),
        ("Files in submodules or nested repositories were edited or deleted", in_nested - nested),
        ("Ignored files were deleted or moved", gone - in_nested),
        ("Ignored files were edited", overwritten.difference(in_nested, edits)),
        ("Files outside the folder were edited", {str(place) for place in places if not place.is_relative_to(folder)}),
    ):
        yield from _about(paths, f"{what}. They were not snapshotted, so a revert does not restore them")
    yield from _about(
        [root for root in losses.partial if root not in gone and _in_question(root, writers, edits)],
        "Ignored files are left out of this receipt. There are too many to tell whether any were changed or deleted in",
    )


def _in_question(root: str, writers: Writers, edits: Edits) -> bool:
    """Whether to warn that this ignored folder was too large to watch.

    Nearly every project has one. So it counts only if a command names it, or if commands ran and no file changed.
    """
    free = [call for call in writers.calls if not call.paths]
    return any(not edits or names(words_in(call.command), writers.folder, root) for call in free)


def _about(paths: Collection[str], sentence: str) -> Iterator[str]:
    if paths:
        yield f"{sentence}: {named(paths)}."
