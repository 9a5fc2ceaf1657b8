"""A task's runs: the turn that was asked for, and those that turnlog stored to continue it. These block."""

from collections.abc import Sequence

from turnlog.model.records import Run
from turnlog.model.states import RunStatus
from turnlog.storage.contract import Store

from .overlay import Overlay


def continuations(rows: Store | Overlay, owner: str, run: Run) -> list[Run]:
    """The run and all that continue it, in order."""
    chain = [run]
    while (name := chain[-1].next_run_id) and (following := rows.get_run(owner, name)):
        chain.append(following)
    return chain


def latest(rows: Store | Overlay, owner: str, run: Run) -> Run:
    return continuations(rows, owner, run)[-1]


def predecessors(rows: Store | Overlay, owner: str, run: Run) -> list[Run]:
    """The runs that this one continues, from the latest back to the one that was asked for."""
    chain = [run]
    while (name := chain[-1].continues_run_id) and (earlier := rows.get_run(owner, name)):
        chain.append(earlier)
    return chain[1:]


def whole_task(rows: Store | Overlay, owner: str, run: Run) -> list[Run]:
    """From the turn that was asked for to the last that continues it, whichever of them this is."""
    return [*reversed(predecessors(rows, owner, run)), *continuations(rows, owner, run)]


def answering(task: Sequence[Run]) -> Run:
    """The run that has the task's own answer: any before it were cut off, and any after it are fix rounds."""
    return next((run for run in task if run.status is RunStatus.COMPLETED), task[-1])
