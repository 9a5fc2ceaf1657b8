"""Whether a turn may run, and storing it as a queued run. Start at `submit`."""
