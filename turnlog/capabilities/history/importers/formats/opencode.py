"""OpenCode, as `opencode export` gives it: the session's `info`, then messages, each an `info` with `parts`."""

from dataclasses import replace

from turnlog.model.dialects import opencode
from turnlog.model.dialects.failures import model_failure
from turnlog.model.dialects.fields import as_int, as_object, as_objects, as_text, dig, first_text
from turnlog.model.events import CANCELLED
from turnlog.model.records import Json, Usage

from ..locations import File
from .base import Log, LogParser, Unreadable, time_of
from .opencode_store import database_logs, file_logs
from .turns import ONLY_A_FILE, LoggedTurn

_PARTS = (
    *("text", "reasoning", "file", "tool", "agent", "subtask"),
    *("step-start", "step-finish", "snapshot", "patch", "retry", "compaction"),
)
_OWN_COMMAND = "The following tool was executed by the user"
"""The whole of the message before a command that the user ran with `!`."""


class OpenCodeLogParser(LogParser):
    provider = "opencode"
    version = 3
    file_per_session = False
    store_folders = ("session", "message", "part")

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        super().__init__(context, resumed=resumed)
        self._own_command: str | None = None
        """The id of that message, until the one with the command has come."""

    @staticmethod
    def recognizes(row: Json) -> bool:
        return "messages" in row and as_text(dig(row, "info", "id")).startswith("ses")

    @staticmethod
    def delegated(row: Json) -> bool:
        return bool(dig(row, "info", "parentID"))

    @classmethod
    def stored_logs(cls, file: File, first: list[Json], *, is_sqlite: bool) -> list[Log] | None:
        return database_logs(file, cls) if is_sqlite else file_logs(file, first[0] if first else {}, cls)

    def feed(self, row: Json) -> None:
        info = as_object(row.get("info"))
        if "parts" in row:
            self._message(row)
            return
        self.note(session=info.get("id"), folder=info.get("directory"), caller=info.get("parentID"))
        self.context["born"] = time_of(dig(info, "time", "created")) or 0
        self.feed_each(as_objects(row.get("messages")), self._message)

    def _message(self, message: Json) -> None:
        info, parts = as_object(message.get("info")), as_objects(message.get("parts"))
        key, at = as_text(info.get("id")), time_of(dig(info, "time", "created"))
        if self._is_users_own(info, parts):
            self.absorb(key)
            return
        self.messages += 1
        unknown = [part for part in parts if part.get("type") not in _PARTS]
        if info.get("role") == "assistant":
            # A compaction after the turn's end is no part of its time.
            later = info.get("summary") is True and self.turn and self.turn.outcome
            self._assistant(self.answering(key, None if later else at), info, parts, at)
        elif info.get("role") != "user":
            self.gap = True
            raise Unreadable("a message with no known role")
        elif text := _prompt(parts):
            self.begin(key, at, text).turn_id = key or None
        elif unknown:  # it may have been a prompt
            self.gap = True
        if self.turn and not self.gap:
            self.turn.checkpoint = key or None
        if unknown:
            raise Unreadable.kind(unknown[0].get("type"), "part")

    def _is_users_own(self, info: Json, parts: list[Json]) -> bool:
        """A `!` command is logged as a message from the user and a call by the agent, though no model is asked."""
        if info.get("role") == "user":
            own = any(part.get("synthetic") and part.get("text") == _OWN_COMMAND for part in parts)
            self._own_command = as_text(info.get("id")) if own else None
            return own
        asked, self._own_command = self._own_command, None
        return asked is not None and info.get("parentID", asked) == asked and not dig(info, "tokens", "input")

    def _assistant(self, turn: LoggedTurn, info: Json, parts: list[Json], at: int | None) -> None:
        # A fork gives its copies new ids, but keeps their times.
        turn.aliases = turn.aliases or [f"{turn.at}:{at}:{turn.prompt}"]
        ended_at, summary = time_of(dig(info, "time", "completed")), info.get("summary") is True
        if usage := _usage(info):
            turn.usage[as_text(info.get("id")) or str(turn.rows)] = usage
        if summary:
            return
        turn.model = (
            "/".join(filter(None, (as_text(info.get(name)) for name in ("providerID", "modelID")))) or turn.model
        )
        if not turn.folder:
            turn.folder = as_text(dig(info, "path", "cwd")) or None
        last = None
        for part in parts:
            turn.touch(None)
            if part.get("type") == "text" and not part.get("synthetic"):
                turn.say(as_text(part.get("text")))
                last = "stop"
            elif part.get("type") == "tool":
                _call(turn, part, at)
                last = "tool-calls"
        if ended_at:
            turn.touch(ended_at)
        if opencode.aborted(info):
            turn.outcome = CANCELLED
        elif failure := opencode.stop_failure(info):
            turn.end(failure)
        elif info.get("finish") == "error":
            turn.end(model_failure(""))
        elif ended_at and (info.get("finish") or last) != "tool-calls":
            turn.end()
        else:
            turn.outcome = None


def _call(turn: LoggedTurn, part: Json, at: int | None) -> None:
    began, ended = (time_of(dig(part, "state", "time", edge)) for edge in ("start", "end"))
    key, name, state = first_text(part, "callID", "id"), as_text(part.get("tool")), as_object(part.get("state"))
    key = turn.start(opencode.call_started(key, name, state.get("input"), began or at))
    if state.get("status") in ("completed", "error"):
        turn.events.append(opencode.call_ended(key, name, state, ended if began else None))
        turn.touch(ended)


def _usage(info: Json) -> Usage | None:
    usage = opencode.usage_of(info)
    spent = as_int(dig(info, "tokens", "total"))
    # Earlier versions count the reasoning in the output as well as apart, which the total shows.
    if usage and usage.input_tokens and spent and spent - usage.input_tokens == dig(info, "tokens", "output"):
        return replace(usage, output_tokens=spent - usage.input_tokens)
    return usage


def _prompt(parts: list[Json]) -> str:
    """What the user gave, as against what OpenCode adds for a compaction, a file or a shell command."""
    given = [part for part in parts if not (part.get("synthetic") or part.get("ignored"))]
    text = "\n".join(filter(None, map(_text, given)))
    return text or (ONLY_A_FILE if any(part.get("type") == "file" for part in given) else "")


def _text(part: Json) -> str:
    if part.get("type") == "file":
        return "[image]" if as_text(part.get("mime")).startswith("image/") else ""
    return as_text(part.get("prompt" if part.get("type") == "subtask" else "text"))
