"""`apply` and `discard`."""

import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.lifecycle import outlives_discard
from turnlog.model.records import FileChange, Session, SessionOutcome
from turnlog.model.text import counted
from turnlog.model.turns import Job, JobResult
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store

from .job_runs import JobRun, file_lines
from .session_diffs import SessionDiffs
from .snapshots.active_runs import ActiveRuns
from .snapshots.file_state import Edits, named, same
from .snapshots.patches import describe
from .undo.atomic_edits import AtomicEdits, EditBatch, bookkeeping
from .verdicts import Verdicts
from .worktrees import applying
from .worktrees.checkouts import Worktrees, refuse_guest
from .worktrees.left_behind import LeftBehind, left_behind
from .worktrees.removal import Removal
from .worktrees.work import Work, edits_id

_NOTHING = "There was nothing new to apply."
_STALE = (
    "Nothing was applied: the session's diff is not the expected one. Its worktree has changed since that was read. "
    "Read the diff again, and then apply."
)


class WorktreeJobs:
    def __init__(
        self,
        store: Store,
        redactor: Redactor,
        active_runs: ActiveRuns,
        atomic_edits: AtomicEdits,
        worktrees: Worktrees,
        removal: Removal,
        session_diffs: SessionDiffs,
        verdicts: Verdicts,
    ) -> None:
        self._store = store
        self._redactor = redactor
        self._active_runs = active_runs
        self._atomic_edits = atomic_edits
        self._worktrees = worktrees
        self._removal = removal
        self._session_diffs = session_diffs
        self._verdicts = verdicts

    def apply(self, owner: str, job: Job, session: Session, workspace: Path) -> JobResult:
        with self._active_runs.lock():
            record = self._worktrees.existing(session)
            if (earlier := self._atomic_edits.finished(session.id, job.id)) is None:
                self._active_runs.check_idle(owner, job.machine_id, workspace, record.root)
                self._atomic_edits.recover(workspace, record.root)
            # The id and the merge both come from these saved contents, so no later edit can slip in between them.
            work = self._worktrees.work(session, whole=True)
            if earlier is None and job.expected_diff not in (None, work.diff_id()):
                if job.expected_diff != record.applied_diff:
                    raise TurnlogError(Code.CONFLICT, _STALE)
                rest = "Newer changes are waiting: read the diff again." if work.inside else _NOTHING
                return JobResult(note=f"That diff has already been applied. {rest}")
            # A job that is being finished for a process that died has passed the gate.
            checked = (
                self._verdicts.gate(owner, session, record.root / record.prefix, force=job.force or bool(earlier))
                if work.inside
                else None
            )
            objects = self._worktrees.objects(session.id)
            edits = earlier.edits if earlier else applying.plan(work, objects).checked(workspace)
            # Whatever can fail comes before the first write, so that an error always means that nothing was applied.
            left, notes = left_behind(work), [] if edits else [_NOTHING]
            left_out = self._verdicts.left_out(session, work.by_own_steps, "apply") if edits else None
            notes += filter(None, [checked, left_out, self._unchecked_merges(session, work, edits)])
            if phrases := "; ".join(left.phrases()):
                notes.append(f"Not applied, and still in {record.root}: {phrases}.")
            diff_id = work.diff_id() if job.dry_run else None
            result = JobResult(files=self._listed(session, edits), diff_id=diff_id, note=self._note(notes))
            if job.dry_run:
                return result
            if earlier is None:
                self._worktrees.stage(session.id, applying.applied(work, left) if work.inside else record)
                batch = EditBatch(job_id=job.id, session_id=session.id, folder=str(workspace), edits=edits)
                self._atomic_edits.perform(batch)
            with bookkeeping():
                self._worktrees.promote(session.id)
                self._worktrees.note_deliveries(record.workspace)
        with suppress(TurnlogError, OSError):  # for readers who cannot reach this machine
            self._session_diffs.keep(owner, session.id, self._worktrees.work(session, whole=False))
        if edits or work.inside:
            _job_run(job, result, SessionOutcome.APPLIED, work.contents_id()).record(self._store, owner, job, session)
        return result

    def _discarded(self, owner: str, job: Job, session: Session, result: JobResult, drops_work: bool) -> JobResult:
        if session.worktree:
            seen = self._store.get_session(owner, session.id) or session
            stands = seen.landing if outlives_discard(seen, drops_work=drops_work) else None
            run = replace(_job_run(job, result, SessionOutcome.DISCARDED, edits_id({})), stands=stands)
            run.record(self._store, owner, job, session)
        self._store.set_worktree(owner, session.id, None)
        return result

    def _unchecked_merges(self, session: Session, work: Work, edits: Edits) -> str | None:
        inside = work.inside
        merged = [path for path, edit in edits.items() if path in inside and not same(edit.after, inside[path].after)]
        if not (merged and self._verdicts.last(session)):
            return None
        return f"Merged with changes in the workspace, and so changed since they were checked: {named(merged)}."

    def discard(self, owner: str, job: Job, session: Session) -> JobResult:
        refuse_guest(session)
        if not (session.isolated or session.damaged):
            raise TurnlogError(
                Code.INVALID_REQUEST, f"{session.id} has no worktree to discard. To undo a run's changes, revert it."
            )
        if session.machine_id != job.machine_id:
            note = "Its machine is not known here, so the worktree's files and branch stay there."
            return self._discarded(owner, job, session, JobResult(note=note), drops_work=True)
        files: tuple[FileChange, ...] = ()
        work, left, ignored = None, None, []
        with self._removal.idle(owner, session):
            with suppress(TurnlogError, OSError):  # a worktree that is broken can still be discarded
                work = self._worktrees.remaining_work(session)
                files = self._listed(session, work.inside)
                ignored, left = _ignored(work), left_behind(work)
                if work.record.present:
                    self._session_diffs.keep(owner, session.id, work)
            self._worktrees.take_away(session.id)
        branch_stays = self._worktrees.remove(session.id)
        if work and left:
            left = left.without_those_of_its_branch(work.record) if branch_stays else left
            notes = _dropped(left, ignored, has_files=bool(files))
        else:
            notes = ["Its changes could not be listed." if session.worktree else _without_worktree(session)]
        notes += filter(None, [branch_stays])
        drops_work = left is None or bool(files or left.commits)
        crashpoints.reached("discard.removed")
        return self._discarded(owner, job, session, JobResult(files=files, note=self._note(notes)), drops_work)

    def _listed(self, session: Session, edits: Edits) -> tuple[FileChange, ...]:
        return describe(edits, self._worktrees.objects(session.id), self._redactor).files

    def _note(self, notes: list[str]) -> str | None:
        return self._redactor.text(" ".join(notes)) or None


