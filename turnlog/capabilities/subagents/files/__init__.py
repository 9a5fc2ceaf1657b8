"""What agents do to files: receipts, undo and worktrees.

Start at `service`. `receipts` compares `snapshots`; `reverts` and `applying` change the user's files, both through
`rewrites`.
"""

from .service import Files
from .snapshots.receipts import Changes

__all__ = ["Changes", "Files"]
