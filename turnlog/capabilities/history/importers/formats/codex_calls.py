"""One Codex turn's tool calls, out of the model's raw calls and the items that Codex made of them."""

from collections import Counter, defaultdict
from dataclasses import replace

from turnlog.model.dialects import codex
from turnlog.model.dialects.fields import as_int, as_object, as_text, content_text, dig, first_text, object_in
from turnlog.model.events import Called
from turnlog.model.records import Json, ToolKind
from turnlog.model.states import CallStatus

from .turns import LoggedTurn

CALL_ITEMS = (
    *("function_call", "custom_tool_call", "local_shell_call", "web_search_call"),
    *("function_call_output", "custom_tool_call_output"),
)


class CodexCalls:
    def __init__(self) -> None:
        self._ended: set[str] = set()
        """The keys of the calls whose items have their results."""
        self._without_item: dict[str, list[str]] = defaultdict(list)
        """By the model's id, which may be reused, the keys of the raw calls that have no item yet."""
        self._without_raw: dict[str, str] = {}
        self._script: str | None = None
        self._inner: Counter[str] = Counter()
        """For each script, how many items it made."""
        self._searches = False
        """Whether web searches come as items, which their raw calls cannot be matched with."""

    def raw(self, turn: LoggedTurn, item: Json, at: int | None) -> Called | None:
        """Starts a call, or gives its end."""
        kind, key = item["type"], as_text(item.get("call_id")) or as_text(item.get("id")) or f"call {turn.rows}"
        if kind == "web_search_call":
            if not self._searches and (search := _call_of({**item, "type": "WebSearch", "id": key}, at)):
                turn.start(search)
        elif not kind.endswith("_output"):
            if kind == "local_shell_call":
                item = {"name": "local_shell", "input": item.get("action")}
            call = replace(codex.raw_call_started(item, at), key=key)
            if self._without_raw.pop(key, None) or turn.calls.repeats(call):
                return None
            self._without_item[key].append(own_key := turn.start(call))
            self._script = own_key if call.name == codex.SCRIPT else None
        elif (started := turn.calls.running(key) or turn.calls.started.get(key)) and started.key in self._ended:
            turn.calls.end(key)
        else:
            self._script = None if started and started.key == self._script else self._script
            return _raw_end(item, started.kind if started else None, at)
        return None

    def completed(self, turn: LoggedTurn, item: Json, began: int | None, at: int | None) -> None:
        if (call := _call_of(item, at)) is None or item.get("source") == "user_shell":
            return
        key = self._raw_call_of(turn, call)
        if key and call.status is CallStatus.FAILED and call.exit_code is None and call.result == "":
            return  # only the raw output says whether it was stopped
        self._searches |= call.kind is ToolKind.FETCH
        if key is None:
            key = turn.start(replace(call, status=CallStatus.RUNNING, result=None, exit_code=None, at=began))
            if self._script:
                self._inner[self._script] += 1
            else:
                self._without_raw[call.key] = key
        turn.events.append(replace(call, key=key))
        turn.touch(at)
        if call.result is not None:  # otherwise the raw output has it
            self._ended.add(key)

    def _raw_call_of(self, turn: LoggedTurn, call: Called) -> str | None:
        """A slow command's item may come after later calls with its id, so the command itself counts first."""
        if not (keys := self._without_item.get(call.key)):
            return None
        key = next((key for key in reversed(keys) if turn.calls.started[key].title == call.title), keys[-1])
        keys.remove(key)
        return key

    def settle(self, turn: LoggedTurn) -> None:
        """A script is shown as the calls that it made."""
        started = turn.calls.started
        hidden = {key for key, items in self._inner.items() if codex.script_is_shown(started[key], items)}
        turn.events = [event for event in turn.events if not (isinstance(event, Called) and event.key in hidden)]
        turn.calls.started = {key: call for key, call in started.items() if key not in hidden}


def _raw_end(item: Json, kind: ToolKind | None, at: int | None) -> Called:
    output = item.get("output")
    if isinstance(output, dict):
        item = {**item, "output": output.get("content")}
    text, key = content_text(item.get("output")), as_text(item.get("call_id"))
    framed = object_in(text) if text.startswith('{"output":') else {}  # how early versions frame a command's output
    if (code := as_int(dig(framed, "metadata", "exit_code"))) is not None:
        status = CallStatus.FAILED if code else CallStatus.COMPLETED
        exit_code = code if kind is ToolKind.EXECUTE else None
        return Called(key=key, status=status, result=as_text(framed["output"]), exit_code=exit_code, at=at)
    return codex.raw_call_ended(item, kind, at)


def _call_of(item: Json, at: int | None) -> Called | None:
    """The log spells an item's fields differently from the protocol, so they are translated first."""
    kind = as_text(item.get("type"))
    changes = [
        {"path": path, "kind": {"type": dig(change, "type"), "move_path": dig(change, "move_path")}}
        | {"diff": first_text(change, "unified_diff", "content")}
        for path, change in as_object(item.get("changes")).items()
    ]
    spelt = {"type": kind[:1].lower() + kind[1:], "changes": changes, "exitCode": item.get("exit_code")}
    call = codex.call_of(item | spelt | {"aggregatedOutput": item.get("aggregated_output")}, ended=True)
    return call and replace(call, at=at)
