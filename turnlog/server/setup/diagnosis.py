"""One finding of `turnlog doctor`."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    NOTE = "note"
    """Something that is not set up, and need not be."""
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Diagnosis:
    status: Status
    name: str
    found: str
    fix: str | None = None
    """Absent only where `found` says it, or nothing is wrong."""
