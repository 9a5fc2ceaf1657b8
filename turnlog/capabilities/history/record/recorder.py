"""Events in, updates out, for one run. This is where text is made storable and redacted. It does no I/O."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from turnlog.model import limits, words
from turnlog.model.clock import Clock
from turnlog.model.errors import Failure
from turnlog.model.events import Answered, Asked, Called, Decided, Event, Logged, Outcome, Reported, Said, Warned
from turnlog.model.ids import Prefix, derived_id
from turnlog.model.records import Answer, Ask, Interaction, Part, Receipt, Run, ToolCall, ToolKind, Trigger, Usage
from turnlog.model.states import CallStatus, advance, is_live
from turnlog.model.text import relative_title
from turnlog.model.updates import Append, CallUpdate, RunEnd, RunUpdate

from ..redaction.redactor import Redactor
from .commits import GAP_WARNING
from .known_calls import KnownCalls
from .receipts import unapproved_calls
from .texts import OUTPUT_CUT, GrowingText, LastMessage, Messages

# What a source may send is unbounded. These keep a run's memory, and its slim rows, bounded.
_TITLE_CHARS = 80
_LABEL_CHARS = 200
_LINE_CHARS = 2000
_PATHS = 1000
_WARNINGS = 20
_ROW_BYTES = 300
_LARGEST_COUNT = 2**53


def title_of(prompt: str) -> str | None:
    """The start of a redacted prompt, on one line."""
    start = " ".join(prompt.lstrip()[: 4 * _TITLE_CHARS].split())
    return _cut(start, _TITLE_CHARS) or None


def _cut(text: str, most: int, mark: str = "…") -> str:
    return text if len(text) <= most else text[: most - len(mark)] + mark


def _true_usage(usage: Usage) -> Usage | None:
    """Without the figures that cannot be true."""

    def figure(value: Any, kinds: tuple[type, ...]) -> Any:
        return value if type(value) in kinds and 0 <= value < _LARGEST_COUNT else None

    tokens = (figure(count, (int,)) for count in (usage.input_tokens, usage.cached_tokens, usage.output_tokens))
    kept = Usage(*tokens, cost_usd=figure(usage.cost_usd, (int, float)))  # type: ignore[misc]
    return None if kept == Usage() else kept


class Recorder:
    def __init__(
        self, run: Run, redactor: Redactor, clock: Clock, *, opened: bool = False, prompt: str | None = None
    ) -> None:
        """With `opened` the first update creates the run, from the true `prompt`, which titles it if need be."""
        self.run = run
        self.warnings: list[str] = []
        self.ended_calls: Counter[CallStatus] = Counter()
        self.call_count = 0
        self._check_count = 0
        self.latest_call: ToolCall | None = None
        """The call that the latest `Called` was news of."""
        self.unapproved: set[str] = set()
        """The calls whose latest request was not allowed."""
        self.pending_bytes = 0
        """Roughly how much the next update will hold."""
        self._redactor = redactor
        self.clock = clock
        self._at = run.started_at or run.created_at
        self._facts: dict[str, Any] = {}
        self._logs: dict[Part, GrowingText] = {}
        self._answer = LastMessage()
        self._messages: Messages | None = None
        self._held_up = False
        self._payload_chars = 0
        self._last_start = 0
        self._interaction_count = 0
        self._calls = KnownCalls()
        self._interactions: dict[str, Interaction] = {}
        self._new_calls: dict[str, CallUpdate] = {}
        self._new_interactions: dict[str, Interaction] = {}
        self._new_appends: list[Append] = []
        if opened:
            stored = None if prompt is None else redactor.text(prompt)
            title = title_of(redactor.text(run.title) if run.title else stored or "")
            self.note(opened=run if title == run.title else replace(run, title=title), prompt=stored)
            self.pending_bytes += len(stored or "")

    @property
    def calls(self) -> Iterable[ToolCall]:
        """The latest ones, oldest first."""
        return self._calls

    def call(self, key: str) -> ToolCall | None:
        return self._calls.get(key)

    def interaction_id(self, key: str) -> str:
        return self._interactions[key].id

    def note(self, **facts: Any) -> None:
        """Set fields of the next `RunUpdate` that come from turnlog itself, not from the source."""
        self._facts.update(facts)
        self.pending_bytes += _ROW_BYTES

    def add_part(self, part: Part, text: str) -> None:
        """Store a text that comes whole, such as a diff."""
        self._new_appends.append(Append(part, 0, self._redactor.text(text)))
        self.pending_bytes += len(text) + _ROW_BYTES

    def feed(self, event: Event) -> None:
        at = self._at = getattr(event, "at", None) or self.clock()
        match event:
            case Called():
                self._call(event, at)
            case Said(text, new_message):
                if new_message:
                    self._answer.begin()
                self._answer.add(text)
                self._say(text, new_message=new_message)
                self._log(text, own_line=new_message)
            case Logged(text, stderr):
                self._log(text, Part.STDERR if stderr else Part.OUTPUT)
                if not stderr and self.run.trigger in words.AGENTS:
                    self._say("", new_message=False)
            case Answered(text):
                self._answer.set(text)
            case Asked():
                self._ask(event, at)
            case Decided(key, answer):
                if (open_one := self._interactions.get(key)) and open_one.answer is None:
                    self._keep(key, replace(open_one, answer=self._clean_answer(answer)))
            case Reported():
                self._report(event)
            case Warned(text):
                self._warn(self._clean(text, _LINE_CHARS))
        if self._held_up and isinstance(event, Said | Called):
            self._held_up = False
            self.note(activity="")

    def beat(self) -> None:
        """Make the next update a sign of life, even if nothing has happened."""
        self._at = self.clock()
        self.note()

    def mark_gap(self, refused: RunUpdate) -> None:
        """The store refused the latest update. Without this, it would drop all later output as leaving a hole."""
        for append in refused.appends:
            if log := self._logs.get(append.part):
                log.rewind(append.offset)
        self._warn(GAP_WARNING)

    def drain(self) -> RunUpdate | None:
        """What has happened since the last update, if anything."""
        return self._update(None) if self.pending_bytes else None

    @property
    def true_answer(self) -> str | None:
        """The answer so far, which is not yet redacted."""
        return self._answer.text()

    def answer(self) -> str | None:
        """The answer so far, as it would be stored."""
        return self._answer.redacted(self._redactor)

    def finish(self, outcome: Outcome, receipt: Receipt | None = None, at: int | None = None) -> RunUpdate:
        """The last update."""
        result = self.answer()
        self._answer = LastMessage()  # megabytes, and a recorder may live on until the next full garbage collection
        error = outcome.error and self._clean_failure(outcome.error)
        self._at = self.clock() if at is None else at
        return self._update(
            RunEnd(status=outcome.status, finished_at=self._at, error=error, result=result, receipt=receipt)
        )

    def _update(self, end: RunEnd | None) -> RunUpdate:
        logs = (log.drain(last=end is not None) for log in self._logs.values())
        update = RunUpdate(
            run_id=self.run.id,
            at=self._at,
            calls=tuple(self._new_calls.values()),
            interactions=tuple(self._new_interactions.values()),
            appends=(*filter(None, logs), *self._new_appends),
            end=end,
            **self._facts,
        )
        self._facts, self._new_calls, self._new_interactions, self._new_appends = {}, {}, {}, []
        self.pending_bytes = 0
        return update

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings = [*self.warnings, warning][:_WARNINGS]

    def _clean(self, text: str, most: int, mark: str = "…") -> str:
        """Redacted before it is cut, since half a secret is not recognised."""
        return _cut(self._redactor.text(text), most, mark)

    def _clean_answer(self, answer: Answer) -> Answer:
        return replace(answer, message=answer.message and self._clean(answer.message, limits.ASK_CHARS))

    def _clean_failure(self, failure: Failure) -> Failure:
        return replace(failure, message=self._clean(failure.message, _LINE_CHARS))

    def _log(self, text: str, part: Part = Part.OUTPUT, *, own_line: bool = False) -> None:
        log = self._logs.get(part) or self._logs.setdefault(part, GrowingText(part, self._redactor))
        self.pending_bytes += log.add(f"\n{text}" if own_line and log.mid_line else text)

    def _say(self, text: str, *, new_message: bool) -> None:
        if self._messages is None:
            self._messages = self._logs[Part.WORDS] = Messages(self._redactor)
        if new_message:
            self._messages.end()
        self.pending_bytes += self._messages.add(text)

    def _next_position(self) -> int:
        """For a call or an interaction that begins. What the agent says after that is another message."""
        if self._messages:
            self._messages.end()
        return self.call_count + self._interaction_count + (self._messages.count if self._messages else 0)

    def _paths(self, paths: Iterable[str]) -> tuple[str, ...]:
        inside = f"{self.run.folder}{os.sep}" if self.run.folder else ""
        relative = (os.path.normpath(path).removeprefix(inside) for path in paths if path)
        return tuple(dict.fromkeys(self._clean(path, _LINE_CHARS) for path in relative))[:_PATHS]

    def _payload(self, text: str, cut: str) -> str:
        self._payload_chars += len(text)
        kept = text if self._payload_chars <= limits.OUTPUT_BYTES else cut
        self.pending_bytes += len(kept)
        return kept

    def _call(self, event: Called, at: int) -> None:
        old = self._calls.continued_by(event)
        call = self.latest_call = self._merged(old, event, at)
        self._calls.keep(event, call)
        arguments = result = None
        if unsent := self._new_calls.get(call.id):
            arguments, result = unsent.arguments, unsent.result
        if event.arguments is not None:
            arguments = self._payload(self._redactor.json(event.arguments), f'"{OUTPUT_CUT}"')
        if event.result is not None:
            result = self._payload(self._redactor.text(event.result), OUTPUT_CUT)
        self._new_calls[call.id] = CallUpdate(call, arguments, result)
        self.pending_bytes += _ROW_BYTES
        ends = not is_live(call.status) and (old is None or is_live(old.status))
        if ends and not call.check:
            self.ended_calls[call.status] += 1
        if call.check and old is None:
            self._check_count += 1
            self.note(check_call_count=self._check_count)
        if self.run.trigger == Trigger.SUBAGENT:
            self._log_call(old, call, result, ends=ends)

    def _merged(self, old: ToolCall | None, event: Called, at: int) -> ToolCall:
        if old is None:
            # Calls are listed by time, then id: neither may run backwards within a run.
            started_at = self._last_start = max(at, self._last_start)
            call_id = derived_id(Prefix.CALL, started_at, self.run.id, self.call_count)
            position: int | None = self._next_position()
            self.call_count += 1
        else:
            started_at, call_id, position = old.started_at, old.id, old.position
        exit_code = event.exit_code
        if type(exit_code) is not int or abs(exit_code) >= 2**31:
            exit_code = old.exit_code if old else None
        wanted = CallStatus.FAILED if event.status is CallStatus.COMPLETED and exit_code else event.status
        status = advance(old.status, wanted) if old else wanted
        paths = self._paths(event.paths) if event.paths else old.paths if old else ()
        title = self._clean(event.title, _LINE_CHARS) if event.title else old.title if old else None
        return ToolCall(
            id=call_id,
            run_id=self.run.id,
            provider=self.run.provider,
            started_at=started_at,
            position=position,
            status=status,
            exit_code=exit_code,
            name=self._clean(event.name, _LABEL_CHARS) if event.name else old.name if old else "tool",
            kind=event.kind or (old.kind if old else ToolKind.OTHER),
            title=relative_title(title, paths) if title and paths else title,
            paths=paths,
            finished_at=(old and old.finished_at) or (None if is_live(status) else at),
            check=old.check if old else event.check,
            new_file=event.new_file or bool(old and old.new_file),
            context_kept=old.context_kept if old else event.context_kept,
        )

    def _log_call(self, old: ToolCall | None, call: ToolCall, result: str | None, *, ends: bool) -> None:
        if old is None or (call.title != old.title and is_live(old.status)):
            self._log(f"[{call.name}] {call.title or ''}".rstrip() + "\n", own_line=True)
        if ends and result:
            self._log(_cut(result, _LINE_CHARS).rstrip("\n") + "\n", own_line=True)
        if ends and call.status is not CallStatus.COMPLETED:
            self._log(f"[{f'exit {call.exit_code}' if call.exit_code else call.status}]\n", own_line=True)

    def _ask(self, event: Asked, at: int) -> None:
        call = self._calls.get(event.call_key) if event.call_key else None
        interaction = Interaction(
            id=derived_id(Prefix.INTERACTION, at, self.run.id, self._interaction_count),
            run_id=self.run.id,
            ask=self._clean_ask(event.ask),
            created_at=at,
            call_id=call.id if call else None,
            position=self._next_position(),
            grants=event.grants,
            answer=event.answer and self._clean_answer(event.answer),
        )
        self._interaction_count += 1
        self._keep(event.key, interaction)

    def _clean_ask(self, ask: Ask) -> Ask:
        def long(text: str | None) -> str | None:
            return text and self._clean(text, limits.ASK_CHARS, "\n[cut: too long to show whole]")

        return replace(
            ask,
            title=self._clean(ask.title, _LINE_CHARS),
            tool=ask.tool and self._clean(ask.tool, _LABEL_CHARS),
            command=long(ask.command),
            folder=None,
            paths=self._paths(ask.paths),
            diff=long(ask.diff),
            detail=long(ask.detail),
            options=tuple(self._clean(option, _LINE_CHARS) for option in ask.options[:_PATHS]),
        )

    def _keep(self, key: str, interaction: Interaction) -> None:
        if interaction.answer is None:
            self._interactions[key] = interaction
        else:
            self._interactions.pop(key, None)
        self._new_interactions[interaction.id] = interaction
        self.unapproved.discard(interaction.call_id or "")
        self.unapproved |= unapproved_calls([interaction])
        ask = interaction.ask
        self.pending_bytes += _ROW_BYTES + sum(len(text or "") for text in (ask.command, ask.diff, ask.detail))

    def _report(self, event: Reported) -> None:
        if event.model:
            self.note(model=self._clean(event.model, _LABEL_CHARS))
        if event.usage and (usage := _true_usage(event.usage)):
            self.note(usage=usage)
        if native := event.native:
            fields = (native.session_id, native.path, native.turn_id, native.checkpoint)
            if all(field is None or (isinstance(field, str) and field.isprintable()) for field in fields):
                self.note(native=native)
        if event.activity is not None:
            self._held_up = bool(event.activity)
            self.note(activity=self._clean(event.activity, _LABEL_CHARS))
