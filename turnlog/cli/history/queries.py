"""`turnlog runs`, `show`, `calls` and `usage`."""

import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar

import click

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.states import CallStatus, RunStatus

from ..common import database_option, harmless, json_option, owner_option, print_json
from ..ids import resolve, session_holding
from ..output import tables
from ..output.details import plain, print_detail
from ..output.terminal import note
from ..setup.completion import recent_ids, workspace_names
from .reading import Pages, cursor_option, gathered, limit_option, opened_history, print_listing

if TYPE_CHECKING:
    from turnlog.model.records import Json
    from turnlog.server.wiring.read_only import CommandHistory

Function = TypeVar("Function", bound=Callable[..., Any])

PARTS = ("prompt", "result", "output", "stderr", "diff", "arguments")
KINDS = ("execute", "read", "edit", "search", "fetch", "other")
GROUPINGS = ("provider", "model", "workspace", "client", "day", "status", "name")
_LOGS = ("output", "stderr")


def _options(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


def _any_of(*names: str, choices: tuple[str, ...], text: str) -> Callable[[Function], Function]:
    kind, metavar = click.Choice(choices, case_sensitive=False), names[-1].lstrip("-").upper()
    return click.option(*names, multiple=True, type=kind, metavar=metavar, help=f"{text}: {', '.join(choices)}.")


_query = click.argument("words", nargs=-1, metavar="[QUERY]...")
_shared_filters = _options(
    click.option("--session", metavar="ID", shell_complete=recent_ids(Prefix.SESSION), help="Only this session's."),
    click.option("--path", metavar="PATH", help="Only what touched this file or folder of the workspace."),
    click.option("--since", metavar="TIME", help="From then on: a time, a date, or an age such as 2h or 7d."),
    click.option("--until", metavar="TIME", help="Up to then."),
)
_run_filters = _options(
    _any_of("-s", "--status", choices=tuple(status.value for status in RunStatus), text="Only runs that are"),
    click.option("-p", "--provider", multiple=True, metavar="NAME", help="Only this coding CLI's."),
    click.option(
        "-w",
        "--workspace",
        multiple=True,
        metavar="NAME",
        shell_complete=workspace_names,
        help="Only this workspace's.",
    ),
    click.option("--client", multiple=True, metavar="NAME", help="Only what this client asked for."),
    click.option("--trigger", multiple=True, metavar="WORD", help="What started it: subagent, import, tool or revert."),
    click.option("--name", multiple=True, metavar="TOOL", help="Only this recorded tool's, in a plugin's history."),
    click.option("--caller", metavar="ID", help="Only what this run's agent delegated."),
    click.option("--conversation", metavar="ID", help="Only this host conversation's."),
    click.option("--asked/--not-asked", default=None, help="Whether it asked for a permission or an answer."),
    _shared_filters,
)
_order = click.option("--order", type=click.Choice(["desc", "asc"]), help="Newest or oldest first.")
_source = _options(database_option, owner_option, json_option)


def _filters(history: "CommandHistory", words: tuple[str, ...], flags: dict[str, Any]) -> "Json":
    """The tool's arguments for these flags."""
    store, owner = history.store, history.owner
    arguments: Json = {"query": " ".join(words)}
    for flag, value in flags.items():
        if value is None:
            continue
        match flag:
            case "session":
                arguments["sessionId"] = session_holding(store, owner, value)
            case "run" | "caller":
                arguments["runId" if flag == "run" else "callerRunId"] = resolve(store, owner, value, (Prefix.RUN,))
            case _:
                arguments[{"conversation": "conversationId", "asked": "hadInteraction"}.get(flag, flag)] = value
    return arguments


@click.command()
@_options(_query, _run_filters, _order, limit_option, cursor_option, _source)
def runs(
    words: tuple[str, ...],
    limit: int,
    cursor: str | None,
    database: str | None,
    owner: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """List runs, newest first.

    A QUERY finds those that hold all its words in prompt, result or tool calls. A filter that takes a name may be
    repeated.

    \b
    Examples:
      turnlog runs --status failed --since 12h
      turnlog runs alembic upgrade
    """
    with opened_history(database, owner) as history:
        read = partial(history.list_runs, **_filters(history, words, flags))
        reply = gathered(read, lambda page: page["runs"], limit, cursor)
    total = f"{reply['total']:,}{'+' * reply.get('totalCapped', False)}" if "total" in reply else ""
    table = partial(tables.print_runs, zone=history.zone, words=words)
    print_listing(reply, reply["runs"], as_json, table, "No runs found.", total)


@click.command()
@_query
@click.option("--run", metavar="ID", shell_complete=recent_ids(Prefix.RUN), help="Only this run's, in their order.")
@_any_of("-s", "--status", choices=tuple(status.value for status in CallStatus), text="Only calls that are")
@_any_of("-k", "--kind", choices=KINDS, text="Only of this kind")
@click.option("--name", multiple=True, metavar="TOOL", help="Only this tool's, by the CLI's own name, such as Bash.")
@_options(_shared_filters, _order, limit_option, cursor_option, _source)
def calls(
    words: tuple[str, ...],
    limit: int,
    cursor: str | None,
    database: str | None,
    owner: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """List tool calls, newest first. A QUERY finds those that hold all its words.

    \b
    Examples:
      turnlog calls --kind execute --status failed --since 1d
      turnlog calls --run run_5f3a9c1e
    """
    with opened_history(database, owner) as history:
        read = partial(history.list_tool_calls, **_filters(history, words, flags))
        reply = gathered(read, lambda page: page["toolCalls"], limit, cursor)
    table = partial(tables.print_calls, zone=history.zone, of_run=flags["run"] is not None, words=words)
    print_listing(reply, reply["toolCalls"], as_json, table, "No tool calls found.")


@click.command()
@_query
@click.option(
    "--by",
    "--group-by",
    type=click.Choice(GROUPINGS, case_sensitive=False),
    default="provider",
    metavar="KEY",
    help=f"One row for each {', '.join(GROUPINGS[:-1])} or {GROUPINGS[-1]}.  [default: provider]",
)
@_options(_run_filters, _source)
def usage(words: tuple[str, ...], by: str, database: str | None, owner: str, as_json: bool, **flags: Any) -> None:
    """Sum up runs, tokens, cost and durations.

    Cost is only what a CLI reported, and NO COST counts the runs without one. INPUT includes CACHED.

    \b
    Examples:
      turnlog usage --since 7d
      turnlog usage --by day --provider codex
    """
    with opened_history(database, owner) as history:
        read = partial(history.list_runs, groupBy=by, **_filters(history, words, flags))
        reply = gathered(lambda limit, cursor: read(cursor=cursor), lambda page: page["groups"], sys.maxsize, None)
    print_listing(reply, reply["groups"], as_json, partial(tables.print_groups, by=by), "No runs found.")


@click.command()
@click.argument("typed", metavar="ID", shell_complete=recent_ids(Prefix.RUN, Prefix.SESSION))
@click.option(
    "--part",
    type=click.Choice(PARTS, case_sensitive=False),
    metavar="PART",
    help="Print one text whole. Of a run: prompt, result, output, stderr or diff. Of a session: diff. "
    "Of a tool call: arguments or result.",
)
@click.option("-f", "--follow", is_flag=True, help="Print a live run's output as it comes, until the run ends.")
@click.option("--raw", is_flag=True, help="Into a pipe or a file, leave a part's control characters as they are.")
@click.option("--cursor", metavar="CURSOR", help="Go on from the `nextCursor` of a reply to --json.")
@_source
def show(
    typed: str,
    part: str | None,
    follow: bool,
    raw: bool,
    cursor: str | None,
    database: str | None,
    owner: str,
    as_json: bool,
) -> None:
    """Show one run, session, tool call or request. Any unique part of its ID will do.

    With --follow and --json, or a part that is no log, it waits for the run's end and prints then.

    \b
    Examples:
      turnlog show run_5f3a9c1e
      turnlog show run_5f3a9c1e --part diff --raw | git apply
    """
    part = part or ("output" if follow and not as_json else None)
    with opened_history(database, owner) as history:
        subject = resolve(history.store, owner, typed)
        run_id = _run_to_follow(history, subject) if follow else None
        if run_id and part in _LOGS:
            subject = run_id
        streams = part in _LOGS and not as_json
        if run_id and not streams:
            for _ in _while_live(history, run_id):
                pass
        if as_json:
            print_json(history.get(id=subject, part=part, cursor=cursor))
        elif part:
            _print_part(history, Pages(history, subject, part, cursor), part, run_id if streams else None, raw)
        else:
            print_detail(history.get(id=subject, cursor=cursor), history.zone)


def _run_to_follow(history: "CommandHistory", subject: str) -> str:
    if subject.startswith(Prefix.RUN):
        return subject
    session = history.rows.get_session(history.owner, subject)
    if run_id := session and (session.live_run_id or session.last_run_id):
        return run_id
    raise TurnlogError(Code.INVALID_REQUEST, "--follow needs the id of a run, or of a session that has one.")


def _while_live(history: "CommandHistory", run_id: str) -> Iterator[None]:
    """Yields whenever the run may have changed."""
    from turnlog.capabilities.history.query.subscriptions import subscribed

    waited = False
    with subscribed(history.store, run_id) as changes:
        while (run := history.rows.get_run(history.owner, run_id)) and run.live:
            yield
            if run.status is RunStatus.WAITING and not waited:
                note(f"The run waits for an answer. `turnlog show {run_id}` shows the request.")
            waited = run.status is RunStatus.WAITING
            if not changes.wait():
                history.settle()


def _print_part(history: "CommandHistory", pages: Pages, part: str, followed: str | None, raw: bool) -> None:
    terminal, last, altered = sys.stdout.isatty(), "", False

    def print_more() -> None:
        nonlocal last, altered
        for text in pages:
            if raw and not terminal:
                click.echo((last := text).encode(), nl=False)
            else:
                click.echo(last := harmless(text if part == "diff" else plain(text)), nl=False)
            altered |= last != text

    for _ in _while_live(history, followed) if followed else ():
        print_more()
    print_more()
    if not last:
        note(f"There is no {part}.")
    elif terminal and not last.endswith("\n"):
        click.echo()
    if altered and not terminal and part not in _LOGS:
        note("Control characters were escaped or left out. For the exact text, add --raw.")
