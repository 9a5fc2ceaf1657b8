"""One owner's rows, and the journal that undoes a failed transaction."""

from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from turnlog.model.machines import Machine
from turnlog.model.records import Interaction, Part, Receipt, Run, Session, ToolCall
from turnlog.model.turns import Job, JournalEntry, Turn

Name = TypeVar("Name")
Value = TypeVar("Value")


@dataclass(slots=True)
class Journal:
    """What the open transaction has done so far."""

    undo: list[Callable[[], object]] = field(default_factory=list)
    topics: set[str] = field(default_factory=set)

    def roll_back(self) -> None:
        while self.undo:
            self.undo.pop()()
        self.topics.clear()


class Table(MutableMapping[Name, Value]):
    """A dictionary whose changes are undone with their transaction. Its order means nothing."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._rows: dict[Name, Value] = {}

    def __getitem__(self, name: Name) -> Value:
        return self._rows[name]

    def __iter__(self) -> Iterator[Name]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __setitem__(self, name: Name, value: Value) -> None:
        if name in self._rows:
            self._journal.undo.append(partial(self._rows.__setitem__, name, self._rows[name]))
        else:
            self._journal.undo.append(partial(self._rows.pop, name))
        self._rows[name] = value

    def __delitem__(self, name: Name) -> None:
        self._journal.undo.append(partial(self._rows.__setitem__, name, self._rows.pop(name)))


def run_key(run: Run) -> tuple[int, str]:
    return run.created_at, run.id


class Rows:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.runs = Table[str, Run](journal)
        self.sessions = Table[str, Session](journal)
        self.calls = Table[str, ToolCall](journal)
        self.interactions = Table[str, Interaction](journal)
        self.parts = Table[tuple[str, Part], bytearray](journal)
        self.blobs = Table[str, bytes](journal)
        self.jobs = Table[str, Job](journal)
        self.machines = Table[str, Machine](journal)
        # The rest are keyed by run id.
        self.live = Table[str, None](journal)
        self.call_ids = Table[str, tuple[str, ...]](journal)
        self.interaction_ids = Table[str, tuple[str, ...]](journal)
        self.receipts = Table[str, Receipt](journal)
        self.turns = Table[str, Turn](journal)
        self.dispatches = Table[str, bytes](journal)
        self.operations = Table[str, JournalEntry](journal)
        self.admitted_at = Table[str, int](journal)
        self.following_leaf = Table[str, None](journal)

    def put_text(self, subject_id: str, part: Part, text: str | None) -> None:
        if text is not None:
            self.parts[subject_id, part] = bytearray(text.encode())

    def extend(self, run_id: str, part: Part, data: bytes) -> None:
        log = self.parts.setdefault((run_id, part), bytearray())
        self._journal.undo.append(partial(log.__delitem__, slice(len(log), None)))
        log += data

    def text(self, subject_id: str, part: Part) -> str | None:
        data = self.parts.get((subject_id, part))
        return None if data is None else data.decode()

    def live_runs(self, machine_id: str | None = None) -> list[Run]:
        runs = (self.runs[run_id] for run_id in self.live)
        return sorted((run for run in runs if machine_id in (None, run.machine_id)), key=run_key)

    def calls_of(self, run_id: str) -> list[ToolCall]:
        calls = (self.calls[call_id] for call_id in self.call_ids.get(run_id, ()))
        return sorted(calls, key=lambda call: (call.started_at, call.id))

    def interactions_of(self, run_id: str) -> list[Interaction]:
        found = (self.interactions[each] for each in self.interaction_ids.get(run_id, ()))
        return sorted(found, key=lambda interaction: (interaction.created_at, interaction.id))

    def open_jobs(self) -> list[Job]:
        jobs = (job for job in self.jobs.values() if job.result is None)
        return sorted(jobs, key=lambda job: (job.created_at, job.id))
