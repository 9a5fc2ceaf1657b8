"""One turn of `turnlog agents run`: the answer goes to stdout, and all else to stderr."""

import os
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import click

from turnlog.capabilities.history.query.replies.shapes import InteractionView, OperationReply, RunView
from turnlog.capabilities.history.query.subscriptions import subscribed
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import HAS_RESULT_SCHEMA, FixStop, Json
from turnlog.model.states import RunStatus, Verdict
from turnlog.model.text import counted, duration, money

from ..common import INTERRUPTED, harmless, harmless_json, print_json, worded
from ..history.reading import PartReader
from ..ids import short
from ..output.details import how_to_answer, outcome_lines, plain, request_lines, status_line
from ..output.terminal import Tone, listed, painted
from .prompts import ask, find_terminal
from .runtime_thread import RuntimeThread, interrupts_held

_EXIT_CODES = {"completed": 0, "failed": 1, "cancelled": INTERRUPTED}
_ANSWER_TAIL = 2000
_REPLAYED = "This --operation-id was already used, so this is that run. To run it again, send a new --operation-id."
_NOBODY_THERE = "Nobody is there to approve this. Go on without it, or say what you need."


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnOptions:
    as_json: bool
    quiet: bool
    detach: bool
    requests: Literal["ask", "wait", "deny"]


def run_turn(runtime: RuntimeThread, operation: str, arguments: Json, options: TurnOptions) -> int:
    """Submit the turn and show it until it ends. Returns the exit code."""
    with interrupts_held() as interrupts:  # until the run's id is known, there is nothing to stop
        first, note = runtime.perform_with_note(operation, **arguments)
    turn = _Turn(runtime, first, options)
    try:
        if interrupts:
            raise KeyboardInterrupt
        if options.detach and not runtime.needs_this_process(turn.run_id):
            turn.report_detached(note)
            return 0
        turn.report_start(note)
        if not turn.follow():
            turn.report_detached("The turn has to wait. It is left to the next `turnlog serve`, so start one.")
            return 0
    except KeyboardInterrupt:
        turn.stop()
    return turn.report_end()


def _delay_reason(run: RunView, *, silent: bool) -> str | None:
    if "machineLastHeardAt" in run:
        return f"The machine {run['machine']} is offline, last heard from at {run['machineLastHeardAt']}."
    if silent and run["status"] == RunStatus.QUEUED:
        later = f" It will not start before {run['notBefore']}." if "notBefore" in run else ""
        return f"Queued: it waits for {run.get('waitingFor')}.{later}"
    return run.get("activity")


