"""Records, states, events and error codes. Nothing here does I/O."""
