"""The `next` of a reply: one line that tells a model what it can do now."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnlog.model import limits
from turnlog.model.advice import Advice
from turnlog.model.clock import MINUTE, rfc3339
from turnlog.model.errors import Code
from turnlog.model.queries import RunDetail
from turnlog.model.records import AskKind, Run, Session, ToolCall, Trigger, Verdict
from turnlog.model.states import RunStatus

SILENCE = 3 * MINUTE
UNSTORED_ENDS = "This may be incomplete: some runs have ended, but the database has not stored that yet."
NOT_INDEXED = "This may be incomplete: the agents' words and errors in earlier runs are still being indexed."
INCOMPLETE = (UNSTORED_ENDS, NOT_INDEXED)
MORE = "For more, repeat this call with nextCursor as cursor."

_SESSION_TOOL = "subagent.session"
_IDLE = "Nothing is running: activeRunId is only the turn that the next one would follow."


class _JoinedHint(str):
    """A hint that remembers its sentences, so that the command line and the console can word each their own way."""

    sentences: tuple[str, ...]


def joined(*hints: str | None) -> str | None:
    sentences = tuple(sentence for hint in hints for sentence in sentences_of(hint))
    hint = _JoinedHint(" ".join(sentences))
    hint.sentences = sentences
    return hint or None


def sentences_of(hint: str | None) -> tuple[str, ...]:
    """What it was joined from."""
    if isinstance(hint, _JoinedHint):
        return hint.sentences
    return (hint,) if hint else ()


@dataclass(frozen=True, slots=True)
class Hints:
    """Words each reply's `next`. Polling points at `get`: some hosts ask before each call of a tool that can write."""

    prefix: str = ""

    def poll(self, run_id: str) -> str:
        return f"Call {self.prefix}get with id {run_id} and waitSeconds {limits.WAIT_SECONDS}."

    def run(self, detail: RunDetail, now: int, failed: ToolCall | None = None) -> str | None:
        """`failed` is its last command, if that failed."""
        run = detail.run
        if run.status is RunStatus.WAITING:
            return self._waiting(detail)
        if run.live:
            later = f"It will not start before {rfc3339(start)}." if (start := run.not_before or 0) > now else None
            return joined(f"Still {run.status}.", later, self.poll(run.id), self.silence(run, now))
        if run.next_run_id:
            goes_on = f"Its task goes on as {run.next_run_id}, so do not send it again."
            return joined(self._failed_check(detail), goes_on, self.poll(run.next_run_id))
        command = f"Its last command failed: call {self.prefix}get with id {failed.id}." if failed else None
        return joined(self._failed_check(detail) or command, self._ended(detail))

    def _failed_check(self, detail: RunDetail) -> str | None:
        checks = detail.receipt.checks if detail.receipt else ()
        check = next((each for each in checks if each.status is detail.run.verdict), None)
        if check is None or check.status is Verdict.PASSED:
            return None
        what = "failed, whatever the answer says" if check.status is Verdict.FAILED else "could not be run to its end"
        return f"The check {check.name} {what}. For its output, call {self.prefix}get with id {check.call_id}."

    def silence(self, run: Run, now: int) -> str | None:
        quiet = now - (run.last_activity_at or run.started_at or now)
        if run.status is not RunStatus.RUNNING or quiet < SILENCE:
            return None
        way_out = f"; {_SESSION_TOOL} stop ends it" if run.trigger == Trigger.SUBAGENT else ""
        return f"It has been silent for {quiet // MINUTE} minutes{way_out}."

    def runs(self, runs: Sequence[Run], now: int, compared: bool = False) -> str | None:
        """The hint for `get` with several ids. `compared` says that some of the ids were sessions'."""
        waiting = next((run for run in runs if run.status is RunStatus.WAITING), None)
        going = [run for run in runs if run.live and run.status is not RunStatus.WAITING]
        silent = next((f"{run.id}: {hint}" for run in going if (hint := self.silence(run, now))), None)
        ids = {run.id for run in runs}
        continued = next((run for run in runs if run.next_run_id and run.next_run_id not in ids), None)
        failing = [run.id for run in runs if run.fails_checks and not (run.live or run.next_run_id)]
        wait = f"Call {self.prefix}get with only the ids still going and waitSeconds {limits.WAIT_SECONDS}."
        read = "a session's id and part diff for its patch" if compared else "one id for its result"
        return joined(
            self.needs_answer(waiting.id) if waiting else None,
            (self.poll(going[0].id) if len(going) == 1 else wait) if going else None,
            silent,
            f"The checks of {', '.join(failing)} did not pass." if failing else None,
            f"{continued.id} goes on as {continued.next_run_id}." if continued else None,
            None if waiting or going else f"Call {self.prefix}get with {read}.",
        )

    def session(self, session: Session) -> str | None:
        """`activeRunId` is a released name, which reads as if that run were live."""
        return _IDLE if session.active_run_id and not session.live_run_id else None

    def needs_answer(self, run_id: str) -> str:
        return f"It needs an answer: call {self.prefix}get with id {run_id} to see the question."

    def cut(self, parts: str) -> str:
        return f"To read what was cut, call {self.prefix}get with its id and part {parts}, or raise maxChars."

    def follow_log(self) -> str:
        return f"Still live. Repeat this call with nextCursor as cursor and waitSeconds {limits.WAIT_SECONDS}."

    def find_runs(self) -> str:
        """Only a plugin's tools have a prefix, and no other surface shows their errors."""
        return f"Call {self.prefix}list to find runs." if self.prefix else Advice.FIND_RUNS

    def find_from(self) -> str:
        return f"To find the right one, call {self.prefix}get with id" if self.prefix else Advice.FIND_FROM

    def _waiting(self, detail: RunDetail) -> str:
        asking = next((each for each in detail.interactions if not each.answer), None)
        if not asking or detail.run.trigger != Trigger.SUBAGENT:
            return f"It is waiting for its user's answer. Later, call {self.prefix}get with id {detail.run.id}."
        if asking.ask.kind is AskKind.QUESTION:
            how = "decision allow and the answer as message"
        else:
            how = "decision allow, allow_session or deny"
        return f"Ask the user, then call {_SESSION_TOOL} with operation respond, interactionId {asking.id}, {how}."

    def _ended(self, detail: RunDetail) -> str | None:
        run, error = detail.run, detail.run.error
        if run.trigger != Trigger.SUBAGENT:
            return None
        resume = f"{_SESSION_TOOL} with operation resume and sessionId {run.session_id}"
        if error and error.retry_at:
            return f"Wait until {rfc3339(error.retry_at)}, then call {resume}; or name another target now."
        if error and error.code is Code.PROVIDER_RATE_LIMITED:
            return f"Wait, then call {resume}; or name another target now. With onLimit, turnlog does either for you."
        if error and error.code in (Code.INTERRUPTED, Code.TIMEOUT):
            if run.dispatched_at is None:
                return f"The agent never got this prompt. To send it again, call {resume}."
            return f"Some of the work may be done: read the receipt, then call {resume}. Do not just repeat the prompt."
        if error:
            return f"Deal with the cause in the error, then call {resume}."
        if run.verdict is Verdict.FAILED:
            return f"To have it fixed, call {resume}, with fixRounds."
        changed = detail.receipt and any(not file.not_by_agent for file in detail.receipt.files or ())
        author = (run.trigger_meta or {}).get("fromSessionId")
        if author and not changed:
            act = "Pass any findings on with operation resume and that sessionId."
            return f"For what it reviewed, call {self.prefix}get with id {author} and part diff. {act}"
        if changed and run.worktree_of and run.status is RunStatus.COMPLETED:
            land = "Then publish or apply that session with its diffId as expectedDiff, or resume it."
            return f"For the patch, call {self.prefix}get with id {run.worktree_of} and part diff. {land}"
        review = f"For the patch, call {self.prefix}get with id {run.id} and part diff." if changed else None
        return joined(review, f"To follow up, call {resume}.")
