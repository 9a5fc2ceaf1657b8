"""A session's diff: as its machine found it, and as it is stored."""

from dataclasses import dataclass

KEPT_DIFFS = 20
"""How many of a session's latest diffs are kept, so that whoever is paging through one can finish it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionDiff:
    session_id: str
    id: str
    """It stands for the files' true contents, so it also covers what `text` redacts, cuts or calls binary."""
    text: str
    after_apply: bool = False
    """Whether it leaves out changes that have been applied."""
    contents: str | None = None
    """Stands for the session's files. Unlike `id`, it stays the same when they are applied or merged."""
    branch: str | None = None
    """What its worktree has checked out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredDiff:
    id: str
    number: int
    """Its place in the order in which its session's diffs were stored, whatever the clock did."""
    at: int
    after_apply: bool = False
    pieces: tuple[tuple[str, int], ...] = ()
    """The digest and the size of each piece of its text. A session's diffs share their equal pieces."""

    @property
    def size(self) -> int:
        return sum(size for _, size in self.pieces)
