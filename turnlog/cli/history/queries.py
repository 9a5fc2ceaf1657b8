"""`turnlog runs`, `calls` and `usage`."""

import sys
from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import starmap
from typing import TYPE_CHECKING, Any, TypeVar

import click

from turnlog.model.advice import Advice
from turnlog.model.filters import ANY_OF, CALL_FILTERS, RUN_FILTERS, WORDS, YES_NO, CallGroupBy, Filter, GroupBy
from turnlog.model.ids import Prefix

from ..common import database_option, json_option, owner_option
from ..ids import resolve, session_holding
from ..output import tables
from ..output.terminal import note
from ..setup.completion import recent_ids, workspace_names
from .paths import with_path_from_here
from .reading import cursor_option, limit_option, opened_history, print_listing, read_pages

if TYPE_CHECKING:
    from turnlog.capabilities.history.query.replies.shapes import CallsReply
    from turnlog.model.records import Json
    from turnlog.server.wiring.read_only import CommandHistory

Function = TypeVar("Function", bound=Callable[..., Any])

_GROUPINGS = [each.value for each in GroupBy]
_CALL_GROUPINGS = [each.value for each in CallGroupBy]


def _options(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


def _flag(name: str, declared: Filter) -> Callable[[Function], Function]:
    if declared.kind is WORDS:
        return click.argument(name, nargs=-1, metavar=f"[{name.upper()}]...")
    if declared.kind is YES_NO:
        return click.option(declared.flag, name, default=None, help=declared.help)
    *names, metavar = declared.flag.split()
    choices = [each.value for each in declared.choices or ()]
    completer = workspace_names if declared.field == "workspace" else None
    return click.option(
        *names,
        name,
        multiple=declared.kind is ANY_OF,
        type=click.Choice(choices, case_sensitive=False) if choices else None,
        metavar=metavar,
        shell_complete=recent_ids(declared.id_of) if declared.id_of else completer,
        help=f"{declared.help}: {', '.join(choices)}." if choices else declared.help,
    )


_run_filters = _options(*starmap(_flag, RUN_FILTERS.items()))
_call_filters = _options(*starmap(_flag, CALL_FILTERS.items()))
_order = click.option("--order", type=click.Choice(["desc", "asc"]), help="Newest or oldest first.")
_source = _options(database_option, owner_option, json_option)


def _arguments(history: "CommandHistory", filters: Mapping[str, Filter], flags: dict[str, Any]) -> "Json":
    """The tool's arguments for these filters' flags, with whole ids and a path as history has it."""
    from pydantic.alias_generators import to_camel

    arguments: Json = {}
    for name, declared in filters.items():
        value = flags[name]
        if declared.kind is WORDS:
            value = " ".join(value)
        elif declared.id_of is Prefix.SESSION and value is not None:
            value = session_holding(history.store, history.owner, value)
        elif declared.id_of and value is not None:
            value = resolve(history.store, history.owner, value, (declared.id_of,))
        arguments[to_camel(name)] = value

    def finds_some(**asked: Any) -> bool:
        if filters is RUN_FILTERS:
            return bool(history.list_runs(limit=1, **asked)["runs"])
        return bool(history.list_tool_calls(limit=1, **asked)["toolCalls"])

    return with_path_from_here(history, arguments, finds_some)


@click.command()
@_options(_run_filters, _order, limit_option, cursor_option, _source)
def runs(limit: int, cursor: str | None, database: str | None, owner: str, as_json: bool, **flags: Any) -> None:
    """List runs, newest first.

    A QUERY is an id, or words that must all be in the prompt, the agent's words, the error or the tool calls. A filter
    that takes a name may be repeated.

    \b
    Examples:
      turnlog runs --status failed --since 12h
      turnlog runs alembic upgrade
    """
    with opened_history(database, owner) as history:
        read = partial(history.list_runs, order=flags["order"], **_arguments(history, RUN_FILTERS, flags))
        reply = read_pages(read, lambda page: page["runs"], limit, cursor)
    total = f"{reply['total']:,}{'+' * reply.get('totalCapped', False)}" if "total" in reply else ""
    table = partial(tables.print_runs, zone=history.zone, words=flags["query"])
    print_listing(reply, reply["runs"], as_json, table, "No runs found.", total)
    if not as_json and Advice.AGENTS_ONLY in (reply.get("next") or ""):
        note(Advice.AGENTS_ONLY.at_a_terminal)


def _rows_of_calls(page: "CallsReply") -> list[Any]:
    return page["groups"] if "groups" in page else page["toolCalls"]


@click.command()
@click.option(
    "--by",
    "--group-by",
    type=click.Choice(_CALL_GROUPINGS, case_sensitive=False),
    metavar="KEY",
    help=f"Count them, with one row for each {', '.join(_CALL_GROUPINGS[:-1])} or {_CALL_GROUPINGS[-1]}.",
)
@_options(_call_filters, _order, limit_option, cursor_option, _source)
def calls(
    by: str | None, limit: int, cursor: str | None, database: str | None, owner: str, as_json: bool, **flags: Any
) -> None:
    """List tool calls, newest first. A QUERY finds those that hold all its words.

    \b
    Examples:
      turnlog calls --kind execute --status failed --since 1d
      turnlog calls --run run_5f3a9c1e
      turnlog calls --by program --kind execute --since 7d
    """
    with opened_history(database, owner) as history:
        read = partial(history.list_tool_calls, order=flags["order"], **_arguments(history, CALL_FILTERS, flags))
        reply = read_pages(partial(read, groupBy=by), _rows_of_calls, limit, cursor)
    if by:
        print_listing(reply, reply["groups"], as_json, partial(tables.print_call_groups, by=by), "No tool calls found.")
        return
    table = partial(tables.print_calls, zone=history.zone, of_run=flags["run_id"] is not None, words=flags["query"])
    print_listing(reply, reply["toolCalls"], as_json, table, "No tool calls found.")


@click.command()
@click.option(
    "--by",
    "--group-by",
    type=click.Choice(_GROUPINGS, case_sensitive=False),
    default="provider",
    metavar="KEY",
    help=f"One row for each {', '.join(_GROUPINGS[:-1])} or {_GROUPINGS[-1]}.  [default: provider]",
)
@_options(_run_filters, _source)
def usage(by: str, database: str | None, owner: str, as_json: bool, **flags: Any) -> None:
    """Sum up runs, tokens, cost and durations.

    COST is only what a CLI reported, and NO COST counts the runs without one. ESTIMATED is for those whose model
    has a price in the settings. INPUT includes CACHED.

    \b
    Examples:
      turnlog usage --since 7d
      turnlog usage --by day --provider codex
    """
    with opened_history(database, owner) as history:
        read = partial(history.list_runs, groupBy=by, **_arguments(history, RUN_FILTERS, flags))
        reply = read_pages(lambda limit, cursor: read(cursor=cursor), lambda page: page["groups"], sys.maxsize, None)
    print_listing(reply, reply["groups"], as_json, partial(tables.print_groups, by=by), "No runs found.")