class _Turn:
    def __init__(self, runtime: RuntimeThread, first: OperationReply, options: TurnOptions) -> None:
        self.run_id = first["run"]["id"]
        self._runtime = runtime
        self._first = first
        self._options = options
        self._output = PartReader(runtime.history, self.run_id, "output")
        self._tail = "\n"
        self._shown_requests: set[str] = set()
        self._last_delay: str | None = None

    def _write(self, text: str) -> None:
        """A closed pipe on stderr must not end the turn."""
        try:
            click.echo(text, nl=False, err=True)
        except BrokenPipeError:
            with open(os.devnull, "w") as nowhere:  # noqa: PTH123 - the name is a string
                os.dup2(nowhere.fileno(), sys.stderr.fileno())

    def _end_line(self) -> None:
        if not self._tail.endswith("\n"):
            self._tail += "\n"
            self._write("\n")

    def _say(self, text: str, tone: Tone = "dim") -> None:
        if not (self._options.quiet and tone in ("dim", "good")):
            self._end_line()
            self._write(painted(text, tone, err=True) + "\n")

    def _run(self) -> RunView:
        return self._runtime.history.get(id=self.run_id)["run"]

    def report_detached(self, note: str | None) -> None:
        if note:
            self._say(note, "alert")
        if self._options.as_json:
            print_json(self._first)
        else:
            click.echo(self.run_id)
        self._say(f"To watch it: turnlog show {short(self.run_id)} --follow")

    def report_start(self, note: str | None) -> None:
        run = self._first["run"]
        self._say(f"{short(self.run_id)}: {run['provider']} in {run['workspace']}, with {run['access']} access")
        if note:
            self._say(note, "alert")
        if self._first["replayed"]:
            self._say(_REPLAYED, "alert")
        if self._options.detach:
            self._say("No `turnlog serve` is running to take the turn, so this command stays until it ends.", "alert")

    def follow(self) -> bool:
        """Show the run, and those that continue it, to the end. False if a detached command need not stay for that."""
        while (run := self._follow_run()) and (following := run.get("nextRunId")):
            for text, tone in outcome_lines(run, self._tail):
                self._say(text, "dim" if tone in ("plain", "dim", "good") else "alert")
            self._say(f"{short(self.run_id)} {status_line(run)[0]}. Its task goes on as {short(following)}.", "alert")
            self.run_id, self._output = following, PartReader(self._runtime.history, following, "output")
        return run is not None

    def _follow_run(self) -> RunView | None:
        """Show one run until it ends. It waits out a store outage, since exiting would interrupt the turn."""
        with subscribed(self._runtime.store, self.run_id) as changes:
            while True:
                try:
                    run = self._run()
                    self._show_output()
                    if run["status"] in _EXIT_CODES:
                        return run
                    if self._options.detach and "waitingFor" in run and self._runtime.is_parked(self.run_id):
                        return None
                    if request := next((each for each in (run.get("pending") or ()) if self._is_new(each)), None):
                        self._handle(request)
                    else:
                        self._say_delay(_delay_reason(run, silent=not changes.wait()))
                except TurnlogError as error:
                    if error.code is not Code.STORAGE_UNAVAILABLE:
                        raise
                    self._say_delay(error.message)
                    self._output.whole |= not error.failure.retryable  # a damaged log will not mend
                    changes.wait()

    def _show_output(self) -> None:
        for text in () if self._options.quiet else self._output:
            self._write(shown := harmless(plain(text)))
            self._tail = (self._tail + shown)[-2 * _ANSWER_TAIL :]

    def _say_delay(self, reason: str | None) -> None:
        if reason and reason != self._last_delay:
            self._last_delay = reason
            self._say(reason)

    def _is_new(self, request: InteractionView) -> bool:
        return request["id"] not in self._shown_requests

    def _is_open(self, request: InteractionView) -> bool:
        stored = self._runtime.store.get_interaction(self._runtime.owner, request["id"])
        return bool(stored and not stored.answer)

    def _handle(self, request: InteractionView) -> None:
        self._shown_requests.add(request["id"])
        self._end_line()
        if self._options.requests == "ask" and (terminal := find_terminal()) is not None:
            with suppress(OSError):  # the terminal has gone, or cannot be read
                self._respond(request, ask(terminal, request, lambda: self._is_open(request)))
                return
        for text, tone in request_lines(request):
            self._say(text, "plain" if tone == "good" else tone)
        if self._options.requests == "deny":
            self._say("Denied, because of --requests deny.", "alert")
            self._respond(request, {"decision": "deny", "message": _NOBODY_THERE})
        else:
            self._say(f"Waiting. {how_to_answer(request)}", "alert")

    def _respond(self, request: InteractionView, answer: Json | None) -> None:
        try:
            if answer:
                self._runtime.perform("respond", interactionId=request["id"], **answer)
                return
        except TurnlogError as error:
            if error.code is not Code.CONFLICT:
                self._say(f"{worded(error)} {how_to_answer(request)}", "bad")
                return
        settled = self._runtime.history.get(id=request["id"])["interaction"]
        self._say(f"Meanwhile it was {listed(settled['status'], settled.get('decidedBy'), by=' by ')}.", "alert")

    def stop(self) -> None:
        """A second Ctrl-C leaves without waiting, but only once the stop is stored."""
        with interrupts_held():
            self._runtime.store.request_stop(self._runtime.owner, self.run_id)
            self._tail += "^C"
            self._say("Stopping the turn.", "alert")
        self.follow()

    def report_end(self) -> int:
        head = OperationReply(operation=self._first["operation"], replayed=self._first["replayed"])
        reply = self._runtime.show_turn(self.run_id, head)
        run = reply["run"]
        self._end_line()
        if self._options.as_json:
            print_json(reply)
        else:
            self._print_answer(run)
        usage = run.get("usage") or {}
        facts = listed(
            duration(run.get("durationMs")),
            counted(run["toolCallCount"], "tool call"),
            counted(len(files), "file") + " changed" if (files := (run.get("receipt") or {}).get("files")) else None,
            money(usage.get("costUsd")),
            f"{money(usage['estimatedCostUsd'])} estimated" if "estimatedCostUsd" in usage else None,
        )
        self._say("")
        status, tone = status_line(run)
        self._say(f"{short(self.run_id)} {status}: {facts}", tone)
        for text, tone in outcome_lines(run, self._tail):
            self._say(text, "dim" if tone == "plain" and self._options.quiet else tone)
        session = short(reply["session"]["id"])
        unchecked = (run.get("receipt") or {}).get("fixRoundsStopped") == FixStop.NOT_CHECKED
        failing = unchecked or run.get("verdict") in (Verdict.FAILED, Verdict.ERROR)
        if "worktree" in reply["session"] and not failing:
            self._say(f"To take the changes from its worktree: turnlog agents apply {session}")
        folders = (f"--workspace {shlex.quote(str(each))}" for each in self._runtime.settings.workspace_flags)
        self._say(listed(f"To go on: turnlog agents run {session} PROMPT", *folders, by=" "))
        unsent = (error := run.get("error")) and error["code"] == Code.DEPENDENCY_FAILED
        unproven = run["status"] == RunStatus.COMPLETED and failing
        return _EXIT_CODES["failed" if unsent or unproven else run["status"]]

    def _print_answer(self, run: RunView) -> None:
        """Print the answer, unless stdout and stderr are one file and the log just shown there ends with it."""
        text = "".join(PartReader(self._runtime.history, self.run_id, "result"))
        is_json = run["status"] == RunStatus.COMPLETED and HAS_RESULT_SCHEMA in (run.get("triggerMeta") or {})
        answer = harmless_json(text) if is_json else harmless(plain(text))
        together = False
        with suppress(OSError):
            together = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        if answer and not (together and answer.strip()[-_ANSWER_TAIL:] in self._tail):
            click.echo(answer, nl=not answer.endswith("\n"))
