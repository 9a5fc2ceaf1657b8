"""Where a session's snapshots lie, and how their records are written."""

import json
import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from turnlog.storage.folders import StateFolder, private_folder, write_synced

from .objects import Objects

Record = TypeVar("Record")


@dataclass(frozen=True, slots=True)
class SnapshotFolder:
    root: Path

    @staticmethod
    def of(state: StateFolder, session_id: str) -> "SnapshotFolder":
        return SnapshotFolder(state.sessions / session_id / "snapshots")

    @property
    def objects(self) -> Objects:
        return Objects(self.root / "contents")

    @property
    def seen(self) -> Path:
        return self.root / "seen.json"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def worktree(self) -> Path:
        return self.root / "worktree"

    def opening(self, run_id: str) -> Path:
        return self.root / "open" / run_id

    def run(self, run_id: str) -> Path:
        return self.runs / f"{run_id}.json"

    def job(self, job_id: str) -> Path:
        return self.root / "jobs" / f"{job_id}.json"


def save(path: Path, record: object, *, synced: bool = False) -> None:
    """Write a dataclass as JSON. Unlike `model.codec`, this keeps file names that are not UTF-8."""
    data = json.dumps(record, default=lambda each: {field.name: getattr(each, field.name) for field in fields(each)})
    if synced:
        write_synced(path, data.encode())
        return
    draft = private_folder(path.parent) / f".{path.name}"
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(data)
    draft.replace(path)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def load(kind: type[Record], path: Path) -> Record | None:
    """Read a record. Returns `None` if it is missing or damaged."""
    try:
        return parse(kind, path.read_bytes())
    except FileNotFoundError:
        return None


def parse(kind: type[Record], data: bytes) -> Record | None:
    any_kind: type = kind
    try:
        record: Record = _adapter(any_kind).validate_python(json.loads(data))
    except ValueError:
        return None
    return record


def remove_tree(path: Path) -> None:
    """Remove it if it is there, read-only folders included."""
    if path.is_symlink():
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, inner, _ in os.walk(path):
            for each in (Path(folder, name) for name in (".", *inner)):
                if not each.is_symlink():
                    with suppress(OSError):
                        each.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
