"""From a run's events to the store: `recorder` makes updates, `writer` commits them, `publication` stores the end."""
