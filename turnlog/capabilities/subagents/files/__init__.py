"""What agents do to files. Start at `service`.

`snapshots` finds what changed during a run and `authorship` who changed it. `undo` reverts the agent's part, and
`worktrees` isolates a session. `verdicts` decides whether its work may land, and `publishing` commits and pushes it.
`reading` shows files to a client. They use `git`.
"""

from .authorship.timeline import Timeline
from .service import Files
from .snapshots.receipts import Changes

__all__ = ["Changes", "Files", "Timeline"]
