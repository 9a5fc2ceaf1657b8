"""One claimed run, from its launch to its end. Start at `execution`."""
