"""Recording, querying, redacting, pruning and importing runs."""
