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
            "Find runs in the history, newest first. A run is one agent turn or one recorded tool call. "
            "Filters combine; a list matches any of its values. Rows are brief: "
            f"{prefix}get gives a run's prompt, result and receipt. With groupBy it sums usage instead.",
            ListArguments,
            fields_of(ListReply),
            _READ_ONLY,
            lambda caller, arguments: reader().list_runs(caller, arguments),
        ),
        Tool(
            f"{prefix}get",
            "Get or wait for a run",
            "Show a run (status, result, receipt, latest tool calls), a session with its runs, or a tool call. "
            "Use it with waitSeconds to wait for a live run. Text marked truncated can be read whole with part. "
            "With no id it gives an overview and recent sessions.",
            GetArguments,
            fields_of(GetReply),
            _READ_ONLY,
            lambda caller, arguments: reader().get(caller, arguments),
        ),
        Tool(
            f"{prefix}listToolCalls",
            "List tool calls",
            "List the commands, edits and other tool calls of one run in order, or search them across runs, "
            f"newest first. Arguments and results are cut to fit: {prefix}get with a call's id gives more.",
            ListToolCallsArguments,
            fields_of(CallsReply),
            _READ_ONLY,
            lambda caller, arguments: reader().list_tool_calls(caller, arguments),
        ),
    ]
