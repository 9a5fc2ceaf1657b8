"""Reading history. Start at `queries`, the one class that tools, `Logbook`, commands and pages all call."""
