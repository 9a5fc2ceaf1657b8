"""What a commit holds. It is put together in an index of its own, so the user's is untouched until it is made."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from turnlog.model.errors import Code, TurnlogError

from ..authorship.steps import Step
from ..git.repository import Repository
from ..git.runner import Git, fields, joined
from ..snapshots.disk import Disk
from ..snapshots.file_state import FileState, named, same
from ..snapshots.objects import Objects
from ..snapshots.receipts import RunRecord
from ..undo.merging import Unmergeable, merge
from ..worktrees.work import Work

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


class _Entry(NamedTuple):
    mode: int
    oid: str


@dataclass(frozen=True, slots=True, kw_only=True)
class CommitSelection:
    """Paths are the repository's. An entry is a mode and an object's id, as `git update-index` takes them."""

    whole: list[str] = field(default_factory=list)
    """Committed as they are on disk."""
    in_part: dict[str, str] = field(default_factory=dict)
    """The entries of files that also hold someone else's changes."""
    left_staged: dict[str, str] = field(default_factory=dict)
    """What the user's index then holds of files in which they had staged changes of their own."""


def _uncommitted(git: Git, repository: Repository) -> dict[str, tuple[_Entry | None, _Entry | None]]:
    """The files that are not as in HEAD and not ignored, each with its entries in HEAD and in the index."""
    asked = ("status", "--porcelain=v2", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=all")
    rows = fields(git.run(*asked))
    if any(row[0] == "u" for row in rows) or any(Path(repository.directory, name).exists() for name in _UNFINISHED):
        message = f"A merge, a rebase or the like is under way in {repository.top}. Finish or abort it first."
        raise TurnlogError(Code.CONFLICT, message)

    def entry(mode: str, oid: str) -> _Entry | None:
        return _Entry(int(mode, 8), oid) if int(mode, 8) else None

    tracked = (row.split(" ", 8) for row in rows if row[0] == "1")
    new = dict.fromkeys((row[2:] for row in rows if row[0] == "?"), (None, None))
    return {**new, **{row[8]: (entry(row[3], row[6]), entry(row[4], row[7])) for row in tracked}}


def still_uncommitted(git: Git, repository: Repository) -> list[str]:
    """The folder's files that are not as in HEAD, relative to it."""
    prefix = repository.prefix
    return sorted(path.removeprefix(prefix) for path in _uncommitted(git, repository) if path.startswith(prefix))


def of_worktree(git: Git, work: Work) -> CommitSelection:
    """All of the session's diff, with what has been applied, and nothing that only turnlog's own steps wrote."""
    record = work.record
    # A file may be as at the start again, after a commit that changed it.
    committed = fields(git.run("diff-tree", "-r", "-z", "--name-only", record.worktree.base_commit, "HEAD"))
    own_steps = set(record.before_own_steps).difference(work.edits)
    paths = {*work.changed, *work.edits, *committed}.difference(own_steps)
    # git does not look at a file that it was told to take as unchanged.
    unseen = [row[2:] for row in fields(git.run("ls-files", "-z", "-v")) if row[0] != "H" and row[2:] in work.changed]
    for mark in ("--no-assume-unchanged", "--no-skip-worktree") if unseen else ():
        git.attempt("update-index", "-z", mark, "--stdin", stdin=joined(unseen))
    dirty = _uncommitted(git, record.checkout)
    return CommitSelection(whole=sorted(path for path in paths if path in dirty and path.startswith(record.prefix)))


def of_runs(
    git: Git, repository: Repository, runs: Mapping[str, RunRecord], committed: Collection[str], objects: Objects
) -> CommitSelection:
    """What these runs, given in order, changed in the user's own folder, replayed on HEAD."""
    history: dict[str, list[tuple[str, Step]]] = {}
    for run_id, record in runs.items():
        for path in record.edits:
            own = [(run_id, step) for step in record.agents_steps(path)]
            history.setdefault(repository.prefix + path, []).extend(own)
    selection, entangled = CommitSelection(), []
    for path, (head, index) in _uncommitted(git, repository).items():
        if history.get(path):
            try:
                _File(git, repository, objects, path, history[path]).select(selection, head, index, committed)
            except Unmergeable:
                entangled.append(path)
    if entangled:
        raise TurnlogError(
            Code.CONFLICT,
            f"Nothing was committed: in {named(entangled)}, the session's changes cannot be separated from other "
            "changes. Commit those files yourself, and then commit the rest.",
        )
    return selection


@dataclass(frozen=True, slots=True)
class _File:
    git: Git
    repository: Repository
    objects: Objects
    path: str
    history: Sequence[tuple[str, Step]]

    def select(
        self, into: CommitSelection, head: _Entry | None, index: _Entry | None, committed: Collection[str]
    ) -> None:
        disk, steps = Disk(Path(self.repository.top)), [step for _, step in self.history]
        now = (found := disk.look(self.path)) and disk.identify(self.path, found)
        before, untouched = self._state(head), same(now, steps[-1].after)
        new = [number for number, (run_id, _) in enumerate(self.history) if run_id not in committed]
        # The user may have committed some steps by hand, or have taken a commit of ours back.
        starts = [at for at, step in enumerate(steps) if same(step.before, before) and (untouched or at in new)]
        steps = steps[starts[-1] :] if starts else [steps[at] for at in new]
        if same(after := self._replayed(before, steps), before):
            return
        if same(after, now):
            into.whole.append(self.path)
        else:
            into.in_part[self.path] = self._entry(after)
        if index != head and not any(same(self._state(index), step.after) for step in steps):
            into.left_staged[self.path] = self._entry(self._replayed(self._state(index), steps))

    def _replayed(self, state: FileState | None, steps: Sequence[Step]) -> FileState | None:
        for _, before, after in steps:
            state = merge(before, state, after, self.objects)
        return state

    def _state(self, entry: _Entry | None) -> FileState | None:
        """As it would be checked out."""
        if entry is None:
            return None
        known = (state for _, step in self.history for state in (step.before, step.after) if state)
        if state := next((each for each in known if each.oid == entry.oid), None):
            return state._replace(mode=entry.mode)
        how = ("blob",) if FileState(*entry).is_link else ("--filters", f"--path={self.path}")
        data = self.git.run("cat-file", *how, entry.oid)
        return FileState(entry.mode, self.objects.add_bytes(data), len(data))

    def _entry(self, state: FileState | None) -> str:
        if state is None:
            return f"0 {'0' * (64 if self.repository.object_format == 'sha256' else 40)}"
        if not state.oid:
            raise Unmergeable
        how = "--no-filters" if state.is_link else f"--path={self.path}"
        oid = self.git.run("hash-object", "-w", "--stdin", how, stdin=self.objects.read(state))
        return f"{state.git_mode:o} {oid.decode().strip()}"


def _set_entries(git: Git, entries: Mapping[str, str]) -> None:
    if entries:
        git.run("update-index", "-z", "--index-info", stdin=joined([f"{how}\t{path}" for path, how in entries.items()]))


def stage(git: Git, repository: Repository, selection: CommitSelection, parent: str | None, index: Path) -> str | None:
    """Fill `index`, and give its tree unless that is the parent's."""
    if not (selection.whole or selection.in_part):
        return None
    with suppress(FileNotFoundError):  # what it knows of the files saves reading them all
        shutil.copy2(Path(repository.directory, "index"), index)
    own = replace(git, variables={**git.variables, "GIT_INDEX_FILE": str(index)})
    own.run("read-tree", *(("--reset", parent) if parent else ("--empty",)))
    # Removals come first, since a file may have to make room for a folder, or a folder for a file.
    gone = {path for path in selection.whole if not Disk(Path(repository.top)).look(path)}
    own.run("update-index", "-z", "--force-remove", "--stdin", stdin=joined(sorted(gone)))
    there = [path for path in selection.whole if path not in gone]
    own.run("update-index", "-z", "--add", "--replace", "--stdin", stdin=joined(there))
    _set_entries(own, selection.in_part)
    tree = os.fsdecode(own.run("write-tree")).strip()
    return None if parent and tree == git.commit_of(f"{parent}^{{tree}}") else tree


def update_index(git: Git, selection: CommitSelection, committed: Collection[str]) -> None:
    """Once the commit is made. The user's index then shows none of it as a change."""
    if paths := sorted({*selection.whole, *selection.in_part, *committed}.difference(selection.left_staged)):
        reset = ("--literal-pathspecs", "reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul")
        git.run(*reset, stdin=joined(paths))
    _set_entries(git, selection.left_staged)
