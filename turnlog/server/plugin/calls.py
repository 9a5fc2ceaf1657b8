"""Turns one call of a host's tool into a run: its arguments, its elicitations and how it ended."""

from collections.abc import Mapping
from typing import Any

from mcp.server.context import HandlerResult
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, CallToolRequestParams, CallToolResult, InputRequiredResult, TextContent
from pydantic import BaseModel

from turnlog.capabilities.history.embedded import Embedded
from turnlog.capabilities.history.open_run import OpenCall, OpenInteraction, OpenRun, Reply
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Caller
from turnlog.model.errors import Code, Failure
from turnlog.model.events import CANCELLED, COMPLETED, Called, Outcome
from turnlog.model.records import Trigger

ELICIT = "elicitation/create"

_REPLIES: dict[object, Reply] = {"accept": "accepted", "decline": "declined", "cancel": "cancelled"}
_TITLE_SOURCE_CHARS = 200
_OWN_CALL = "own"


class HostCall:
    """A run with one tool call of the same name. The tool may add more through `History.current`."""

    def __init__(self, history: Embedded, caller: Caller, params: CallToolRequestParams) -> None:
        redactor = self._redactor = history.redactor
        self._name = params.name
        self._client = redactor.label(caller.client)
        self._questions: dict[str, OpenInteraction] = {}
        name, arguments = redactor.label(params.name), params.arguments or {}
        prompt = redactor.json(arguments)
        run_id, sink = history.begin_run(
            caller.owner,
            prompt,
            trigger=Trigger.TOOL.value,
            name=name,
            title=f"{name} {prompt[:_TITLE_SOURCE_CHARS]}" if arguments else name,
            client=self._client,
            client_id=redactor.label(caller.client_id),
            conversation_id=redactor.label(caller.conversation_id),
        )
        sink.feed(Called(key=_OWN_CALL, name=params.name, arguments=arguments))
        self.run, self._call = OpenRun(run_id, sink), OpenCall(sink, _OWN_CALL)

    def ask(self, key: str, params: Mapping[str, Any]) -> None:
        detail = params.get("url") or params.get("requestedSchema")
        self._questions[key] = self.run.ask(str(params.get("message", "")), detail=detail)

    def answer(self, key: str, response: HandlerResult) -> None:
        fields = _fields(response)
        self.drop(key, _REPLIES.get(fields.get("action"), "failed"), fields.get("content"), by=self._client)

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
        self._call.result = result
        self._call.end("failed" if outcome.error else "completed" if outcome is COMPLETED else "cancelled")
        self.run.result = None if outcome.error else result
        self.run.end(outcome)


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
