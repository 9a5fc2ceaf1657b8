"""Turns one call of a host's tool into a run: its arguments, its elicitations and how it ended."""

import threading
from collections.abc import Mapping
from typing import Any

from mcp.server.context import HandlerResult
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, CallToolRequestParams, CallToolResult, InputRequiredResult, TextContent
from pydantic import BaseModel

from turnlog.capabilities.history.open_run import OpenCall, OpenInteraction, OpenRun, Reply
from turnlog.capabilities.history.record.embedded import Embedded
from turnlog.capabilities.history.record.recorder import lone_call, title_of
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Caller
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.events import CANCELLED, COMPLETED, Outcome
from turnlog.model.records import Json, Trigger

ELICIT = "elicitation/create"

_REPLIES: dict[object, Reply] = {"accept": "accepted", "decline": "declined", "cancel": "cancelled"}
_TITLE_SOURCE_CHARS = 200
_DEFERRED_CHARS = 4000
_NO_CALL = OpenRun().tool_call("")


class HostCall:
    """A tool's reply should not wait for its record. So a call only notes what happened and when, and the writer's
    thread makes a run of that before its next commit. Whoever needs the run sooner makes it then.
    """

    def __init__(self, history: Embedded, caller: Caller, params: CallToolRequestParams) -> None:
        self._history = history
        self._redactor = history.redactor
        self._caller = caller
        self._name = params.name
        self._prompt = history.redactor.json(params.arguments or {})  # now, since the tool may change its arguments
        self._questions: dict[str, OpenInteraction] = {}
        self._lock = threading.Lock()
        self._opened: tuple[OpenRun, OpenCall] | None = None
        self._then: int | None = history.store.now()
        """When that happened which is being recorded late."""
        self._ending: tuple[int, Outcome, object] | None = None
        if not history.writer.defer(self._record_late, 2 * len(self._prompt)):
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, "its server has stopped")

    @property
    def run(self) -> OpenRun:
        return self._catch_up()

    def _catch_up(self) -> OpenRun:
        with self._lock:
            try:
                if not self._opened:
                    self._opened = self._open()
                run, call = self._opened
                if self._ending:
                    (self._then, outcome, result), self._ending = self._ending, None
                    call.result = result
                    call.end("failed" if outcome.error else "completed" if outcome is COMPLETED else "cancelled")
                    run.result = None if outcome.error else result
                    run.end(outcome)
                return run
            finally:
                self._then = None

    def _clock(self) -> int:
        return self._then or self._history.store.now()

    def _run_fields(self) -> Json:
        label, caller = self._redactor.label, self._caller
        name = label(self._name)
        return {
            "trigger": Trigger.TOOL.value,
            "name": name,
            "title": name if self._prompt == "{}" else f"{name} {self._prompt[:_TITLE_SOURCE_CHARS]}",
            "client": label(caller.client),
            "client_id": label(caller.client_id),
            "conversation_id": label(caller.conversation_id),
        }

    def _open(self) -> tuple[OpenRun, OpenCall]:
        run = self._history.new_run(self._clock(), **self._run_fields())
        return self._history.begin_call(self._caller.owner, run, self._name, self._prompt, self._clock)

    def _record_whole(self) -> bool:
        """The short way, for the usual call: it has completed, and holds no secret."""
        match self._ending:
            case (finished_at, outcome, str() | None as result) if outcome is COMPLETED:
                texts = f"{self._name} {self._prompt}\n{result or ''}"
            case _:
                return False
        if len(texts) > _DEFERRED_CHARS or not self._redactor.passes(texts):
            return False
        fields = self._run_fields()
        if fields["name"] != self._name:  # it was empty, or too long
            return False
        run = self._history.new_run(self._clock(), **fields | {"title": title_of(fields["title"])})
        self._history.writer.add(self._caller.owner, lone_call(run, self._prompt, result, finished_at), 2 * len(texts))
        return True

    def _record_late(self) -> None:
        with self._lock:
            if not self._opened and self._record_whole():
                self._opened, self._ending = (OpenRun(), _NO_CALL), None
                return
        self._catch_up()

    def ask(self, key: str, params: Mapping[str, Any]) -> None:
        detail = params.get("url") or params.get("requestedSchema")
        self._questions[key] = self.run.ask(str(params.get("message", "")), detail=detail)

    def answer(self, key: str, response: HandlerResult) -> None:
        fields = _fields(response)
        by = self._redactor.label(self._caller.client)
        self.drop(key, _REPLIES.get(fields.get("action"), "failed"), fields.get("content"), by=by)

    def drop(self, key: str, status: Reply, message: object = None, *, by: str | None = None) -> None:
        if question := self._questions.pop(key, None):
            question.answer(status, message, by=by)

    def pause(self, result: InputRequiredResult) -> None:
        """The client is to call again, with answers."""
        for key, request in (result.input_requests or {}).items():
            if request.method == ELICIT:
                self.ask(key, _fields(request.params))

    def go_on(self, params: CallToolRequestParams) -> None:
        for key in list(self._questions):
            if response := (params.input_responses or {}).get(key):
                self.answer(key, response)
            else:
                self.drop(key, "cancelled")

    def returned(self, result: HandlerResult) -> None:
        if not isinstance(result, CallToolResult):  # another extension's own kind of result
            fields = _fields(result)
            self._end(Outcome.failed(self._failure(str(fields))) if fields.get("isError") else COMPLETED, fields)
        elif result.is_error:
            text = _text_of(result, self._redactor) or "The tool failed, and did not say why."
            self._end(Outcome.failed(self._failure(text)), text)
        else:
            self._end(COMPLETED, _text_of(result, self._redactor))

    def raised(self, error: BaseException) -> None:
        """Only what the client is told is kept, since the client can read its history."""
        if not isinstance(error, Exception):
            self._end(CANCELLED, None)
        elif isinstance(error, MCPError):
            code = Code.INVALID_REQUEST if error.code == INVALID_PARAMS else Code.PROVIDER_ERROR
            self._end(Outcome.failed(Failure(code, error.message)), error.message)
        else:
            message = f"Error executing tool {self._name}"
            self._end(Outcome.failed(Failure(Code.INTERNAL_ERROR, message)), message)

    def abandon(self) -> None:
        for key in list(self._questions):
            self.drop(key, "cancelled", by="timeout")
        self._end(CANCELLED, None)

    def _failure(self, text: str) -> Failure:
        """By now the SDK has turned each kind of failure into words of its own."""
        preamble = f"Error executing tool {self._name}"
        if text == preamble:
            return Failure(Code.INTERNAL_ERROR, text)
        if text == f"Unknown tool: {self._name}":
            return Failure(Code.NOT_FOUND, text)
        invalid = text.startswith(preamble) and " validation error" in text.partition("\n")[0]
        return Failure(Code.INVALID_REQUEST if invalid else Code.PROVIDER_ERROR, text)

    def _end(self, outcome: Outcome, result: object) -> None:
        # The backlog's bound does not know of a result that waits here, so only a short one may.
        short = result is None or (isinstance(result, str) and len(result) <= _DEFERRED_CHARS)
        with self._lock:
            self._ending = self._history.store.now(), outcome, result
            if short and not self._opened:
                return
        self._catch_up()


def _fields(value: object) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value if isinstance(value, Mapping) else {}


def _text_of(result: CallToolResult, redactor: Redactor) -> str | None:
    """Its text, and its structured content in place of the text's copy of that. Media are only named."""
    texts = [block.text if isinstance(block, TextContent) else _named(_fields(block)) for block in result.content]
    structured = result.structured_content
    if isinstance(structured, dict) and structured.keys() == {"result"}:  # the SDK's wrapper of a plain value
        structured, texts = structured["result"], []
    if structured is not None:
        texts = [text for text in texts if not text.startswith("{")]
    if isinstance(structured, str):
        texts, structured = [*texts, structured], None
    texts = [*map(redactor.fields, texts), *([] if structured is None else [redactor.json(structured)])]
    return "\n".join(texts) if texts else None


def _named(block: Mapping[str, Any]) -> str:
    inner = block.get("resource", block)
    facts = (block.get("type"), inner.get("mimeType"), inner.get("uri"))
    return "\n".join(filter(None, (f"[{' '.join(filter(None, facts))}]", inner.get("text"))))
