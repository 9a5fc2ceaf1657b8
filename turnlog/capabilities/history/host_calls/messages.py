"""What a tool call's messages say. They may come from any program, so no field is trusted to have its type."""

import re
from collections.abc import Mapping
from typing import Any

from turnlog.model.errors import Code, Failure

from ..redaction.redactor import Redactor

Fields = Mapping[str, Any]

_CONVERSATION_KEYS = ("openai/session", "conversationId", "threadId")
_RPC_CODES = {-32601: Code.NOT_FOUND, -32602: Code.INVALID_REQUEST, -32603: Code.INTERNAL_ERROR}
# The words of the Python SDK, FastMCP and the TypeScript SDK. Nothing else in a result tells these failures apart.
_WORDINGS = {
    Code.NOT_FOUND: re.compile(r"Unknown tool: |(?:MCP error -32602: )?Tool \S+ not found\Z"),
    Code.INVALID_REQUEST: re.compile(
        r"(?:Error executing tool \S+: )?\d+ validation errors? for |(?:MCP error -32602: )?Input validation error: "
    ),
    Code.INTERNAL_ERROR: re.compile(r"Error executing tool \S+\Z|Error calling tool '"),
}


def fields_of(value: object) -> Fields:
    """An object's fields. Any other value has none."""
    return value if isinstance(value, dict) else {}


def conversation_in(meta: Fields) -> str | None:
    """The host's own id for its conversation, from a request's `_meta`."""
    for key in _CONVERSATION_KEYS:
        if (found := meta.get(key)) and isinstance(found, str):
            return found
    return None


def failure_in(text: str, otherwise: Code = Code.PROVIDER_ERROR) -> Failure:
    code = next((code for code, wording in _WORDINGS.items() if wording.match(text)), otherwise)
    return Failure(code, text or "The tool failed, and did not say why.")


def failure_of_error(error: Fields) -> Failure:
    """Of a JSON-RPC error."""
    code = error.get("code")
    known = _RPC_CODES.get(code) if isinstance(code, int) else None
    return failure_in(str(error.get("message") or ""), known or Code.PROVIDER_ERROR)


def text_of(result: Fields, redactor: Redactor) -> str | None:
    """Its text, and its structured content in place of the text's copy of that. Media are only named."""
    content, structured = result.get("content"), result.get("structuredContent")
    if not isinstance(content, list) and structured is None:  # an extension's own kind of result, such as a task
        return redactor.json(result)
    if isinstance(structured, dict) and structured.keys() == {"result"}:  # the SDKs' wrapper of a plain value
        structured, content = structured["result"], None
    texts = [_block_text(fields_of(block)) for block in content] if isinstance(content, list) else []
    if structured is not None:
        texts = [text for text in texts if not text.startswith("{")]
    if isinstance(structured, str):
        texts, structured = [*texts, structured], None
    texts = [*map(redactor.fields, texts), *([] if structured is None else [redactor.json(structured)])]
    return "\n".join(texts) if texts else None


def _block_text(block: Fields) -> str:
    if block.get("type") == "text":
        return str(block.get("text", ""))
    inner = fields_of(block.get("resource")) or block
    name = " ".join(str(fact) for fact in (block.get("type"), inner.get("mimeType"), inner.get("uri")) if fact)
    return f"[{name}]\n{inner['text']}" if inner.get("text") else f"[{name}]"
