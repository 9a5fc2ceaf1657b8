"""The commands of `turnlog agents` that act on a session or a request that exists."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from turnlog.model.advice import Advice
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.states import RunStatus, is_live
from turnlog.model.text import counted

from ..common import dry_run_option, json_option, print_json
from ..ids import resolve, session_holding, short
from ..output import tables
from ..output.details import file_lines
from ..output.terminal import listed, note, one_line, say
from ..setup.completion import recent_ids

if TYPE_CHECKING:
    from turnlog.capabilities.history.query.replies.shapes import OperationReply

    from .runtime_thread import RuntimeThread

_session = click.argument("typed", metavar="ID", shell_complete=recent_ids(Prefix.SESSION))


def _not_empty(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not value.strip():  # as from a script whose variable is not set
        raise click.BadParameter("It is empty.")
    return value


_expected_diff = click.option(
    "--expected-diff", metavar="DIFF_ID", callback=_not_empty, help="Only if this is still the session's diff."
)
_message = click.option("-m", "--message", required=True, metavar="TEXT", help="The commit's message.")


def _opened_runtime() -> AbstractContextManager["RuntimeThread"]:
    from .runtime_thread import opened_runtime  # too heavy for `--help`

    return opened_runtime()


@click.command()
@_session
@json_option
def stop(typed: str, as_json: bool) -> None:
    """Stop a session's live turn, and cancel its queue.

    ID is the session's, or one of its runs'. For a live run, only that and what depends on it are stopped.
    It returns once the agent's processes are gone.

    \b
    Example:
      turnlog agents stop ses_8c41d2e7
    """
    from turnlog.capabilities.history.query.chains import latest

    with _opened_runtime() as runtime:
        rows, owner = runtime.history.rows, runtime.owner
        whole = resolve(runtime.store, owner, typed, (Prefix.SESSION, Prefix.RUN))
        session_id = session_holding(runtime.store, owner, whole)
        before, named = rows.get_session(owner, session_id), rows.get_run(owner, whole)
        only = named.id if named and latest(rows, owner, named).live else None
        reply, news = runtime.perform_with_note("stop", sessionId=session_id, runId=only)
    run = reply.get("run")
    live = is_live(RunStatus(run["status"])) if run and only else reply["session"]["status"] == "running"
    if as_json:
        print_json(reply)
    elif live:
        say("The stop is stored, but the run has not ended yet.", "alert")
    elif run and before and before.live_run_id:
        say(f"{short(run['id'])} {run['status']}.")
    elif not news:
        say(f"{short(session_id)} has no live turn.")
    if news and not as_json:
        say(news)
    if live or reply.get("queued"):
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("typed", metavar="ID", shell_complete=recent_ids(Prefix.INTERACTION))
@click.argument("decision", type=click.Choice(["allow", "allow_session", "deny"], case_sensitive=False))
@click.option("-m", "--message", metavar="TEXT", help="The reason, or the answer to a question.")
@click.option("--pattern", metavar="PATTERN", help="With allow_session: also allow the commands that this covers.")
@json_option
def respond(typed: str, decision: str, message: str | None, pattern: str | None, as_json: bool) -> None:
    """Answer a waiting run's request.

    ID is the request's, or that of a run or session with only one. allow is for this once. With allow_session, the
    session does not ask about this exact command, or these files, again.

    \b
    Examples:
      turnlog agents respond int_2b7e90aa allow
      turnlog agents respond int_2b7e90aa allow_session --pattern 'pytest *'
      turnlog agents respond int_2b7e90aa deny --message "Use the staging database"
    """
    with _opened_runtime() as runtime:
        request_id = _find_request(runtime, typed)
        reply = runtime.perform(
            "respond", interactionId=request_id, decision=decision, message=message, pattern=pattern
        )
        request = runtime.history.get(id=request_id)["interaction"]
    if as_json:
        print_json(reply)
    else:
        say(f"{request['status'].capitalize()}: {one_line(request.get('command') or request['title'])}")
        if pattern:
            say(f"Also allowed for the rest of the session: {one_line(pattern)}")


def _find_request(runtime: "RuntimeThread", typed: str) -> str:
    whole = resolve(runtime.store, runtime.owner, typed, (Prefix.INTERACTION, Prefix.RUN, Prefix.SESSION))
    if whole.startswith(Prefix.INTERACTION):
        return whole
    session = runtime.history.rows.get_session(runtime.owner, whole)
    run_id = session.live_run_id if session else whole
    pending = runtime.history.get(id=run_id)["run"].get("pending") if run_id else None
    if pending and len(pending) > 1:
        ids = ", ".join(short(each["id"]) for each in pending)
        raise TurnlogError(Code.INVALID_REQUEST, f"{short(whole)} has several requests: {ids}. Give the id of one.")
    if not pending:
        raise TurnlogError(Code.NOT_FOUND, f"{short(whole)} is not waiting for an answer.")
    return pending[0]["id"]


@click.command()
@click.argument("typed", metavar="ID", shell_complete=recent_ids(Prefix.RUN))
@click.option(
    "--path",
    "--paths",
    "paths",
    multiple=True,
    metavar="PATH",
    help="Only this file or folder, as the receipt names it. It may be repeated.",
)
@dry_run_option
@json_option
def revert(typed: str, paths: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Undo the agent's file changes, all or none.

    What you changed during the run stays. The revert is itself a run, which can be reverted in turn.

    \b
    Examples:
      turnlog agents revert run_5f3a9c1e
      turnlog agents revert run_5f3a9c1e --dry-run
    """
    with _opened_runtime() as runtime:
        run_id = resolve(runtime.store, runtime.owner, typed, (Prefix.RUN,))
        reply, news = runtime.perform_with_note("revert", runId=run_id, paths=paths, dryRun=dry_run)
    _report(reply, news, as_json, "Would revert {files}" if dry_run else "Reverted {files}")


