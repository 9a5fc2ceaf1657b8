"""Gemini CLI: a header, then messages. A repeated id is a newer version. Earlier it wrote one JSON document."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from turnlog.model.dialects import gemini
from turnlog.model.dialects.failures import model_failure
from turnlog.model.dialects.fields import as_list, as_object, as_objects, as_text, dig
from turnlog.model.events import CANCELLED, Called
from turnlog.model.records import Json
from turnlog.model.states import CallStatus

from ..rows import decoded
from .base import LoggedTurn, LogParser, Reread, Unreadable, time_of

_KINDS = ("user", "gemini", "info", "warning", "error")
_INJECTED = ("<session_context>", "<hook_context>", "<state_snapshot>", "System: ", "This is the Gemini CLI.")
_SHELL_MODE = "I ran the following shell command:"
_STATUSES = {"success": CallStatus.COMPLETED, "error": CallStatus.FAILED, "cancelled": CallStatus.CANCELLED}
_NOTHING = re.compile(r"\n(?:Error|Signal|Background PIDs): \(none\)(?=\n)")
"""Lines that earlier versions put after a command's output."""
_INTERRUPTED = "[The previous response was interrupted before it completed.]"
_INLINED = "--- Content from referenced files ---"


class GeminiLogParser(LogParser):
    provider = "gemini"

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        super().__init__(context, resumed=resumed)
        self._replies: dict[str, Json] = {}
        self._prompt: tuple[str, int | None, str, int, int] | None = None
        """A prompt that opens a turn only once the next message shows that it is not restated history."""
        self._responses: dict[str, object] = {}
        self._before: dict[str, str | None] = {}
        """For each message, the last turn that a rewind to it keeps."""
        self._read_until: int = context.get("latest", 0)
        """The latest time before the bookmark. A message that is no later may repeat one from there."""

    @staticmethod
    def recognizes(row: Json) -> bool:
        return ("sessionId" in row and "projectHash" in row) or (row.get("type") == "gemini" and "id" in row)

    @staticmethod
    def delegated(row: Json) -> bool:
        return row.get("kind") == "subagent"

    @staticmethod
    def context_of(path: Path, first_row: Json) -> Json:
        """Its logs name their folder by hash alone, and a sub-agent's caller only by the folder that they lie in."""
        nested = path.parent.parent.name == "chats"
        context: Json = {"above": path.parent.name} if nested else {}
        project = (path.parent.parent if nested else path.parent).parent
        folders: list[str] = []
        with suppress(OSError, ValueError):
            folders.append((project / ".project_root").read_text().strip())
        with suppress(OSError, ValueError):
            registry = decoded((project.parent.parent / "projects.json").read_bytes())
            folders += as_object(as_object(registry).get("projects"))
        context["folders"] = [folder for folder in folders if _hash_of(folder) == first_row.get("projectHash")][:1]
        return context

    def feed(self, row: Json) -> None:
        if "projectHash" in row:
            self._header(row)
        elif "$rewindTo" in row:
            self._rewind(as_text(row["$rewindTo"]))
        elif "$set" in row:
            # Later batches only restate the model's view, as after a compression. So do patches.
            fresh = not (self.messages or self.resumed)
            for message in as_objects(as_object(row["$set"]).get("messages")):
                if message.get("type") in _KINDS and (fresh or as_text(message.get("id")) in self._replies):
                    self._message(message)
        elif row.get("type") in _KINDS:
            self._message(row)
        elif "$patch" not in row:
            raise Unreadable.kind(row.get("type"))

    def settle(self, turn: LoggedTurn) -> bool:
        for key, reply in self._replies.items():
            text = _text(reply.get("content"))
            if text == _INTERRUPTED:
                turn.outcome = CANCELLED
            elif reply["type"] == "gemini":
                _reply(turn, key, reply, text, self._responses)
            elif reply["type"] == "error" and not turn.outcome:
                turn.end(model_failure(text))
            elif text.startswith(("Request cancelled", "User cancelled")):
                turn.outcome = CANCELLED
        self._replies, self._responses = {}, {}
        self.context["latest"] = max(turn.last_at, self.context.get("latest", 0))
        command = (turn.prompt or "").startswith(("/", "?")) and not turn.events and not turn.usage
        return super().settle(turn) and not command

    def _header(self, header: Json) -> None:
        folders = [*as_list(self.context.get("folders")), *self.known_folders]
        self.note(folder=next((folder for folder in folders if _hash_of(folder) == header["projectHash"]), None))
        self.note(session=header.get("sessionId"), caller=self.delegated(header) and self.context.get("above", "?"))
        self.context["born"] = time_of(header.get("startTime")) or 0
        for message in as_objects(header.get("messages")):
            if message.get("type") in _KINDS:
                self._message(message)

    def _message(self, message: Json) -> None:
        key, at = as_text(message.get("id")), time_of(message.get("timestamp"))
        if key in self._before and key not in self._replies:
            return
        if self.resumed and at and (at <= self._read_until or (self.turn and at < self.turn.at)):
            raise Reread
        if _restated(message):
            self._prompt = None
            return
        self._open()
        turn = self.turn
        if message["type"] == "user":
            self._responses |= _responses(message.get("content"))
            if text := _typed(message):
                self.messages += 1
                self._prompt = (key, at or self.context.get("born"), text, self.offset, self.line)
        elif message["type"] == "gemini":
            self.messages += 1
            if self.gap and key not in self._replies and _answered(self._replies):
                self.begin(key, at)
            turn = self.answering(key, None if _text(message.get("content")) == _INTERRUPTED else at)
            self._replies[key or str(turn.rows)] = message
        elif turn:
            turn.touch(None if _answered(self._replies) else at)
            self._replies[key or str(turn.rows)] = message
        if key:
            self._before[key] = turn.key if turn else self.context.get("previous")

    def _open(self) -> None:
        prompt, self._prompt = self._prompt, None
        if prompt and prompt[1]:
            key, at, text, offset, line = prompt
            self.begin(key, at, text, place=(offset, line)).turn_id = key or None

    def close(self) -> None:
        self._open()
        super().close()

    def _rewind(self, key: str) -> None:
        if key not in self._before and self.resumed:
            raise Reread
        self.close()
        self.context["previous"] = self._before.get(key)


