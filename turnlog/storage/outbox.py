"""The end of a run, in a synced file, for as long as the database may not have it."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from turnlog.model import codec
from turnlog.model.states import is_live
from turnlog.model.updates import RunUpdate

from .folders import write_synced

_SUFFIX = ".json"
_DRAFT_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Ending:
    owner: str
    updates: tuple[RunUpdate, ...]
    """All of one run's updates that are not known to be committed. The last has its end."""
    tool_call_count: int = 0
    cut_over: bool = False
    """The CLI accepted the turn, and its cut-over is not known to be committed."""

    @property
    def run_id(self) -> str:
        return self.updates[-1].run_id


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, run_id: str) -> Path:
        return self._folder / f"{run_id}{_SUFFIX}"

    def write(self, ending: Ending) -> None:
        write_synced(self._path(ending.run_id), codec.encode(ending))

    def _answer_path(self, run_id: str) -> Path:
        return self._folder / f"{run_id}.answer"

    def write_answer(self, run_id: str, answer: str) -> None:
        """For a run whose agent has finished, and whose end is yet to come. It is removed with that end."""
        write_synced(self._answer_path(run_id), answer.encode())

    def read_answer(self, run_id: str) -> str | None:
        with suppress(OSError, ValueError):
            return self._answer_path(run_id).read_bytes().decode()
        return None

    def run_ids(self) -> list[str]:
        """Every read of history calls this, so it does no more than list the folder."""
        try:
            names = os.listdir(self._folder)  # noqa: PTH208
        except OSError:
            return []
        return [name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX)]

    def read(self, run_id: str) -> Ending | None:
        """`None` if it has gone. A torn file raises `ValueError`, and an unreadable one `OSError`."""
        try:
            ending = codec.decode(Ending, self._path(run_id).read_bytes())
        except FileNotFoundError:
            return None
        end = ending.updates[-1].end if ending.updates else None
        if end is None or is_live(end.status) or ending.run_id != run_id:
            raise ValueError("it does not hold this run's end")
        return ending

    def remove(self, run_id: str) -> None:
        with suppress(OSError):  # one that stays is replayed, which changes nothing
            self._answer_path(run_id).unlink(missing_ok=True)
            self._path(run_id).unlink()

    def sweep(self) -> None:
        """Remove the drafts of processes that were killed as they wrote."""
        with suppress(OSError):
            for draft in self._folder.glob(".*.part"):
                if time.time() - draft.stat().st_mtime > _DRAFT_SECONDS:
                    draft.unlink()

    def set_aside(self, run_id: str) -> Path:
        """Keep a torn file for its owner to look at, where no replay finds it."""
        path = self._path(run_id)
        with suppress(OSError):
            return path.rename(path.with_suffix(".damaged"))
        return path
