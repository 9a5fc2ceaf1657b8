"""Named places between two durable steps. The crash tests replace `reached`, to kill a real process there."""


def reached(point: str) -> None:
    """Does nothing. Call it through the module, as `crashpoints.reached(...)`, so that it can be replaced."""
