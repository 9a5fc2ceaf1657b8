"""The one reader of a run in its order: prompt, words, calls, requests and checks. It blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from turnlog.model import words
from turnlog.model.errors import TurnlogError
from turnlog.model.limits import KIB
from turnlog.model.queries import CallRow, Excerpt, Key, RunDetail
from turnlog.model.records import Interaction, Part, ToolCall, Trigger

from ..overlay import Overlay
from ..paging import walk_calls


@dataclass(frozen=True, slots=True)
class Prompt:
    text: Excerpt


@dataclass(frozen=True, slots=True)
class Words:
    """One message of the agent's."""

    text: Excerpt
    is_answer: bool = False


@dataclass(frozen=True, slots=True)
class Call:
    row: CallRow


@dataclass(frozen=True, slots=True)
class CheckItem:
    """A command that turnlog ran itself, once the agent had ended."""

    row: CallRow


@dataclass(frozen=True, slots=True)
class Request:
    interaction: Interaction


Item = Prompt | Words | Call | Request | CheckItem


@dataclass(frozen=True, slots=True)
class ReadSoFar:
    """How much of a run has been read."""

    prompts: int = 0
    said: int = 0
    requests: int = 0
    calls: int = 0
    last_call: Key | None = None

    def after(self, item: Item) -> "ReadSoFar":
        match item:
            case Prompt():
                return replace(self, prompts=1)
            case Words():
                return replace(self, said=self.said + 1)
            case Request():
                return replace(self, requests=self.requests + 1)
        return replace(self, calls=self.calls + 1, last_call=(item.row.call.started_at, item.row.call.id))


START = ReadSoFar()


class RunItems:
    """A run's items from `start` on. Calls are read as they are needed, with `payload_chars` of each payload.

    `detail` must hold the prompt and the result whole.
    """

    def __init__(
        self, rows: Overlay, owner: str, detail: RunDetail, payload_chars: int, start: ReadSoFar = START
    ) -> None:
        self._rows, self._owner, self._detail, self._start = rows, owner, detail, start
        self.damaged = False
        """Whether the log that holds its words cannot be read."""
        run = detail.run
        self._calls = walk_calls(rows, owner, run, payload_chars, start.last_call)
        self._next_call = next(self._calls, None)
        self._stored = self._text(Part.WORDS)
        any_call = self._next_call.call if self._next_call else None
        self._recovered = None
        if words.needs_recovery(run, any_call, has_words=self._stored is not None):
            self._recovered = self._recover()

    @property
    def note(self) -> str | None:
        """What a reader should know about the order."""
        if self.damaged:
            return "The log of the agent's words is damaged, so they are missing here."
        if not (self._recovered and self._recovered.said[:-1] and self._detail.run.tool_call_count):
            return None
        if self._detail.run.trigger == Trigger.IMPORT:
            return "Where the agent's words fell among its calls was not recorded, so they all stand last."
        return "The agent's words were not recorded apart, and are read back from the run's output."

    def __iter__(self) -> Iterator[Item]:
        """The items in order. It can be iterated only once."""
        place, run = self._start, self._detail.run
        if self._detail.prompt and not place.prompts:
            yield Prompt(self._detail.prompt)
        asked = self._rows.list_interactions(self._owner, run.id) if run.had_interaction else []
        requests = iter(sorted(asked, key=lambda each: each.position or 0)[place.requests :])
        request = next(requests, None)
        while True:
            row = self._next_call
            call = row.call if row else None
            step = request if request and (call is None or _is_before(request, call)) else call
            if place.said < len(self._said) and (step is None or place.said < self._said_before(step, place)):
                item: Item = self._said[place.said]
            elif isinstance(step, Interaction):
                item, request = Request(step), next(requests, None)
            elif row:
                item, self._next_call = CheckItem(row) if row.call.check else Call(row), next(self._calls, None)
            else:
                return
            yield item
            place = place.after(item)

    def _said_before(self, step: ToolCall | Interaction, place: ReadSoFar) -> int:
        if isinstance(step, ToolCall) and step.check:
            return len(self._said)  # also an answer that was not said, and so has no place
        if step.position is not None:
            return min(step.position - place.calls - place.requests, len(self._messages))
        return self._recovered.said_before.get(step.id, 0) if self._recovered else 0

    @cached_property
    def _messages(self) -> list[str]:
        return self._recovered.said if self._recovered else words.messages(self._stored or "")

    @cached_property
    def _said(self) -> list[Words]:
        said = self._messages
        found, answer = [Words(Excerpt(text, whole=True)) for text in said], self._detail.result
        if answer and answer.whole and words.ends_with_answer(said, answer.text):
            found[-1] = replace(found[-1], is_answer=True)
        elif answer:
            found.append(Words(answer, is_answer=True))
        return found

    def _recover(self) -> words.Recovered:
        run, answer = self._detail.run, self._detail.result
        rows = walk_calls(self._rows, self._owner, run, words.LOGGED_RESULT_CHARS + 1)
        calls = ((row.call, row.result.text if row.result else None) for row in rows)
        output = self._text(Part.OUTPUT)
        return words.recover(run, output, answer.text if answer else None, calls) if output else words.Recovered()

    def _text(self, part: Part) -> str | None:
        try:  # with room for the note that ends words that were cut
            chunk = self._rows.read_part(self._owner, self._detail.run.id, part, 0, words.WORDS_BYTES + KIB)
        except TurnlogError as error:
            if error.failure.retryable:
                raise
            self.damaged = True
            return None
        return chunk.data.decode(errors="ignore") if chunk else None


def _is_before(request: Interaction, call: ToolCall) -> bool:
    if request.position is None or call.position is None:
        return request.created_at < call.started_at
    return request.position < call.position
