"""Where a CLI keeps its logs, and a file that was found there."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class LogLocation:
    folder: Path
    names: tuple[str, ...] = ("*.jsonl", "*.jsonl.zst", "*.jsonl.gz")
    """Patterns for the paths below it. Only one with a slash, or a leading star, reaches into folders."""


@dataclass(frozen=True, slots=True)
class File:
    path: str
    size: int
    modified_ns: int

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.modified_ns}"

    @staticmethod
    def size_in(stamp: str) -> int:
        return int(stamp.partition(":")[0])
