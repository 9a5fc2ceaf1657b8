"""Runs a workspace's checks after a turn, or finds that their last verdict still holds for the folder."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from anyio.to_thread import run_sync

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import LOCAL_OWNER, Access
from turnlog.model.events import Called, Event, Reported
from turnlog.model.records import Check, Run, Verdict, verdict_of
from turnlog.model.text import without_colour
from turnlog.storage.contract import Store

from ..files import Files
from ..files.snapshots.contents import CACHE, Contents, contents_id
from ..files.snapshots.file_state import named
from ..files.verdicts import Checked, sources_id
from ..processes.steps import NOT_FOUND, run_step
from ..supervision.retries import briefly
from ..turn.preparation import Prepared
from ..turn.recording import TurnRecording

TAIL_CHARS = 4000
_NOT_RUNNABLE = (126, NOT_FOUND)
_OTHER_SETTINGS = (
    "Nothing was checked: the workspace had checks when the turn was asked for, but not in the settings of the process "
    "that ran it. If config.toml has them, run `turnlog reload`, and resume."
)


@dataclass(frozen=True, slots=True)
class Findings:
    """Redacted, and fit to be stored."""

    checks: tuple[Check, ...] = ()
    unchanged: bool = False
    """Whether the folder was as the checks had last found or left it."""
    warnings: tuple[str, ...] = ()
    missed_a_program: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Checker:
    """Checks one turn that has completed, once its receipt's files are settled."""

    run: Run
    prepared: Prepared
    store: Store
    files: Files
    redactor: Redactor
    recording: TurnRecording
    environment: Mapping[str, str]

    async def findings(self) -> Findings:
        """If it is cancelled, no process remains and there is no verdict."""
        session, verdicts, folder = self.prepared.session, self.files.verdicts, Path(self.run.folder or "")
        commands, may_run = self.prepared.workspace.checks, may_check(self.prepared)
        last = await run_sync(verdicts.last, session)
        if not (may_run or last):
            return Findings()
        before = await run_sync(verdicts.contents, session, folder)
        found = _id(before)
        unchanged = bool(last and found and found in (last.before, last.after))
        digest = hashlib.sha256(json.dumps(dict(commands), sort_keys=True).encode()).hexdigest()[:16]
        # An error says nothing of the files, and its cause may have been mended outside them.
        holds = (
            last and last.commands == digest and last.covers(found) and not (may_run and last.verdict is Verdict.ERROR)
        )
        ignored = await run_sync(verdicts.ignored, session, folder) if holds else None
        if last and ignored and ignored == last.ignored and (carried := await self._results_of(last.run_id)):
            return Findings(carried, unchanged)
        if not may_run:
            return Findings()

        async with self.files.own_step(folder, self.run):
            results = [await self._check(name, command, folder) for name, command in commands.items()]
        checks, missed = tuple(check for check, _ in results), any(missed for _, missed in results)
        after = await run_sync(verdicts.contents, session, folder)
        # A file that the checks change again, though nothing else has changed, is their own output, such as a report. A
        # formatter would leave it alone the second time.
        repeated = last.overwritten if last and found == last.after else ()
        artifacts, overwritten = _written(before, after, last.artifacts if last else (), repeated)
        checked = Checked(
            run_id=self.run.id,
            verdict=verdict_of(checks) or Verdict.ERROR,
            commands=digest,
            before=found,
            after=_id(after),
            ignored=await run_sync(verdicts.ignored, session, folder),
            artifacts=artifacts,
            overwritten=overwritten,
            sources=sources_id(before, artifacts),
        )
        await run_sync(verdicts.keep, session, checked)
        warning = (
            f"Files changed while the checks ran, so the verdict is for what they held before: {named(overwritten)}."
        )
        return Findings(checks, unchanged, (self.redactor.text(warning),) if overwritten else (), missed)

    async def _results_of(self, run_id: str) -> tuple[Check, ...]:
        """That run's checks, to carry over. Empty if it is another session's, or its end was never stored."""
        detail = await briefly(partial(self.store.get_detail, LOCAL_OWNER, run_id, chars=0, calls=0, call_chars=0))
        if detail and detail.receipt and detail.run.session_id == self.run.session_id:
            return detail.receipt.checks
        return ()

    async def _check(self, name: str, command: Sequence[str], folder: Path) -> tuple[Check, bool]:
        """Run one check. Gives its result, and whether its program was missing."""

        def emit(event: Event) -> None:
            self.recording.feed(event, Reported(activity=f"running the check {name}"), urgent=True)

        call, seconds = (
            Called(key=f"turnlog-check-{name}", name="check", check=True),
            self.prepared.workspace.check_seconds,
        )
        step = await run_step(call, command, folder, self.environment, seconds=seconds, run_id=self.run.id, emit=emit)
        code, recorded = step.exit_code, self.recording.recorder.call(call.key)
        assert recorded
        status = Verdict.PASSED if code == 0 else Verdict.ERROR if code in (None, *_NOT_RUNNABLE) else Verdict.FAILED
        output = None if status is Verdict.PASSED else await run_sync(self._tail, step.output)
        check = Check(name=self.redactor.text(name), status=status, exit_code=code, call_id=recorded.id, output=output)
        return check, code == NOT_FOUND or step.not_started is not None

    def _tail(self, output: str) -> str | None:
        """Redacted before it is cut, since half a secret is not recognised."""
        text = self.redactor.text(without_colour(output)).rstrip()
        tail = text[-TAIL_CHARS:]
        return (tail if tail == text else tail.partition("\n")[2] or tail) or None


def may_check(prepared: Prepared) -> bool:
    return bool(prepared.workspace.checks) and _wants_checks(prepared)


def without_checks(prepared: Prepared) -> Findings:
    """For a completed turn in a workspace for which this process knows no checks."""
    return Findings(warnings=(_OTHER_SETTINGS,) if prepared.turn.expects_checks and _wants_checks(prepared) else ())


def _wants_checks(prepared: Prepared) -> bool:
    """Checks run code that an agent has edited, so never at `read`."""
    return prepared.spec.access is not Access.READ and not prepared.turn.skip_checks


def _id(contents: Contents | None) -> str | None:
    return None if contents is None else contents_id(contents)


def _written(
    before: Contents | None, after: Contents | None, earlier: Sequence[str], repeated: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The checks' artifacts, given the `earlier` ones, and the other files that changed while they ran."""
    if before is None or after is None:
        return tuple(earlier), ()
    changed = {path for path, held in before.items() if after.get(path) != held and not CACHE.search(path)}
    artifacts = {*earlier, *(after.keys() - before.keys()), *changed.intersection(repeated)}
    return tuple(sorted(artifacts.intersection(after))), tuple(sorted(changed - artifacts))
