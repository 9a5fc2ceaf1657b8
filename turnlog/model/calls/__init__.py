"""What can be read from tool calls alone: their `shell` commands, `programs` and `commits`, and sums in `groups`."""
