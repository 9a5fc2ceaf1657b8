"""Putting a process together from its settings. `runtime` does so for one that delegates."""
