"""What a backend gives to the shared transactions."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from turnlog.model.clock import Clock
from turnlog.model.lifecycle import no_session
from turnlog.model.records import Interaction, Part, Run, Session, ToolCall
from turnlog.model.turns import Admission, Job, JournalEntry
from turnlog.model.updates import CallUpdate, RunEnd


class UnitOfWork(ABC):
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

    @abstractmethod
    def session(self, session_id: str) -> Session | None: ...

    @abstractmethod
    def put_session(self, session: Session) -> None: ...

    @abstractmethod
    def run(self, run_id: str) -> Run | None: ...

    @abstractmethod
    def unlocked_runs(self, ids: Collection[str]) -> list[Run]:
        """Those of these runs that no other transaction holds. It does not wait for the others."""

    @abstractmethod
    def live_runs(self, *, session_id: str | None = None, caller_run_id: str | None = None) -> list[Run]:
        """Those of one session, or those that one run called, oldest first."""

    @abstractmethod
    def add_run(self, run: Run, prompt: str | None) -> None:
        """Call it before the run's session is changed to name it."""

    @abstractmethod
    def put_run(self, run: Run) -> None: ...

    @abstractmethod
    def call(self, call_id: str) -> ToolCall | None: ...

    @abstractmethod
    def running_calls(self, run_id: str) -> list[ToolCall]: ...

    @abstractmethod
    def put_call(self, run_id: str, update: CallUpdate) -> None: ...

    @abstractmethod
    def interaction(self, interaction_id: str) -> Interaction | None: ...

    @abstractmethod
    def pending_interactions(self, run_id: str) -> list[Interaction]: ...

    @abstractmethod
    def put_interaction(self, run_id: str, interaction: Interaction) -> None: ...

    @abstractmethod
    def part_size(self, run_id: str, part: Part) -> int: ...

    @abstractmethod
    def append(self, run_id: str, part: Part, data: bytes) -> None: ...

    @abstractmethod
    def close_parts(self, run_id: str, end: RunEnd) -> None:
        """Store the result and the receipt. Nothing is appended after this."""

    @abstractmethod
    def count_queued(self) -> int:
        """The runs that were queued when this unit of work began."""

    @abstractmethod
    def operation(self, run_id: str) -> JournalEntry | None:
        """`None` unless the run is a stored turn."""

    @abstractmethod
    def follows_leaf(self, run_id: str) -> bool:
        """Whether it is a turn that was admitted without `branch_from`."""

    @abstractmethod
    def add_operation(self, operation: JournalEntry, admission: Admission) -> None:
        """Store it with the admission's turn, dispatch record and blobs."""

    @abstractmethod
    def put_operation(self, operation: JournalEntry) -> None: ...

    @abstractmethod
    def erase_dispatch(self, run_id: str) -> None: ...

    @abstractmethod
    def open_job(self, session_id: str) -> Job | None: ...

    @abstractmethod
    def put_job(self, job: Job) -> None: ...

    @abstractmethod
    def drop_finished_jobs(self, added_before: int) -> None: ...
