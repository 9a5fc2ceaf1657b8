"""Taking stored work and seeing it through, also after a crash. Start at `supervisor`."""
