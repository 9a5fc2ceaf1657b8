"""What agents do to files. Start at `service`.

`snapshots` finds what changed during a run and `authorship` who changed it. `undo` reverts the agent's part, and
`worktrees` isolates a session. `publishing` commits and pushes its work. They use `git`.
"""

from .authorship.timeline import Timeline
from .service import Files
from .snapshots.receipts import Changes

__all__ = ["Changes", "Files", "Timeline"]
