"""Copilot's updates. It mixes notices and failures into the answer, so its own log has the last word. No I/O."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from turnlog.model.clock import wall_clock
from turnlog.model.dialects import copilot as dialect
from turnlog.model.dialects.failures import blocked_by_hook, model_failure
from turnlog.model.dialects.fields import as_int, as_object, as_objects, as_text, dig, first_text, total_usage
from turnlog.model.errors import Failure
from turnlog.model.events import COMPLETED, Answered, Called, Event, Logged, Outcome, Reported, Timing, Warned
from turnlog.model.records import Ask, Json, Native, ToolKind, Usage
from turnlog.model.states import CallStatus

from ..acp import calls
from ..acp.parser import AcpCall, AcpParser
from ..common import call_key, not_enforced
from . import COPILOT

_NOTICES = ("Info: ", "Warning: ", "Error: ")
_DISABLED = "Info: Disabled tools: "
_NAMES = {
    ("execute", "command"): "bash",
    ("edit", "file_text"): "create",
    ("edit", "new_str"): "edit",
    ("read", "path"): "view",
}
"""ACP omits the tool's name. A kind and an argument tell the commonest until the log is read."""


class CopilotParser(AcpParser):
    label, login = COPILOT.label, COPILOT.login

    def __init__(self, *, resumed: bool = False, read_only: bool = False) -> None:
        super().__init__(resumed=resumed, read_only=read_only)
        self._notices: deque[str] = deque(maxlen=20)
        self._size: int | None = None
        self._attempts = 1
        self._error = ""
        """The last error notice, if no text has come after it."""

    def feed(self, update: Json) -> Iterator[Event]:
        """It reports the size of its context before each request. The same size again is its only sign of a retry."""
        size = as_int(update.get("used"))
        if size is not None and size == self._size:
            self._attempts += 1
            yield Reported(activity=f"Retrying: attempt {self._attempts} of a request to the model")
        elif size is not None or "content" in update or "toolCallId" in update:
            self._size, self._attempts = size, 1
        yield from super().feed(update)

    def feed_text(self, text: str, message_id: object) -> Iterator[Event]:
        self._error = text.removeprefix("Error: ") if text.startswith("Error: ") else ""
        if not text.startswith(_NOTICES):
            yield from super().feed_text(text, message_id)
            return
        self._notices.append(text[:200])
        yield Logged(f"{text}\n")
        if self.read_only and text.startswith(_DISABLED) and "bash" not in text.removeprefix(_DISABLED).split(", "):
            raise not_enforced(COPILOT.label, "that it still has its shell")
        if "Retrying" in text:
            self.new_message = True
            yield Reported(activity=f"Retrying: {text.partition(' ')[2][:200]}")

    def describe(self, call: AcpCall) -> Called:
        arguments = call.fields.get("rawInput")
        if as_text(arguments).startswith("*** Begin Patch"):
            return dialect.call_started(call.key, "apply_patch", arguments)
        for (kind, argument), name in _NAMES.items():
            if call.fields.get("kind") == kind and argument in as_object(arguments):
                return dialect.call_started(call.key, name, arguments)
        return super().describe(call)

    def conclude(self, call: AcpCall) -> Called:
        end, output = super().conclude(call), call.fields.get("rawOutput")
        codes = [as_int(part.get("exitCode")) for part in as_objects(dig(output, "contents"))]
        runs_on = (
            call.fields.get("kind") == "execute"
            and end.status is CallStatus.COMPLETED
            and not any(code is not None for code in codes)
        )
        return replace(
            end,
            timing=Timing.BACKGROUND if runs_on else None,
            status=CallStatus.DENIED if dig(output, "code") in ("rejected", "denied") else end.status,
            result=first_text(output, "content", "message") or end.result,
            exit_code=codes[-1] if codes and call.fields.get("kind") == "execute" else None,
        )

    def ask(self, call: AcpCall, asked: Json) -> Ask:
        """One call may ask several times: for a command, for a path, for a URL."""
        ask, whole = super().ask(call, asked), self.describe(call)
        if whole.kind is ToolKind.EXECUTE and ask.tool_kind is not ToolKind.EXECUTE:
            return replace(ask, title=f"{ask.title}: {whole.title}", tool=whole.name, tool_kind=ToolKind.OTHER)
        stated = calls.paths_of(asked)  # absolute, but for a patch only one of its files
        paths = (*stated, *(p for p in whole.paths or () if not any(s == p or s.endswith(f"/{p}") for s in stated)))
        if diff := first_text(asked.get("rawInput"), "diff").lstrip("\n"):
            ask = replace(ask, title=f"{ask.title} {', '.join(paths)}", diff=diff, detail=None)
        return replace(ask, tool=whole.name, paths=() if ask.command else paths)

    def end(self, reply: Json) -> tuple[list[Event], Outcome]:
        events, outcome = super().end(reply)
        if self._error and outcome == COMPLETED:
            outcome = Outcome.failed(model_failure(self._error, login=COPILOT.login, now=wall_clock()))
        return events, outcome

    def review(
        self, rows: Iterable[Json], native: Native, outcome: Outcome, finished: bool
    ) -> tuple[list[Event], Outcome]:
        """Correct the turn by its rows in the CLI's log. `finished` says that the CLI reported the outcome itself."""
        events: list[Event] = []
        usages: list[Usage] = []
        starts: dict[str, list[Called]] = {}
        failure: Failure | None = None
        answer = model = ""
        last = None
        for row in rows:
            kind, data = row.get("type"), as_object(row.get("data"))
            if kind == "user.message":
                native = replace(native, turn_id=native.turn_id or as_text(row.get("id")) or None)
            elif kind == "hook.end" and not native.turn_id and _blocks_prompt(data):
                failure = blocked_by_hook(first_text(data.get("output"), "reason"))
            elif kind == "tool.execution_start" and (call_id := as_text(data.get("toolCallId"))) in self.ids:
                started = dialect.call_started(call_id, as_text(data.get("toolName")), data.get("arguments"))
                starts.setdefault(call_id, []).append(replace(started, starts=False, arguments=None))
            elif usage := usage_in(row):
                usages.append(usage)
                failure, model = dialect.stop_failure(data.get("usage")), first_text(data.get("usage"), "model")
            elif kind == "assistant.message":
                answer, last = as_text(data.get("content")) or answer, kind
            elif kind == "session.error":
                failure, last = dialect.error_failure(data, login=COPILOT.login, now=wall_clock()), kind
            elif kind == "abort":
                last = kind
        for call_id, logged in starts.items():
            if len(logged) == self.ids.uses(call_id):  # or else it is not known which is which
                events += (replace(call, key=call_key(call_id, use)) for use, call in enumerate(logged, 1))
        if any(notice in answer for notice in self._notices):  # the model's own words only looked like a notice
            events.append(Answered(answer))
        events.append(Reported(native=native, model=model or None, usage=total_usage(usages)))
        if finished and last == "abort" and outcome == COMPLETED:
            events.append(Warned("Copilot ends its turn when a request is denied. Resume to let it go on."))
        if finished and (failure or (last == "assistant.message" and self._error and self._error[:200] in answer)):
            outcome = Outcome.failed(failure) if failure else COMPLETED
        return events, outcome


def usage_in(row: Json) -> Usage | None:
    """One request's usage, if this row of the CLI's log gives it."""
    return dialect.usage_of(dig(row, "data", "usage")) if row.get("type") == "session.usage_record" else None


def _blocks_prompt(hook: Json) -> bool:
    return hook.get("hookType") == "userPromptSubmitted" and dig(hook, "output", "decision") == "block"
