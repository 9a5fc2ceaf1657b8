"""Which of a turn's rows are one request to the model."""

from dataclasses import dataclass

from turnlog.model.dialects import claude
from turnlog.model.dialects.fields import as_int, as_object, as_objects, as_text, first_text
from turnlog.model.records import Json, Usage

_GOES_ON = (None, "tool_use", "pause_turn")


@dataclass(slots=True)
class _Request:
    message_id: str
    request_id: str
    figures: Json
    stop_reason: object = None
    thinking: bool = False
    doubtful: bool = False
    """It looks like more of the request before, and is one of its own only if message ids are reused."""

    @property
    def identity(self) -> tuple[str, str, int]:
        """A later request has more input, whatever its ids."""
        return self.message_id, self.request_id, _input(self.figures)


class Requests:
    """Tells where one request to the model ends and the next begins.

    A reply has a row for each block, and results or typed messages can lie between those. Each row repeats the reply's
    usage, of which only the last is final. A gateway may give every reply one id.
    """

    def __init__(self) -> None:
        self._ids_reused = False
        self.first_at: int | None = None
        self.spoken_to = False
        """Whether a result or a message has come since the last reply's row."""
        self._requests: list[_Request] = []

    @property
    def first_id(self) -> str | None:
        return self._requests[0].message_id if self._requests else None

    @property
    def open(self) -> bool:
        """Whether more of the last reply may follow."""
        return bool(self._requests) and (self._requests[-1].stop_reason in _GOES_ON or self._requests[-1].thinking)

    def continues(self, row: Json, message: Json) -> bool:
        """Whether this row, after a typed message, is more of the last reply."""
        return not self._ids_reused and self._same(_request_of(row, message), row)

    def add(self, row: Json, message: Json, at: int | None) -> bool:
        """Whether the row begins a request."""
        request = _request_of(row, message)
        self.first_at = self.first_at or at
        same = self._same(request, row)
        after_result = same and self.spoken_to and self._requests[-1].stop_reason == "tool_use"
        request.doubtful = after_result and not request.request_id
        self.spoken_to = False
        if same and not request.doubtful:
            last = self._requests[-1]
            last.stop_reason, last.thinking = request.stop_reason, request.thinking
            last.figures = max(request.figures, last.figures, key=_output)
            return False
        if not same and self._requests and request.identity == self._requests[-1].identity:
            self._ids_reused = True
        self._requests.append(request)
        return not same

    def usage(self) -> dict[str, Usage]:
        figures: dict[object, Json] = {}
        key: object = None
        for place, request in enumerate(self._requests):
            if not request.doubtful or self._ids_reused:
                # Rows are not always in order, so a request's own id counts wherever it comes again.
                key = place if self._ids_reused else request.identity
            figures[key] = max(request.figures, figures.get(key, {}), key=_output)
        return {str(key): claude.usage_of(each) for key, each in figures.items()}

    def _same(self, request: _Request, row: Json) -> bool:
        last = self._requests[-1] if self._requests else None
        if last is None or (request.message_id, request.request_id) != (last.message_id, last.request_id):
            return False
        if not self.spoken_to:
            return True
        if (block := as_int(row.get("apiBlockIndex"))) is not None:
            return block > 0
        inputs = {_input(request.figures), _input(last.figures)} - {0}
        if len(inputs) > 1 and not request.figures.get("iterations"):
            return False
        return (self.open or bool(request.request_id)) and last.stop_reason in (None, request.stop_reason)


def _request_of(row: Json, message: Json) -> _Request:
    request_id, blocks = first_text(row, "requestRef", "requestId"), as_objects(message.get("content"))
    return _Request(
        as_text(message.get("id")) or first_text(row, "requestId", "uuid"),
        request_id,
        as_object(message.get("usage")),
        message.get("stop_reason"),
        bool(blocks) and blocks[-1].get("type") in ("thinking", "redacted_thinking"),
    )


def _input(figures: Json) -> int:
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return sum(as_int(figures.get(name)) or 0 for name in names)


def _output(figures: Json) -> int:
    return as_int(figures.get("output_tokens")) or 0