def _job_run(job: Job, result: JobResult, outcome: SessionOutcome, contents: str) -> JobRun:
    summary = f"{outcome.capitalize()} the changes to {counted(len(result.files), 'file')}."
    return JobRun(
        title=f"{job.kind.capitalize()} the session's work",
        result=f"{summary} {result.note or ''}".rstrip(),
        outcome=outcome,
        contents=contents,
        lines=file_lines(result.files),
    )


def _dropped(left: LeftBehind, ignored: list[str], *, has_files: bool) -> list[str]:
    """What a discard has dropped besides the session's diff, and how to get its commits back."""
    notes = [f"Dropped too: {dropped}."] if (dropped := "; ".join([*left.phrases(), *ignored])) else []
    if has_files and left.commits_in_diff:
        restore = shlex.join(["git", "branch", left.branch, left.commits_in_diff[0][:12]])
        notes.append(f"No other branch has its commits. Until git prunes them, `{restore}` restores them.")
    return notes


def _without_worktree(session: Session) -> str:
    if session.landing and session.landing.outcome is SessionOutcome.DISCARDED:
        return "It had no worktree: that was discarded earlier, and the session's discard run lists what was dropped."
    return "It had no worktree."


def _ignored(work: Work) -> list[str]:
    record = work.record
    paths = set(record.start.baseline.ignored()).difference(work.edits) if record.start and record.present else ()
    return [f"ignored files ({named(paths)})"] if paths else []
