"""`list`, `get` and `listToolCalls`."""

from collections.abc import Callable

from mcp.types import ToolAnnotations

from turnlog.capabilities.history.query.arguments import GetArguments, ListArguments, ListToolCallsArguments
from turnlog.capabilities.history.query.replies.shapes import CallsReply, GetReply, ListReply
from turnlog.capabilities.history.reader import Reader

from .base import Tool
from .schemas import fields_of

_READ_ONLY = ToolAnnotations(read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False)


def history_tools(reader: Callable[[], Reader], prefix: str) -> list[Tool]:
    """`reader` is asked at each call, since a store opens only once its server runs."""
    return [
        Tool(
            f"{prefix}list",
            "List runs",
            "Find runs, newest first. A run is one agent turn or recorded tool call. "
            "Filters combine; a list matches any value. Rows are brief: "
            f"{prefix}get gives prompt, result and receipt.",
            ListArguments,
            fields_of(ListReply),
            _READ_ONLY,
            lambda caller, arguments: reader().list_runs(caller, arguments),
        ),
        Tool(
            f"{prefix}get",
            "Get or wait for a run",
            "Show a run (status, result, receipt, latest calls), a session with its runs, or a tool call. "
            "waitSeconds waits for a live run; part reads truncated text whole. "
            "With no id: an overview and recent sessions.",
            GetArguments,
            fields_of(GetReply),
            _READ_ONLY,
            lambda caller, arguments: reader().get(caller, arguments),
        ),
        Tool(
            f"{prefix}listToolCalls",
            "List tool calls",
            "List one run's commands, edits and other tool calls in order, or search all, "
            f"newest first. {prefix}get with a call's id gives what was cut.",
            ListToolCallsArguments,
            fields_of(CallsReply),
            _READ_ONLY,
            lambda caller, arguments: reader().list_tool_calls(caller, arguments),
        ),
    ]
