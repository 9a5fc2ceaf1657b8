"""What this machine remembers of a session's worktree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from turnlog.model.records import Worktree

from ..git.repository import Repository
from ..git.runner import Git
from ..snapshots.capture import Snapshot
from ..snapshots.file_state import Edit, FileState


@dataclass(frozen=True, slots=True, kw_only=True)
class WorktreeRecord:
    """What is known of one worktree.

    It is written before git is asked for anything, so that whatever a killed process left can be removed.
    """

    worktree: Worktree
    """With the branch that was made for it, whatever is checked out now."""
    common: str
    """The repository's own folder."""
    prefix: str
    """Where the workspace lies in the repository."""
    workspace: str = ""
    """The session's folder. `Worktrees.link` fills it in where 0.1.0 wrote the record."""
    base_branch: str | None = None
    """The branch that it started from, if any."""
    goes_on_with: str | None = None
    """An existing branch to which it is pushed, in place of its own."""
    start: Snapshot | None = None
    ready: bool = False
    """Whether it is checked out and set up."""
    settled: dict[str, FileState | None] = field(default_factory=dict)
    """Files as turnlog's own steps left them or as they were last applied: only what differs from these is new."""
    from_setup: list[str] = field(default_factory=list)
    """Files that one of turnlog's own steps made, and that have never been applied."""
    private: list[str] = field(default_factory=list)
    """Files that `copy` brought and the workspace ignores. They count as ignored, whatever the worktree's rules say."""
    overwritten: dict[str, FileState] = field(default_factory=dict)
    """Files that such a step changed or deleted, as they were before."""
    inherited: dict[str, list[Edit]] = field(default_factory=dict)
    """What the sessions that it started from had done to each file that is not settled since, oldest first."""
    delivered: dict[str, list[FileState | None]] = field(default_factory=dict)
    """The results of those inherited edits that the workspace had after another session's apply."""
    applied_diff: str | None = None
    """The id of the diff that was applied last."""
    applied_commit: str | None = None
    """Commits up to this one have been applied, and need not be kept."""
    shared_commit: str | None = None
    """The newest commit that both it and the workspace had at the last apply, if that is not where it started."""

    @property
    def root(self) -> Path:
        return Path(self.worktree.path)

    @property
    def users_checkout(self) -> Path:
        """The top of the checkout that holds the workspace."""
        return Path(self.workspace, *(".." for _ in Path(self.prefix).parts))

    @property
    def present(self) -> bool:
        return (self.root / ".git").is_file()

    @property
    def was_applied(self) -> bool:
        return bool(self.applied_diff or self.applied_commit)

    @property
    def before_own_steps(self) -> dict[str, FileState | None]:
        return {**dict.fromkeys(self.from_setup), **self.overwritten}

    @property
    def repository_git(self) -> Git:
        return Git(Path(self.common), {"GIT_DIR": self.common})

    @property
    def checkout(self) -> Repository:
        """The worktree as git saw it at the start."""
        assert self.start and self.start.baseline.repository
        return self.start.baseline.repository

    def with_settled(self, files: Mapping[str, FileState | None]) -> "WorktreeRecord":
        """The record once the workspace has these files too."""
        return replace(
            self,
            settled={**self.settled, **files},
            from_setup=[path for path in self.from_setup if path not in files],
            overwritten={path: state for path, state in self.overwritten.items() if path not in files},
            inherited={path: edits for path, edits in self.inherited.items() if path not in files},
            delivered={path: states for path, states in self.delivered.items() if path not in files},
        )
