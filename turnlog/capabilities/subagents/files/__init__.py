"""What agents do to files. Start at `service`.

`snapshots` finds what a run changed, `undo` reverts it, and `worktrees` isolates a session. All three use `git`.
"""

from .service import Files
from .snapshots.receipts import Changes

__all__ = ["Changes", "Files"]
