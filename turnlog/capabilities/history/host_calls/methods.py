"""MCP's methods that have to do with tools. The relay of `turnlog record` imports this, so it imports nothing slow."""

from collections.abc import Mapping, Sequence
from typing import Any

CALL = "tools/call"
LIST = "tools/list"
ELICIT = "elicitation/create"
CANCELLED = "notifications/cancelled"


def with_tools(page: Mapping[str, Any], tools: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A page of `tools/list`, with these at the end of the last one. They hide the server's own of the same names."""
    names = [tool["name"] for tool in tools]
    own = [each for each in page["tools"] if not (isinstance(each, dict) and each.get("name") in names)]
    return {**page, "tools": own if page.get("nextCursor") else [*own, *tools]}
