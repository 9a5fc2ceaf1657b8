"""The commands that set turnlog up, and give or take away access."""
