"""A folder's state before and after a run, and the difference between them. Start at `receipts`."""
