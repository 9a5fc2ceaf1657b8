"""What agents do to files: receipts, undo and worktrees."""

from .receipts import Changes
from .service import Files

__all__ = ["Changes", "Files"]
