"""`turnlog show`."""

import base64
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.states import RunStatus

from ..common import database_option, harmless, json_option, owner_option, print_json
from ..ids import resolve, session_holding, short
from ..output.details import plain, print_detail
from ..output.terminal import indented, note, say
from ..setup.completion import recent_ids
from .reading import PartReader, opened_history

if TYPE_CHECKING:
    from turnlog.server.wiring.read_only import CommandHistory

PARTS = ("prompt", "result", "output", "stderr", "diff", "arguments", "transcript")
_LOGS = ("output", "stderr")
_STDERR_LINES = 20


@click.command()
@click.argument("typed", metavar="[ID]", required=False, shell_complete=recent_ids(Prefix.RUN, Prefix.SESSION))
@click.option(
    "--part",
    type=click.Choice(PARTS, case_sensitive=False),
    metavar="PART",
    help="Print one text whole. Of a run: prompt, result, output, stderr, diff or transcript. "
    "Of a session: diff or transcript. Of a tool call: arguments or result.",
)
@click.option("--file", metavar="PATH", help="Print a file, or list a folder, of a session or of --workspace.")
@click.option("--workspace", metavar="NAME", help="For --file with no ID. Optional if there is only one.")
@click.option("-f", "--follow", is_flag=True, help="Print a live run's output as it comes, until the run ends.")
@click.option("--raw", is_flag=True, help="Into a pipe or a file, leave a part's control characters as they are.")
@click.option("--cursor", metavar="CURSOR", help="Go on from the `nextCursor` of a reply to --json.")
@database_option
@owner_option
@json_option
def show(
    typed: str | None,
    part: str | None,
    file: str | None,
    workspace: str | None,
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
      turnlog show ses_0197 --part transcript
      turnlog show ses_0197 --file src/app.py
    """
    if file is not None or workspace:
        if part or follow or database:
            raise click.UsageError("--file and --workspace go with none of --part, --follow and --database.")
        _print_file(typed, workspace, file or ".", cursor, raw=raw, as_json=as_json)
        return
    if typed is None:
        raise click.UsageError("Missing argument 'ID'.")
    part = part or ("output" if follow and not as_json else None)
    with opened_history(database, owner) as history:
        subject = resolve(history.store, owner, typed)
        for run_id in _runs_to_follow(history, subject) if follow else ():
            subject = run_id if part in _LOGS else subject
            if part and part in _LOGS and not as_json:
                _print_part(history, PartReader(history, run_id, part, cursor), part, run_id, raw)
                cursor = None
            else:
                for _ in _while_live(history, run_id):
                    pass
        if as_json:
            print_json(history.get(id=subject, part=part, cursor=cursor))
        elif part and not (follow and part in _LOGS):
            _print_part(history, PartReader(history, subject, part, cursor), part, None, raw)
        elif not part:
            print_detail(reply := history.get(id=subject, cursor=cursor), history.zone)
            if "run" in reply and reply["run"]["trigger"] == "tool" and "error" in reply["run"]:
                _print_last_stderr(history, subject)


def _print_last_stderr(history: "CommandHistory", run_id: str) -> None:
    """A failed call's error is only what its client was told. The cause is often here."""
    if lines := plain("".join(PartReader(history, run_id, "stderr"))).splitlines():
        say()
        say("Stderr", "bold")
        say(indented("\n".join(lines[-_STDERR_LINES:])))
        if len(lines) > _STDERR_LINES:
            say(f"  All of it: turnlog show {short(run_id)} --part stderr", "dim")


def _runs_to_follow(history: "CommandHistory", subject: str) -> Iterator[str]:
    """That run, or each turn of that session as the one before it ends."""
    if subject.startswith(Prefix.RUN):
        yield subject
        return
    session = history.rows.get_session(history.owner, subject)
    if not (run_id := session and (session.live_run_id or session.last_run_id)):
        raise TurnlogError(Code.INVALID_REQUEST, "--follow needs the id of a run, or of a session that has one.")
    while run_id:
        yield run_id
        session = history.rows.get_session(history.owner, subject)
        run_id = session and session.live_run_id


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
                history.reconcile()


def _print_part(history: "CommandHistory", pages: PartReader, part: str, followed: str | None, raw: bool) -> None:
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
    if pages.remark:
        note(pages.remark)
    if altered and not terminal and part not in _LOGS:
        note("Control characters were escaped or left out. For the exact text, add --raw.")


def _print_file(
    typed: str | None, workspace: str | None, path: str, cursor: str | None, *, raw: bool, as_json: bool
) -> None:
    """`--file`: all of the file's pages or, as JSON, one."""
    from ..agents.runtime_thread import opened_runtime  # too heavy for the other uses of `show`

    terminal, remarks = sys.stdout.isatty(), dict[str, None]()
    with opened_runtime() as runtime:
        session_id = typed and session_holding(runtime.store, runtime.owner, typed)
        while True:
            shown = runtime.read_file(id=session_id, workspace=workspace, file=path, cursor=cursor)
            if as_json:
                print_json({**shown.reply, "data": shown.image} if shown.image else shown.reply)
                return
            text = shown.reply.get("text", "")
            if shown.image and terminal:
                note("That is an image. To save it, send the output to a file.")
            elif shown.image:
                click.echo(base64.b64decode(shown.image), nl=False)
            elif raw and not terminal:
                click.echo(text.encode(), nl=False)
            else:
                click.echo(printed := harmless(text), nl=False)
                if printed != text and not terminal:
                    remarks["Control characters were escaped. For the exact text, add --raw."] = None
            remarks[shown.remark] = None
            if not (cursor := shown.reply.get("nextCursor")):
                break
    if terminal and text and not text.endswith("\n"):
        click.echo()
    for remark in filter(None, remarks):
        note(remark)
