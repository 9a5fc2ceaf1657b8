"""One go at a job that runs commands. Its progress is on disk, so that the next process repeats nothing."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import anyio

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.processes.steps import StepResult, run_step
from turnlog.capabilities.subagents.processes.survivors import end_survivors
from turnlog.model.clock import Clock
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.events import Called
from turnlog.model.turns import Job

from ..job_runs import Command, run_id_of
from ..snapshots.folder import load, save
from ..undo.atomic_edits import bookkeeping
from .staging import CommitSelection

_SECONDS = 600
_SAID_CHARS = 600


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    commands: list[Command] = field(default_factory=list)
    selection: CommitSelection | None = None
    """Set just before `git commit` is started, on top of `parent`."""
    parent: str | None = None
    commit: str | None = None
    """The commit that the job made."""
    sent: list[str] | None = None
    """The commits that the remote lacked, each with its subject. Set just before the push."""
    pushed: bool = False
    notes: list[str] = field(default_factory=list)
    failure: Failure | None = None


class Attempt:
    def __init__(self, job: Job, path: Path, environment: Mapping[str, str], redactor: Redactor, clock: Clock) -> None:
        self.job = job
        self.environment = environment
        self.redactor = redactor
        self._path = path
        self._clock = clock
        if earlier := load(Progress, path):
            end_survivors({run_id_of(job)})
        self.progress = earlier or Progress()

    def keep(self, progress: Progress) -> None:
        self.progress = progress
        with bookkeeping():
            save(self._path, progress, synced=True)

    def note(self, text: str | None) -> None:
        if text and (text := self.redactor.text(text)) not in self.progress.notes:
            self.progress = replace(self.progress, notes=[*self.progress.notes, text])

    def run(
        self,
        name: str,
        command: Sequence[str],
        folder: Path,
        variables: Mapping[str, str],
        *,
        stdin: str = "",
        shown: Sequence[str] = (),
    ) -> StepResult:
        """Under the guard. It is kept for the job's run, as `shown` if that is given."""
        began, environment = self._clock(), {**self.environment, **variables}
        step = partial(run_step, seconds=_SECONDS, run_id=run_id_of(self.job), emit=lambda _: None, stdin=stdin)
        result = anyio.run(step, Called(key=name), command, folder, environment)
        done = Command(
            name=name,
            line=self.redactor.text(shlex.join(shown or command)),
            exit_code=result.exit_code,
            output=self.redactor.text(result.output),
            started_at=began,
            finished_at=self._clock(),
        )
        self.keep(replace(self.progress, commands=[*self.progress.commands, done]))
        return result

    def failed(self, what: str, advice: str, code: Code = Code.CONFLICT) -> TurnlogError:
        """The error for the command that was run last."""
        last = self.progress.commands[-1]
        said = " ".join(" ".join(line for line in last.output.splitlines() if not line.startswith("hint:")).split())
        said = said if len(said) <= _SAID_CHARS else f"…{said[-_SAID_CHARS:]}"
        how = f"It said: {said}" if said else f"Its exit code was {last.exit_code}."
        return TurnlogError(code, f"{what} {how} {advice} The output is in {run_id_of(self.job)}.")
