"""The Store contract: whole domain transactions, each scoped to an owner.

Every method blocks and is thread-safe, so async code calls it in a worker thread. Each is atomic, and a write that
is repeated exactly, as after a lost acknowledgement, changes nothing more. A store that cannot be reached,
read or written raises `storage_unavailable`, and works again once the cause is gone.

Owners share nothing: two may use the same id, operation key or digest. A session's `last_run_status` is always
that of its last run, and its `updated_at` rises to each of its runs' `created_at` and `finished_at`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import tzinfo
from typing import TYPE_CHECKING

from turnlog.model.calls.groups import call_place, grouped
from turnlog.model.diffs import SessionDiff, StoredDiff
from turnlog.model.errors import TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.machines import Machine
from turnlog.model.queries import (
    CallFilter,
    CallGroup,
    CallGroupBy,
    CallRow,
    Chunk,
    Group,
    GroupBy,
    GroupWindow,
    RunDetail,
    RunFilter,
    RunPage,
    SessionFilter,
    TreeLink,
    Window,
    group_key,
    walk,
)
from turnlog.model.records import Answer, Interaction, Part, Receipt, Run, Session, Worktree
from turnlog.model.spending.prices import Uncosted, lacks_cost
from turnlog.model.turns import Admission, Admitted, Job, JobResult, Submit, Turn
from turnlog.model.updates import RunUpdate

if TYPE_CHECKING:
    from .auth import AuthStore
    from .imports import ImportStore

_ALL_ROWS = 2**31 - 1

EVERYTHING = "*"
"""The topic that stands for changes whose own topics were lost or were too many."""


class StorageFull(TurnlogError):
    """The kind of `storage_unavailable` that deleting something else may cure."""


class HistoryStore(ABC):
    """Runs and what happened inside them."""

    @abstractmethod
    def record(self, owner: str, updates: Sequence[RunUpdate]) -> None:
        """Apply updates in order, in one transaction. One is dropped unless its run is there and it `applies`.

        - The run's own fields change as `updates.updated` says. It is `waiting` while it has a pending
          interaction. The store keeps `tool_call_count`, `had_interaction` and `needed_user`.
        - A tool call is added or replaced by id, but keeps its first terminal status; once it has one, an update
          that says `running` is dropped. An interaction is added, and keeps its first answer. A call or an
          interaction whose id belongs to another run is dropped.
        - Of an append, only what lies past the stored size is written. One that would leave a gap is dropped.
          An empty one still makes its part exist.
        - Each of its `diffs` is kept as by `put_diff`.
        - A run that is `opened` in a session must find it there and idle (`not_found`, `busy`), though a revert
          may go ahead of queued turns. The session changes as `lifecycle.session_with_run` says.
        - An `end` seals the run: running calls (with no `finished_at`) and pending interactions (at the run's
          end) become `cancelled`, the dispatch record is erased, an open operation fails (and the revision
          rises), the session's live run and last status follow, a turn that was waiting to interrupt this one
          and follows the leaf gets the leaf as its parent, and live runs that it called are asked to stop, as
          by `request_stop`, unless they are `relayed`.
        - With a turn's end, its `continuation` is admitted and takes over the dispatch record. Queued turns change
          as `waiting.after_end` says, and those that waited on it are cancelled after a `dependency_failure`.
        """

    @abstractmethod
    def get_run(self, owner: str, run_id: str) -> Run | None: ...

    @abstractmethod
    def get_detail(self, owner: str, run_id: str, *, chars: int, calls: int, call_chars: int) -> RunDetail | None:
        """With up to `chars` of prompt and result, and the latest `calls` tool calls and interactions."""

    @abstractmethod
    def list_runs(self, owner: str, where: RunFilter, window: Window, *, count: bool = False) -> RunPage:
        """By (`created_at`, `id`). The count ignores the window."""

    @abstractmethod
    def group_runs(self, owner: str, where: RunFilter, by: GroupBy, zone: tzinfo) -> list[Group]:
        """By key, bytewise, with `None` last. Costs are summed to 9 decimals."""

    def run_values(self, owner: str, fields: Collection[str]) -> dict[str, list[str]]:
        """For each of these text fields, the values that runs have, sorted. An empty one is left out."""
        runs = [row.run for row in self.list_runs(owner, RunFilter(), Window(limit=_ALL_ROWS)).rows]
        return {field: sorted({str(value) for run in runs if (value := getattr(run, field))}) for field in fields}

    @abstractmethod
    def list_calls(self, owner: str, where: CallFilter, window: Window, *, chars: int) -> list[CallRow]:
        """By (`started_at`, `id`), with up to `chars` of each payload.

        Here and in `get_detail`, a payload whose log is damaged gives what can be read, as not whole.
        """

    def group_calls(
        self, owner: str, where: CallFilter, by: CallGroupBy, zone: tzinfo, window: GroupWindow
    ) -> list[CallGroup]:
        """In the order of `model.calls.groups.ranked`. A store may order groups that tie in a way of its own."""
        rows = walk(lambda page: self.list_calls(owner, where, page, chars=0), lambda row: call_place(row.call))
        return grouped((row.call for row in rows), by, zone, window)

    def sum_uncosted(
        self, owner: str, where: RunFilter, by: GroupBy, zone: tzinfo
    ) -> Sequence[tuple[str | None, Uncosted]]:
        """The usage that `lacks_cost`, each with its group's key. A group and a model may come many times."""
        rows = walk(
            lambda window: self.list_runs(owner, where, window).rows, lambda row: (row.run.created_at, row.run.id)
        )
        return [
            (group_key(run, by, zone), Uncosted(run.model, 1, usage))
            for run in (row.run for row in rows)
            if run.model and (usage := run.counted_usage) and lacks_cost(usage)
        ]

    @abstractmethod
    def read_part(self, owner: str, subject_id: str, part: Part, offset: int, size: int) -> Chunk | None:
        """Up to `size` bytes of a run's or a tool call's part; `None` if it has no such part.

        A damaged log is `storage_unavailable`, not retryable, for that part alone.
        """

    @abstractmethod
    def get_interaction(self, owner: str, interaction_id: str) -> Interaction | None: ...

    @abstractmethod
    def list_interactions(self, owner: str, run_id: str) -> list[Interaction]:
        """Oldest first."""

    @abstractmethod
    def get_session(self, owner: str, session_id: str) -> Session | None: ...

    @abstractmethod
    def list_sessions(self, owner: str, where: SessionFilter, window: Window) -> list[Session]:
        """By (`created_at`, `id`)."""

    def list_links(self, owner: str, session_id: str) -> list[TreeLink]:
        """Of all of the session's runs, oldest first."""
        every = Window(limit=_ALL_ROWS, descending=False)
        return [TreeLink.of(row.run) for row in self.list_runs(owner, RunFilter(session_id=session_id), every).rows]

    def runs_with_part(self, owner: str, session_id: str, part: Part) -> list[Run]:
        """The session's runs that hold this part or, being live, may come to. Newest first."""
        rows = self.list_runs(owner, RunFilter(session_id=session_id), Window(limit=_ALL_ROWS)).rows
        return [row.run for row in rows if row.run.live or self.read_part(owner, row.run.id, part, 0, 1)]

    def list_diffs(self, owner: str, session_id: str) -> list[StoredDiff]:
        """The session's latest diffs, from the one that was put last. A store that keeps none has none."""
        return []

    def read_diff(self, owner: str, session_id: str, diff_id: str, offset: int, size: int) -> Chunk | None:
        """Up to `size` bytes of one of them; `None` if it is not, or no longer, kept."""
        return None

    @abstractmethod
    def find_ids(self, owner: str, fragment: str, limit: int, kinds: Collection[Prefix] = ()) -> list[str]:
        """Ids of runs, sessions, interactions and tool calls that hold `fragment`, sorted. It may scan.

        With `kinds`, it looks only among those.
        """

    @abstractmethod
    def live_runs(self, owner: str, machine_id: str | None = None) -> list[Run]:
        """Oldest first."""


