"""Handing turns to coding CLIs, and supervising them.

Start at `agents`, the front that tools, commands and pages call. A turn goes from there through `submit`, the store,
`supervisor` and `execution`, in that order. The other modules serve one of those steps:

- Asking: `arguments`, `authority`, `callers`, `attachments`, `requests`.
- What is on offer: `config`, `installed`, `probing`, `profiles`, `catalog`, `overview`.
- Taking work: `survey`, `machinery`, `retries`.
- Before a launch: `preparation`, `context`, `digest`, `terminals`, `environment`.
- During a turn: `approvals`, `policy`, `commands`, `timers`, `notify`.
- Ending it: `children`, `receipts`, and after a crash `reconcile`.
- Processes: `process`, `guard`, `survivors`.
- Several machines: `presence`, `machines`, `whereabouts`.

`providers` speaks to each CLI, and `files` has snapshots, undo and worktrees.
"""
