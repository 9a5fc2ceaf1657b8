"""What a backend gives to the shared transactions."""

from collections.abc import Collection
from typing import Protocol

from turnlog.model.clock import Clock
from turnlog.model.lifecycle import no_session
from turnlog.model.records import Interaction, Part, Run, Session, ToolCall
from turnlog.model.turns import Admission, Job, JournalEntry
from turnlog.model.updates import CallUpdate, RunEnd

from .diffs import DiffRows


class UnitOfWork(Protocol):
    """One owner's records inside one transaction. Each read here sees what was put before it."""

    now: Clock
    topics: set[str]
    """What `Store.subscribe` announces after the commit."""

    def signal(self, *topics: str | None) -> None:
        self.topics.update(filter(None, topics))

    def find_session(self, session_id: str | None) -> Session:
        if session := self.session(session_id) if session_id else None:
            return session
        raise no_session(session_id)

    def session(self, session_id: str) -> Session | None: ...

    def put_session(self, session: Session) -> None: ...

    def diff_rows(self, session_id: str) -> DiffRows: ...

    def run(self, run_id: str) -> Run | None: ...

    def unlocked_runs(self, ids: Collection[str]) -> list[Run]:
        """Those of these runs that no other transaction holds. It does not wait for the others."""

    def live_runs(self, *, session_id: str | None = None, caller_run_id: str | None = None) -> list[Run]:
        """Those of one session, or those that one run called, oldest first."""

    def queued_runs(self) -> list[Run]:
        """The turns that have not started, of every machine, oldest first."""

    def add_run(self, run: Run, prompt: str | None) -> None:
        """Call it before the run's session is changed to name it."""

    def put_run(self, run: Run) -> None: ...

    def call(self, call_id: str) -> ToolCall | None: ...

    def running_calls(self, run_id: str) -> list[ToolCall]: ...

    def put_call(self, run_id: str, update: CallUpdate) -> None: ...

    def interaction(self, interaction_id: str) -> Interaction | None: ...

    def interactions_of(self, run_id: str) -> list[Interaction]: ...

    def pending_interactions(self, run_id: str) -> list[Interaction]: ...

    def put_interaction(self, run_id: str, interaction: Interaction) -> None: ...

    def part_size(self, run_id: str, part: Part) -> int: ...

    def append(self, run_id: str, part: Part, data: bytes) -> None: ...

    def close_parts(self, run_id: str, end: RunEnd) -> None:
        """Store the result and the receipt. Nothing is appended after this."""

    def count_queued(self) -> int:
        """The runs that were queued when this unit of work began."""

    def operation(self, run_id: str) -> JournalEntry | None:
        """`None` unless the run is a stored turn."""

    def follows_leaf(self, run_id: str) -> bool:
        """Whether it is a turn that was admitted without `branch_from`."""

    def add_operation(self, operation: JournalEntry, admission: Admission) -> None:
        """Store it with the admission's turn, dispatch record and blobs.

        A continuation takes over its predecessor's dispatch record, if that still has one.
        """

    def put_operation(self, operation: JournalEntry) -> None: ...

    def erase_dispatch(self, run_id: str) -> None: ...

    def open_job(self, session_id: str) -> Job | None:
        """Its unfinished job, of those that do more than read."""

    def put_job(self, job: Job) -> None: ...

    def drop_finished_jobs(self, added_before: int) -> None: ...
