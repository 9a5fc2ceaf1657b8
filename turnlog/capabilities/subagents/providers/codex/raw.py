"""The tool calls that only the model's raw calls show."""

from collections.abc import Iterator

from turnlog.model.dialects import codex
from turnlog.model.dialects.fields import as_text
from turnlog.model.events import Called
from turnlog.model.records import Json


class RawCalls:
    """Finds the calls that have no item, as none has that the sandbox blocked.

    A script's inner calls have items under ids of their own. It is a call itself only if some of those are missing.
    """

    def __init__(self) -> None:
        self._open: dict[str, Called] = {}
        self._inner_items = 0

    def shown(self, key: str) -> None:
        """An item has come, in the same stream as the raw calls."""
        if self._open.pop(key, None) is None:
            self._inner_items += 1

    def feed(self, item: Json) -> Iterator[Called]:
        kind, key = item.get("type"), as_text(item.get("call_id"))
        if kind in ("function_call", "custom_tool_call"):
            self._open[key] = codex.raw_call_started(item)
            self._inner_items = 0
        elif kind in ("function_call_output", "custom_tool_call_output") and (call := self._open.pop(key, None)):
            if call.name == codex.SCRIPT and codex.script_is_shown(call, self._inner_items):
                return
            yield call
            yield codex.raw_call_ended(item, call.kind)
