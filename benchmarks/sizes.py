"""How much of everything is measured. The targets are meant for `full`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    runs: int
    requests: int
    """For each filter, server and protocol."""
    calls: int
    starts: int
    """Of each program whose whole life is timed."""
    seconds: float
    """Of each load, and of idling."""
    streams: int
    output_megabytes: int
    turns: int
    log_megabytes: int
    files: int


SIZES = {
    "full": Size(1_000_000, 200, 100_000, 7, 20, 32, 200, 2000, 1000, 20_000),
    "quick": Size(100_000, 50, 10_000, 3, 5, 32, 20, 200, 100, 2000),
    "tiny": Size(1000, 1, 400, 1, 0.3, 2, 1, 4, 1, 10),
}
