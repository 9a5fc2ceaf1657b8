"""The search index: what it holds, and its two implementations."""