class TurnStore(ABC):
    """The steps of a delegated turn, and the requests that act on one."""

    @abstractmethod
    def replay(self, owner: str, submit: Submit) -> Admitted | None:
        """The run that this submit already became, if any.

        With a key, `turns.check_same_submit` decides, and a run that has since been deleted is `not_found`.
        Without one, `turns.replays_by_content` decides, on the client's newest operation with that fingerprint.
        """

    @abstractmethod
    def admit_turn(self, owner: str, admission: Admission) -> Admitted:
        """Replay, or else store the session, the queued run, its blobs, dispatch record and open operation.

        Refusals, in this order: a missing session, or a `branch_from` outside it (`not_found`); a live run or an
        unfinished job in the session (`busy`); a stale revision (`conflict`); `limits.QUEUED_RUNS` runs queued
        (`limit_exceeded`). With `interrupt`, one live turn is no refusal: it is asked to stop, as by
        `request_stop`, what is queued behind it is cancelled, and the new run follows it. With `queue`, nothing is
        `busy`, and the run waits on the last of the session's live runs.

        The run also waits on the turn's live dependencies. One that is missing is `not_found`, and after one that
        has ended badly the run is stored as cancelled.

        An admission whose run is already stored is a replay too. Keys and the queue's limit are the owner's.

        The session takes the run's provider, access and workspace and the turn's profile, and the run becomes
        its last one.
        """

    @abstractmethod
    def claim_turns(
        self,
        owner: str,
        machine_id: str,
        lease_id: str,
        max_running: int,
        only: Collection[str] | None = None,
    ) -> list[Run]:
        """Start what `turns.claimable` allows under this lease, and return all of the machine's live runs.

        A run that starts is `running`, with `started_at` and `last_activity_at` set to now.
        Returning them all, oldest first, is what makes a lost acknowledgement harmless.
        """

    @abstractmethod
    def get_turn(self, owner: str, run_id: str) -> Turn | None: ...

    @abstractmethod
    def get_dispatch(self, owner: str, run_id: str) -> bytes | None:
        """`None` once the run has ended or, unless its turn has an `on_limit`, was dispatched."""

    @abstractmethod
    def get_blob(self, owner: str, digest: str) -> bytes:
        """Checked against its digest: one that is missing or damaged is `storage_unavailable`, not retryable."""

    @abstractmethod
    def mark_dispatched(self, owner: str, run_id: str, lease_id: str) -> bool:
        """Set `dispatched_at`, once, and erase the dispatch record unless the turn has an `on_limit`.

        False, with no change, unless the run is live, is this lease's and was not asked to stop.
        """

    @abstractmethod
    def cut_over(self, owner: str, run_id: str) -> bool:
        """Commit the run's open operation, make the run the leaf and raise the revision.

        True if the operation is now committed. False if it had failed, or is missing.
        """

    @abstractmethod
    def request_stop(self, owner: str, run_id: str) -> Run | None:
        """Stamp a live run's `stop_requested_at`, once. A run that is still `queued` ends here, `cancelled`.

        For a run that has been continued, this stops and returns the last of its continuations.
        """

    @abstractmethod
    def answer_interaction(self, owner: str, interaction_id: str, answer: Answer) -> Interaction | None:
        """Answer it if it is pending, and return it as it then stands. The run waits while others are open."""

    @abstractmethod
    def session_grants(self, owner: str, session_id: str) -> frozenset[str]:
        """The `grants` of the session's interactions that were answered `allow_session`."""

    @abstractmethod
    def set_worktree(self, owner: str, session_id: str, worktree: Worktree | None) -> None: ...

    def move_session(self, owner: str, session_id: str, folder: str, resume_command: str | None) -> None:
        """Set its `folder` and `resume_command`, and nothing else."""
        raise NotImplementedError

    def amend_receipt(self, owner: str, run_id: str, receipt: Receipt, diff: str | None) -> None:
        """Give an ended run the receipt and the diff that could not be made as it ended.

        Nothing changes unless its receipt has no `files`.
        """
        raise NotImplementedError

    def put_diff(self, owner: str, diff: SessionDiff) -> None:
        """Make it its session's newest diff, if the session exists. Only the latest `KEPT_DIFFS` stay.

        A diff whose id is already kept keeps its text, so that its pages do not shift.
        """
        raise NotImplementedError

    @abstractmethod
    def add_job(self, owner: str, job: Job) -> Job:
        """Store it, or return the session's unfinished job with the same `request`.

        `not_found` without the session; `busy` as `lifecycle.check_job` says. A job `to_server` has no session.
        A job that `reads_only` is never refused as busy, and keeps nothing else from being stored.
        A job whose id is stored is returned as it stands. Finished ones added over an hour ago are dropped here.
        """

    @abstractmethod
    def open_jobs(self, owner: str, machine_id: str) -> list[Job]:
        """The machine's unfinished jobs, oldest first."""

    @abstractmethod
    def claim_job(self, owner: str, job_id: str, lease_id: str, previous: str | None) -> bool:
        """Take an unfinished job whose lease is `previous`. True if it is now this lease's."""

    @abstractmethod
    def finish_job(self, owner: str, job_id: str, result: JobResult) -> None:
        """The first result wins. A job outlives its session."""

    def withdraw_job(self, owner: str, job_id: str, result: JobResult) -> bool:
        """Finish a job that nobody has claimed. True if that was in time."""
        return False

    @abstractmethod
    def get_job(self, owner: str, job_id: str) -> Job | None: ...

    @abstractmethod
    def announce(self, owner: str, machine: Machine) -> None:
        """Add or replace it by id."""

    @abstractmethod
    def list_machines(self, owner: str) -> list[Machine]:
        """By name, then id."""

    @abstractmethod
    def forget_machine(self, owner: str, machine_id: str) -> None:
        """Remove its announcement alone."""