@click.command()
@_session
@_expected_diff
@click.option("--force", is_flag=True, help="Apply it even if its latest checks did not pass.")
@dry_run_option
@json_option
def apply(typed: str, expected_diff: str | None, force: bool, dry_run: bool, as_json: bool) -> None:
    """Merge a session's worktree into its workspace.

    Your own uncommitted edits stay. A conflict lists the files and changes nothing.
    `turnlog show ID --part diff` prints what this brings, and its DIFF_ID.

    \b
    Example:
      turnlog agents apply ses_8c41d2e7
    """
    with _opened_runtime() as runtime:
        session_id = session_holding(runtime.store, runtime.owner, typed)
        reply, news = runtime.perform_with_note(
            "apply", sessionId=session_id, expectedDiff=expected_diff, force=force, dryRun=dry_run
        )
    _report(reply, news, as_json, "Would apply {files}" if dry_run else "Applied {files}")


@click.command()
@_session
@_message
@_expected_diff
@click.option("--force", is_flag=True, help="Commit it even if its latest checks did not pass.")
@json_option
def commit(typed: str, message: str, expected_diff: str | None, force: bool, as_json: bool) -> None:
    """Commit a session's changes, as you.

    Without a worktree, your other staged and unstaged work stays as it is.

    \b
    Example:
      turnlog agents commit ses_8c41d2e7 -m "Round refunds half up"
    """
    _commit("commit", typed, as_json, message=message, expectedDiff=expected_diff, force=force)


@click.command()
@_session
@_message
@_expected_diff
@click.option("--force", is_flag=True, help="Ignore failed checks and secrets. The push itself is never forced.")
@json_option
def publish(typed: str, message: str, expected_diff: str | None, force: bool, as_json: bool) -> None:
    """Commit, push, and open a pull request.

    The session needs a worktree, and its workspace a `remote`. A later publish only commits and pushes.

    \b
    Example:
      turnlog agents publish ses_8c41d2e7 -m "Round refunds half up"
    """
    _commit("publish", typed, as_json, message=message, expectedDiff=expected_diff, force=force)


def _commit(operation: str, typed: str, as_json: bool, **arguments: object) -> None:
    with _opened_runtime() as runtime:
        session_id = session_holding(runtime.store, runtime.owner, typed)
        reply, news = runtime.perform_with_note(operation, sessionId=session_id, **arguments)
    made = (reply.get("commit") or "")[:12]
    if reply.get("files"):
        _report(reply, news, as_json, f"Committed {{files}} as {made}")
    else:
        _report(reply, news, as_json, f"Its work is in {made}" if made else "No commit was made")


@click.command()
@_session
@json_option
def discard(typed: str, as_json: bool) -> None:
    """Drop a session's worktree and branch. Its history stays.

    \b
    Example:
      turnlog agents discard ses_8c41d2e7
    """
    with _opened_runtime() as runtime:
        reply, news = runtime.perform_with_note(
            "discard", sessionId=session_holding(runtime.store, runtime.owner, typed)
        )
    done = "Discarded the changes to {files}" if reply.get("files") else "Discarded the session's worktree"
    _report(reply, news, as_json, done)


@click.command()
@_session
@json_option
def delete(typed: str, as_json: bool) -> None:
    """Delete an idle session with all its history.

    The CLI's own files stay. A session with unapplied work is refused.

    \b
    Example:
      turnlog agents delete ses_8c41d2e7
    """
    with _opened_runtime() as runtime:
        session_id = resolve(runtime.store, runtime.owner, typed, (Prefix.SESSION,))
        reply, news = runtime.perform_with_note("delete", sessionId=session_id)
    _report(reply, news, as_json, f"Deleted {session_id}")


def _report(reply: "OperationReply", news: str | None, as_json: bool, done: str) -> None:
    """A job that is only queued exits with 1, so that a script does not go on as if it were done."""
    files, queued = reply.get("files", ()), reply.get("queued")
    if as_json:
        print_json(reply)
    else:
        if not queued:
            many = f"{'more than ' if reply.get('truncated') else ''}{counted(len(files), 'file')}"
            say(done.format(files=many) + (":" if files else "."))
        for line in file_lines(files):
            say(*line)
        for pushed in reply.get("pushed") or ():
            say(f"Pushed {one_line(pushed)}")
        if branch := reply.get("pushedTo"):
            say(f"It is on the remote's branch {one_line(branch)}.")
        if url := reply.get("url"):
            say(one_line(url))
        undo = (
            f"{Advice.UNDO.at_a_terminal} {reply['runId']}"
            if reply["operation"] == "revert" and "runId" in reply
            else None
        )
        wait = f"The {reply['operation']} is queued and not done yet. {Advice.REPEAT.at_a_terminal} to wait for it"
        if hint := listed(news, f"{wait}: it happens once." if queued else undo, by=" "):
            note(hint)
    if queued:
        raise click.exceptions.Exit(1)


@click.command()
@json_option
def describe(as_json: bool) -> None:
    """List the providers, profiles and workspaces.

    \b
    Example:
      turnlog agents describe
    """
    with _opened_runtime() as runtime:
        reply = runtime.perform("describe")
    (print_json if as_json else tables.print_overview)(reply)
