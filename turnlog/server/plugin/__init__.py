"""`History`, which gives a Python MCP server a history of its tool calls and three tools to query it.

Start at `extension`. `recording` wraps each call, and `sdk_servers` and `fastmcp_server` fit that to each server.
"""

from .extension import History

__all__ = ["History"]