@dataclass(frozen=True, slots=True)
class Footprint:
    """What can be deleted as one: a whole session, or a run that has none."""

    id: str
    updated_at: int
    """The session's, or when the run ended."""
    workspace: str | None
    runs: int
    size: int
    """The bytes of its parts, its tool calls' payloads, its attachments and its session's diffs."""


class UpkeepStore(ABC):
    """Deleting and rewriting history."""

    @abstractmethod
    def owners(self, *, live: bool = False) -> list[str]:
        """Those who have runs, or live ones, sorted. The one read that crosses owners, for upkeep alone."""

    @abstractmethod
    def footprints(self, owner: str, window: Window) -> list[Footprint]:
        """Idle sessions and ended runs without one, by (`updated_at`, `id`)."""

    @abstractmethod
    def delete(self, owner: str, ids: Sequence[str]) -> list[str]:
        """Delete sessions, and runs that have none, with all their parts, diffs, index entries and unshared blobs.

        Returns the ids that it deleted, in the order given. What is missing, is live, has a live run or is a run
        of a session is passed over. Operations that have a key, and jobs, stay.
        """

    @abstractmethod
    def rewrite(self, owner: str, run_id: str, redact: Callable[[str], str]) -> bool:
        """Pass every text of an ended run, of its children and its session's title through `redact`.

        That is the fields that `model.rewriting` names, every part, and the index. A part is passed whole, and
        a tool call's arguments and a run's words as `rewritten_part` says. A session's diffs go with its last run.
        True if anything changed.
        """

    def rewrite_requests(self, owner: str, redact: Callable[[str], str]) -> int:
        """The same for all jobs, and for the journal entries and turns of runs that are not live. Returns how many
        changed. They can outlive their runs, so `rewrite` does not reach them. A key goes on finding its entry.
        """
        return 0

    def making_room(self) -> AbstractContextManager[None]:
        """Put around whatever deletes. On a disk that is nearly full, it lends the space that the store set aside."""
        return nullcontext()

    def needs_backfill(self) -> bool:
        """Whether some runs, of any owner, cannot be found yet by their agent's words and their error."""
        return False

    def backfill(self) -> bool:
        """Bring a few more earlier runs up to date, those first, in short transactions. True while some are left."""
        return False

    def find_damage(self) -> list[str]:
        """Name each record, of any owner, that cannot be read. It reads them all.

        Other reads give a placeholder that says `damaged` in such a record's place, and it can still be deleted.
        """
        return []

    @abstractmethod
    def compact(self) -> None:
        """Give back the space of what was deleted or rewritten, and leave none of its text on disk."""


