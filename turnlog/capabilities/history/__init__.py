"""Recording, querying, redacting, pruning and importing runs.

Start at `recorder`, which turns one run's events into updates for the store, and at `reader`, the three queries.

- Writing: `recorder` with `redaction`, `secret_shapes` and `receipts`; then `commits`, and `publication` for an end.
- Reading: `reader` takes `arguments`, waits on `signals`, and calls `listings`, `details` or `parts`, which draw on
  `sources` and `overlay`. `times` and `cursors` parse their input.
- Shaping a reply: `views`, `fitting`, `hints`, `misses`. For people: `viewing`, `patches`.
- Inside another program: `logbook` and the plugin build on `embedded`, with `open_run`, `writer` and `orphans`.
- Upkeep: `retention`, `rewrite`, `export`, `transcript`, `walking`.

`importers` reads the CLIs' own logs.
"""
