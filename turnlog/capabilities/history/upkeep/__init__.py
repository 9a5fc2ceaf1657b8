"""Work on stored history as a whole: pruning, exporting and redacting it again."""
