"""The commands that read, import, prune and copy history."""
