"""Why a queued turn cannot start yet, and what the end of another run does to it.

A turn waits on other runs (`Run.waits_on`: its dependencies, and the turn before it in its session), for a time
(`Run.not_before`), and for its session and folder to be free. The first is changed by the transaction that stores an
end. The others are worked out from the machine's live runs and open jobs whenever they are needed.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import PurePosixPath
from typing import Protocol

from .access import Access
from .errors import Code, Failure
from .records import Run, Trigger
from .states import RunStatus


@dataclass(frozen=True, slots=True)
class Area:
    """Where work is done on a machine: in a session's worktree, or else in a folder. A folder holds no worktree."""

    folder: str | None
    worktree_of: str | None = None

    @staticmethod
    def of(run: Run) -> "Area":
        return Area(run.folder, run.worktree_of)

    def overlaps(self, other: "Area") -> bool:
        if self.worktree_of or other.worktree_of or not (self.folder and other.folder):
            return self.worktree_of is not None and self.worktree_of == other.worktree_of
        if self.folder == other.folder:
            return True
        one, two = PurePosixPath(self.folder), PurePosixPath(other.folder)
        return one.is_relative_to(two) or two.is_relative_to(one)


class OpenJob(Protocol):
    def holds_up(self, run: Run) -> bool: ...


class Wait(Enum):
    RUNS = auto()
    TIME = auto()
    SESSION = auto()
    JOB = auto()
    FOLDER = auto()


@dataclass(frozen=True, slots=True)
class Obstacle:
    kind: Wait
    run_ids: tuple[str, ...] = ()


def writers_in(area: Area, started: Iterable[Run], caller_run_id: str | None) -> list[Run]:
    """The started turns that may write there, but for the agents that `caller_run_id` and its own callers stand for."""
    others = {run.id: run for run in started}
    while caller := others.pop(caller_run_id or "", None):
        caller_run_id = caller.caller_run_id
    turns = (run for run in others.values() if run.trigger == Trigger.SUBAGENT)
    return [run for run in turns if run.access is not Access.READ and area.overlaps(Area.of(run))]


def obstacle(run: Run, started: Sequence[Run], jobs: Iterable[OpenJob], now: int) -> Obstacle | None:
    """What keeps a queued turn from starting, a lack of slots aside. `started` and `jobs` are its machine's."""
    if run.waits_on:
        return Obstacle(Wait.RUNS, run.waits_on)
    if run.not_before and now < run.not_before:
        return Obstacle(Wait.TIME)
    if own := tuple(other.id for other in started if other.session_id == run.session_id):
        return Obstacle(Wait.SESSION, own)
    if any(job.holds_up(run) for job in jobs):
        return Obstacle(Wait.JOB)
    if run.needs_folder and (writers := writers_in(Area.of(run), started, run.caller_run_id)):
        return Obstacle(Wait.FOLDER, tuple(writer.id for writer in writers))
    return None


def waiting_for(run: Run, held_by: Obstacle | None) -> str:
    """A queued run's `waitingFor`, which completes the words "It waits for"."""
    if held_by is None:
        return "a free slot on its machine"
    ids = ", ".join(held_by.run_ids)
    return {
        Wait.RUNS: f"{ids} to complete",
        Wait.TIME: f"the usage limit of {run.provider} to pass",
        Wait.SESSION: f"{ids} to end",
        Wait.JOB: "a job on its files, such as a revert, to end",
        Wait.FOLDER: f"its folder, in which {ids} may write",
    }[held_by.kind]


def waits_out_a_drain(run: Run) -> bool:
    """What an agent delegates still starts, since that agent's own turn may be unable to end before it."""
    return run.status is RunStatus.QUEUED and run.caller_run_id is None


def could_start_at(run: Run) -> int:
    """The earliest that a queued turn could have started. It expires if nobody claims it for an hour after that."""
    return max(run.created_at, run.ready_at or 0, run.not_before or 0)


def with_all_ahead(ids: Iterable[str], live: Mapping[str, Run]) -> set[str]:
    """These ids, and those of all that they wait on, directly or through others of `live`."""
    found, pending = set[str](), list(ids)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += live[name].waits_on if name in live else ()
    return found


def is_parked(run: Run, live: Mapping[str, Run], now: int) -> bool:
    """Whether it waits, directly or through others, for a time or for a run that is not among these."""
    return any(name not in live or (live[name].not_before or 0) > now for name in with_all_ahead([run.id], live))


def last_in_line(live: Sequence[Run]) -> tuple[str, ...]:
    """The runs at the end of a session's queue, on which a new turn waits. One being stopped is left out."""
    awaited = {name for run in live for name in run.waits_on}
    return tuple(run.id for run in live if run.id not in awaited and run.stop_requested_at is None)


def at_the_front(live: Sequence[Run]) -> list[Run]:
    """Those of a session's live runs that wait on none of the others."""
    ids = {run.id for run in live}
    return [run for run in live if ids.isdisjoint(run.waits_on)]


def dependency_failure(ended: Run) -> Failure | None:
    """Why what waits on this run, which has no continuation, must not start. `None` if it may."""
    if ended.status is RunStatus.COMPLETED:
        return never_sent(ended.id, "ended with checks that did not pass") if ended.fails_checks else None
    if ended.error and ended.error.code is Code.DEPENDENCY_FAILED:
        return ended.error  # it names the first cause
    how = "failed" if ended.status is RunStatus.FAILED else "was stopped"
    return never_sent(ended.id, f"{how} ({ended.error.code})" if ended.error else how)


def never_sent(cause_id: str, what_it_did: str) -> Failure:
    message = f"This prompt was never sent: it depended on {cause_id}, which {what_it_did}. "
    return Failure(Code.DEPENDENCY_FAILED, message + "Deal with that, then send the prompt again.")


def after_end(waiter: Run, ended: Run) -> Run:
    """A queued turn once another has ended, given that this is no `dependency_failure` for it."""
    if ended.id in waiter.waits_on:
        ids = (ended.next_run_id if name == ended.id else name for name in waiter.waits_on)
        return replace(waiter, waits_on=tuple(dict.fromkeys(filter(None, ids))), ready_at=ended.finished_at)
    if waiter.waits_on or ended.started_at is None or ended.machine_id != waiter.machine_id:
        return waiter
    # The run of a process that died held its session and its folder until it was found, but its slot no longer.
    freed_at = ended.finished_at if obstacle(replace(waiter, not_before=None), [ended], (), 0) else None
    return replace(waiter, ready_at=max(waiter.ready_at or 0, freed_at or ended.last_activity_at or 0))