def _hash_of(folder: str) -> str:
    return hashlib.sha256(folder.encode(errors="surrogateescape")).hexdigest()


def _restated(message: Json) -> bool:
    """After a compression, the history that the model keeps is written again, with new ids and without figures."""
    content = message.get("content")
    unbilled = message["type"] == "gemini" and message.get("tokens", {}) is None and "model" not in message
    return unbilled and bool(as_list(content)) and _text(content) != _INTERRUPTED


def _typed(message: Json) -> str:
    if _responses(message.get("content")):
        return ""
    text = _text(message.get("displayContent") or message.get("content")).partition(_INLINED)[0]
    return "" if text.isspace() or text.startswith((*_INJECTED, _SHELL_MODE)) or text == "Please continue." else text


def _answered(replies: dict[str, Json]) -> bool:
    last = next((reply for reply in reversed(replies.values()) if reply["type"] == "gemini"), None)
    return bool(last and not last.get("toolCalls") and _text(last.get("content")))


def _reply(turn: LoggedTurn, key: str, reply: Json, text: str, responses: dict[str, object]) -> None:
    at, calls = time_of(reply.get("timestamp")), as_objects(reply.get("toolCalls"))
    turn.model = as_text(reply.get("model")) or turn.model
    if reply.get("tokens") or reply.get("model"):
        turn.usage[key] = gemini.usage_of(reply.get("tokens"))
    turn.say(text)
    turn.outcome = None
    if text.strip() and not calls:
        turn.end()
    for call in calls:
        started = gemini.call_started(as_text(call.get("id")), as_text(call.get("name")), call.get("args"), at)
        turn.start(started)
        if end := _ended(call, responses):
            turn.events.append(end)
            turn.touch(end.at)
            # A sub-agent gives its answer by a tool.
            if turn.caller and call.get("name") == "complete_task" and end.status is CallStatus.COMPLETED:
                turn.end()


def _responses(parts: object) -> dict[str, object]:
    found = (as_object(part["functionResponse"]) for part in as_objects(parts) if "functionResponse" in part)
    return {as_text(response.get("id")): response.get("response") for response in found}


def _ended(call: Json, responses: dict[str, object]) -> Called | None:
    """A call that was denied has its response only in the next message."""
    key, at = as_text(call.get("id")), time_of(call.get("timestamp"))
    status = _STATUSES.get(as_text(call.get("status")))
    response = next(iter(_responses(call.get("result")).values()), None) or responses.get(key)
    if response is None:
        return Called(key=key, status=status, at=at) if status else None
    if output := as_text(dig(response, "output")):
        response = {"output": _NOTHING.sub("", output)}
    end = gemini.call_ended(key, as_text(call.get("name")), response, at, as_text(call.get("resultDisplay")))
    overruled = status and status is not CallStatus.COMPLETED and end.status is not CallStatus.DENIED
    return replace(end, status=status) if status and overruled else end


def _text(content: object) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = (part if isinstance(part, str) else _part(as_object(part)) for part in parts)
    return "\n".join(text for text in texts if text and not text.startswith(_INJECTED[:2]))


def _part(part: Json) -> str:
    if as_text(dig(part, "inlineData", "mimeType")).startswith("image/"):
        return "[image]"
    return "" if part.get("thought") else as_text(part.get("text"))