class Store(HistoryStore, TurnStore, UpkeepStore):
    shared: bool = False
    """Whether other machines can use it too."""
    hasty: bool = False
    """Unused. It stays because 0.1.0 had it."""
    run_filters: Collection[str] = (
        *("query", "status", "trigger", "name", "provider", "workspace", "client", "path", "since", "until"),
        *("session_id", "caller_run_id", "conversation_id", "had_interaction"),
    )
    """The fields of `RunFilter` that it applies. A query that uses another is refused as `unsupported`.

    This and the next two default to what 0.1.0 had, and so never grow.
    """
    call_filters: Collection[str] = (
        "query",
        "run_id",
        "session_id",
        "name",
        "kind",
        "status",
        "path",
        "since",
        "until",
    )
    groupings: Collection[str] = ("status", "provider", "model", "workspace", "client", "name", "day")

    @property
    @abstractmethod
    def auth(self) -> "AuthStore": ...

    @property
    @abstractmethod
    def imports(self) -> "ImportStore": ...

    @abstractmethod
    def now(self) -> int:
        """The store's clock, which all its machines share. It does not block. Every stored time comes from it."""

    @abstractmethod
    def subscribe(self, listener: Callable[[str], None]) -> Callable[[], None]:
        """Call `listener`, on any thread, after each commit of any process. Returns what unsubscribes it.

        It gets each topic that the commit touched, or `EVERYTHING`. The topics are the ids of changed runs and
        jobs, and a machine's id when a run or job of it was added, a run or job of it ended, a run of it
        began to wait or waited on one that ended, or a stop or an answer was stored for it. Delivery is quick but not
        certain: keep a slow poll beside it. A `relayed` run never touches its machine's topic, and the commit that
        opens it has the topic `tool` in place of its id.
        """

    @abstractmethod
    def close(self) -> None:
        """Wait for the calls already entered. Later ones are `storage_unavailable`."""
