"""OpenCode's updates, and the turn's messages in its own store. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnlog.model.clock import wall_clock
from turnlog.model.dialects import opencode as dialect
from turnlog.model.dialects.fields import as_object, as_objects, as_text, dig, first_text, total_usage
from turnlog.model.events import Called, Event, Outcome, Reported
from turnlog.model.records import Ask, AskKind, Json, Native, ToolKind, Usage

from ..acp import calls
from ..acp.parser import AcpCall, AcpParser
from ..common import as_json
from . import OPENCODE

_READING = (ToolKind.READ, ToolKind.SEARCH)


class OpenCodeParser(AcpParser):
    label, login = OPENCODE.label, OPENCODE.login

    def feed(self, update: Json) -> Iterator[Event]:
        if update.get("sessionUpdate") == "tool_call":  # only here is the title the tool's name
            update = {"name": "bash" if update.get("kind") == "execute" else update.get("title"), **update}
        return super().feed(update)

    def describe(self, call: AcpCall) -> Called:
        if not (name := as_text(call.fields.get("name"))):
            return super().describe(call)
        arguments = as_object(call.fields.get("rawInput"))
        if name == "bash":  # the ACP server adds it
            arguments = {key: value for key, value in arguments.items() if key != "cwd"}
        return dialect.call_started(call.key, name, arguments or None)

    def conclude(self, call: AcpCall) -> Called:
        if not (state := as_object(call.fields.get("rawOutput"))):
            return super().conclude(call)
        return dialect.call_ended(call.key, as_text(call.fields.get("name")), state)

    def ask(self, call: AcpCall, asked: Json) -> Ask:
        """A request may come before its call's arguments, so it is the request that counts."""
        details, whole = as_object(asked.get("rawInput")), self.describe(call)
        if "parentDir" in details or "directories" in details:
            # Leaving the folder is asked first, and apart. It is no command that an `allow` pattern could cover.
            reading = whole.kind in _READING
            paths = (path,) if (path := first_text(details, "filepath")) else calls.paths_of(asked)
            return Ask(
                kind=AskKind.PERMISSION,
                title=f"Let {whole.name} reach outside the folder: {', '.join(paths)}",
                tool=whole.name,
                tool_kind=ToolKind.READ if reading else ToolKind.OTHER,
                paths=paths,
                detail=None if reading else as_json(details),
            )
        ask = super().ask(call, asked)
        if whole.kind in _READING:  # it asks only where a rule, such as that for `.env`, wants a person to decide
            return replace(ask, title=f"{whole.name} {whole.title or ''}".strip(), tool_kind=ToolKind.OTHER)
        if whole.kind is not ToolKind.EDIT and ask.tool_kind is not ToolKind.EDIT:
            return ask
        files = as_objects(details.get("files"))
        patched = [first_text(file, name) for file in files for name in ("filePath", "movePath")]
        paths = tuple(dict.fromkeys(filter(None, (*patched, *calls.paths_of(asked)))))
        diff = ask.diff if ask.diff and not files else first_text(details, "diff")
        return replace(ask, paths=paths, diff=diff or None, detail=None if diff else ask.detail)

    def folder_of(self, call: AcpCall, asked: Json) -> str | None:
        """The request has no folder, so it is taken from the call's arguments."""
        arguments = as_object(call.fields.get("rawInput"))
        return None if call.fields.get("status") == "pending" else first_text(arguments, "workdir") or "."

    def lacks_arguments(self, tool_call: object) -> bool:
        """Whether this request leaves something out that its call has yet to say."""
        call = self.open_calls.get(first_text(tool_call, "toolCallId"))
        partial = not dig(tool_call, "rawInput") or dig(tool_call, "kind") == "execute"
        return partial and call is not None and call.fields.get("status") == "pending"

    def usage(self, figures: Json) -> Usage | None:
        """ACP gives only the last request's usage, so `review` reads it from the store."""
        return None


def review(messages: Sequence[Json], native: Native, outcome: Outcome, finished: bool) -> tuple[list[Event], Outcome]:
    """Correct a turn by its stored messages. `finished` says that OpenCode reported the outcome itself."""
    if not messages:
        return [], outcome
    answers = [message for message in messages if message.get("role") == "assistant"]
    native = replace(native, turn_id=messages[0]["id"], checkpoint=messages[-1]["id"])
    usage = total_usage(filter(None, map(dialect.usage_of, answers)))
    model = "/".join(first_text(answers[-1], name) for name in ("providerID", "modelID")) if answers else ""
    if finished and answers and (failure := dialect.stop_failure(answers[-1], login=OPENCODE.login, now=wall_clock())):
        outcome = Outcome.failed(failure)
    return [Reported(native=native, usage=usage, model=model.strip("/") or None)], outcome
