"""The `History` extension, which gives any MCP server a history of its tool calls and three tools to query it."""

from .extension import History

__all__ = ["History"]
