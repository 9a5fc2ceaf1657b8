"""One tool as MCP sees it: its schemas, its errors and its `structuredContent`."""

import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from mcp.server.context import ServerRequestContext
from mcp.server.extension import ToolBinding
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, WithJsonSchema

from turnlog.capabilities.history.query.arguments import MIN_REPLY_CHARS, Arguments
from turnlog.capabilities.history.query.replies.shapes import ToolReply
from turnlog.capabilities.history.query.replies.truncation import encode, fit
from turnlog.capabilities.history.query.replies.views import error_view
from turnlog.capabilities.history.reader import Progress, on_progress
from turnlog.model import limits
from turnlog.model.access import Caller
from turnlog.model.errors import BUG, Failure, TurnlogError
from turnlog.model.records import Json

from .schemas import input_schema, output_schema, positive_numbers

logger = logging.getLogger(__name__)

Request = ServerRequestContext[Any, Any]
Identify = Callable[[Request], Caller]
"""Tells who is asking. It must not block, and may raise `TurnlogError` to refuse."""


@dataclass(frozen=True, slots=True)
class WithImage:
    """A handler's result that holds an image, in base64, beside its reply."""

    reply: ToolReply
    mime_type: str
    data: str


def success(reply: ToolReply, max_chars: int = limits.MAX_REPLY_CHARS, *, is_error: bool = False) -> Json:
    """A `CallToolResult` as a dictionary, since the SDK would only turn a model back into one before checking it.

    Some hosts show their model only the structured result, and others only the text, so both hold all.
    """
    text = encode(reply)
    if len(text) > max_chars:
        text = encode(reply := fit(reply, max_chars))
    if "\ufffd" in text:  # it may stand for a lone surrogate, which the SDK could not send
        reply = json.loads(text)
    content = [{"type": "text", "text": text}]
    return {"content": content, "structuredContent": reply, "isError": is_error, "resultType": "complete"}


def failure(error: Failure, max_chars: int = limits.REPLY_CHARS) -> Json:
    view = fit(error_view(error), max_chars - len('{"error":}'))
    return success({"error": view}, max_chars, is_error=True)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    title: str
    description: str
    arguments: type[Arguments]
    output_fields: Mapping[str, str]
    """The JSON type of each top-level field. Those of `ToolReply` are added."""
    annotations: ToolAnnotations
    handler: Callable[[Caller, Any], Awaitable[Any]]
    aliases: tuple[str, ...] = ()
    """Other names that it can be called by, and that are not listed."""
    meta: Json | None = None
    refusal_meta: Callable[[TurnlogError], Json | None] | None = None
    """Gives the `_meta` of a result that is a refusal."""
    is_unused: Callable[[str, Mapping[str, Any]], bool] = lambda name, given: False
    """Whether the other arguments leave this one without a meaning."""

    def parse(self, given: Mapping[str, Any] | None) -> Any:
        """Some hosts fill each number that they do not use with 0. So 0 means absent wherever it can mean no more."""
        sent = given or {}
        zeros = (name for name, value in sent.items() if value == 0 and not isinstance(value, bool))
        fillers = {name for name in zeros if name in positive_numbers(self.arguments) or self.is_unused(name, sent)}
        return self.arguments.parse({name: value for name, value in sent.items() if name not in fillers})

    async def call(self, request: Request, given: Mapping[str, Any] | None, identify: Identify) -> Json:
        return await self.answer(given, lambda: identify(request), request.session.report_progress)

    async def answer(self, given: Mapping[str, Any] | None, caller: Callable[[], Caller], progress: Progress) -> Json:
        """Whatever goes wrong, the client gets a code and a message, and never a traceback."""
        asked = (given or {}).get("maxChars")
        max_chars = max(asked, MIN_REPLY_CHARS) if asked and isinstance(asked, int) else limits.REPLY_CHARS
        token = on_progress.set(progress)
        try:
            arguments = self.parse(given)
            max_chars = arguments.max_chars
            if not isinstance(reply := await self.handler(caller(), arguments), WithImage):
                return success(reply, max_chars)
            result = success(reply.reply, max_chars)
            result["content"].append({"type": "image", "mimeType": reply.mime_type, "data": reply.data})
            return result
        except TurnlogError as error:
            meta = self.refusal_meta and self.refusal_meta(error)
            return failure(error.failure, max_chars) | ({"_meta": meta} if meta else {})
        except Exception:
            logger.exception("The tool %s failed", self.name)
            return failure(BUG, max_chars)
        finally:
            on_progress.reset(token)

    def listing(self) -> Json:
        """Its entry in the reply to `tools/list`."""
        return {
            "name": self.name,
            "title": self.title,
            "description": self.description,
            "inputSchema": input_schema(self.arguments),
            "outputSchema": output_schema(self.output_fields),
            "annotations": self.annotations.model_dump(by_alias=True, exclude_none=True),
        } | ({"_meta": self.meta} if self.meta else {})

    def binding(self, identify: Identify) -> ToolBinding:
        """The SDK reads schemas from a function's signature, so this makes one that spells out ours."""

        async def serve(ctx: Context[Any, Any], **_: object) -> CallToolResult:
            # As they were sent: the SDK drops unknown names, which deserve an error.
            request = ctx.request_context
            result = await self.call(request, (request.params or {}).get("arguments"), identify)
            return CallToolResult.model_validate(result)

        def output_as_given(schema: Json) -> None:
            schema.clear()
            schema.update(output_schema(self.output_fields))

        class Output(BaseModel):
            model_config = ConfigDict(json_schema_extra=output_as_given)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter("ctx", keyword, annotation=Context)]
        for name, schema in input_schema(self.arguments)["properties"].items():
            unchecked = Annotated[str, SkipValidation, WithJsonSchema(schema)]
            parameters.append(
                inspect.Parameter(name, keyword, default=Field(default_factory=str), annotation=unchecked)
            )
        result = Annotated[CallToolResult, Output]
        serve.__signature__ = inspect.Signature(parameters, return_annotation=result)  # type: ignore[attr-defined]
        serve.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": result}
        options = {"title": self.title, "description": self.description, "annotations": self.annotations}
        return ToolBinding(serve, meta=self.meta, kwargs={"name": self.name, **options})
