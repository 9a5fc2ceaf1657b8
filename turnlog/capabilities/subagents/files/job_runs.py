"""Recording a job as a run of its session. It is one update, so none is left live, and a repeat is harmless."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from turnlog.capabilities.history.record.receipts import receipt_of
from turnlog.capabilities.history.record.recorder import title_of
from turnlog.model.errors import Failure
from turnlog.model.ids import Prefix, derived_id
from turnlog.model.records import FileChange, Landing, Part, Run, Session, SessionOutcome, ToolCall, ToolKind
from turnlog.model.states import CallStatus, RunStatus
from turnlog.model.turns import Job
from turnlog.model.updates import Append, CallUpdate, RunEnd, RunUpdate
from turnlog.storage.contract import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    """One that a job has run, redacted."""

    name: str
    line: str
    exit_code: int | None
    output: str
    started_at: int
    finished_at: int


def run_id_of(job: Job) -> str:
    return derived_id(Prefix.RUN, job.created_at, job.id)


def run_of(job: Job, title: str, workspace: str | None, folder: str | None) -> Run:
    return Run(
        id=run_id_of(job),
        status=RunStatus.RUNNING,
        trigger=job.kind.value,
        title=title_of(title),
        created_at=job.created_at,
        started_at=job.created_at,
        session_id=job.session_id,
        workspace=workspace,
        client=job.client,
        client_id=job.client_id,
        folder=folder,
        machine_id=job.machine_id,
        lease_id=job.lease_id,
    )


def file_lines(files: Iterable[FileChange]) -> list[str]:
    return [f"{file.change} {f'{file.old_path} -> ' if file.old_path else ''}{file.path}" for file in files]


@dataclass(frozen=True, slots=True, kw_only=True)
class JobRun:
    """What an apply, a discard, a commit or a publish did. All its text is redacted."""

    title: str
    result: str | None = None
    error: Failure | None = None
    outcome: SessionOutcome | None = None
    contents: str = ""
    """What the outcome is of, as in `SessionDiff`."""
    stands: Landing | None = None
    """An earlier outcome that stays, with its time and client."""
    facts: dict[str, str] | None = None
    """For its `trigger_meta`."""
    lines: Sequence[str] = ()
    commands: Sequence[Command] = ()
    commit: str | None = None
    """The one that it made."""

    def record(self, store: Store, owner: str, job: Job, session: Session) -> None:
        if session.damaged:
            return
        run = replace(run_of(job, self.title, session.workspace, session.folder), trigger_meta=self.facts or None)
        now = max(store.now(), run.created_at)
        lines = [*self.lines, *(f"[{each.name}] {each.line}\n{each.output}".rstrip("\n") for each in self.commands)]
        status = RunStatus.FAILED if self.error else RunStatus.COMPLETED
        landing = self.stands or (Landing(self.outcome, now, job.client, "") if self.outcome else None)
        calls = tuple(_call(run, number, each) for number, each in enumerate(self.commands))
        receipt = receipt_of((each.call for each in calls), Counter(each.call.status for each in calls))
        update = RunUpdate(
            run_id=run.id,
            at=now,
            opened=run,
            prompt=self.title,
            calls=calls,
            appends=(Append(Part.OUTPUT, 0, "".join(f"{line}\n" for line in lines)),),
            landing=landing and replace(landing, contents=self.contents),
            end=RunEnd(
                status=status,
                finished_at=now,
                result=self.result,
                error=self.error,
                receipt=replace(receipt, commits=(self.commit,)) if self.commit else None,
            ),
        )
        store.record(owner, [update])


def _call(run: Run, number: int, command: Command) -> CallUpdate:
    call = ToolCall(
        id=derived_id(Prefix.CALL, command.started_at, run.id, number),
        run_id=run.id,
        name=command.name,
        kind=ToolKind.EXECUTE,
        title=command.line,
        status=CallStatus.COMPLETED if command.exit_code == 0 else CallStatus.FAILED,
        exit_code=command.exit_code,
        started_at=command.started_at,
        finished_at=command.finished_at,
    )
    return CallUpdate(call, result=command.output)
