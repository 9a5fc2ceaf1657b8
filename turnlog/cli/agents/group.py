"""`turnlog agents`: the operations of `subagent.session`."""

import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from turnlog.model import limits
from turnlog.model.access import Access
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix

from ..common import json_option
from ..history.reading import cursor_option, limit_option, opened_history, print_listing, read_pages
from ..history.show import show
from ..ids import resolve, session_holding
from ..output import tables
from ..output.terminal import note
from ..setup.completion import recent_ids, targets, workspace_names
from .sessions import apply, commit, delete, describe, discard, publish, respond, revert, stop

if TYPE_CHECKING:
    from turnlog.model.records import Json

    from .runtime_thread import RuntimeThread

_ID_DIGITS = re.compile(r"[0-9a-f]{4,}")
_BYTES_PER_CHARACTER = 4


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrder)
def agents() -> None:
    """Hand a task to a coding CLI, and steer it. No server needs to be running.

    \b
    Example:
      turnlog agents run claude "Fix the failing test"
    """


@agents.command(short_help="Start or continue a session, and show the turn live.")
@click.argument("who", metavar="TARGET|SESSION", shell_complete=targets)
@click.argument("prompt")
@click.option(
    "-w",
    "--workspace",
    metavar="NAME|DIR",
    shell_complete=workspace_names,
    help="Where to work. A folder is given with a slash, or as `.`  [default: the one that you are in]",
)
@click.option(
    "-a",
    "--access",
    type=click.Choice([level.value for level in Access], case_sensitive=False),
    help="read changes nothing, edit changes files and asks for the rest, full never asks.  [default: edit]",
)
@click.option("-m", "--model", metavar="NAME", help="The CLI's own name for a model.")
@click.option("--thinking", metavar="LEVEL", help="The CLI's own effort level, such as high.")
@click.option("--isolation", type=click.Choice(["none", "worktree"]), help="worktree: on a git branch of its own.")
@click.option("--branch", metavar="NAME", help="The name of the worktree's branch.")
@click.option("--base", metavar="COMMIT", help="The worktree's start. If equal to --branch, it adds to that branch.")
@click.option(
    "--attach",
    "files",
    multiple=True,
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Send an image or a file along. Repeatable.",
)
@click.option("--review", metavar="SESSION", help="A second opinion: in that session's folder, given its diff.")
@click.option("--target", metavar="TARGET", shell_complete=targets, help="Hand the SESSION over to another agent.")
@click.option("--after", metavar="RUN|root", help="Branch the SESSION after that run, or from its start.")
@click.option("--revision", type=int, metavar="N", help="Refuse unless the SESSION is still at this revision.")
@click.option("--interrupt", is_flag=True, help="Stop the SESSION's live turn first.")
@click.option("--queue", is_flag=True, help="Wait for the SESSION's earlier turns, or until the folder is free.")
@click.option(
    "--depends-on",
    multiple=True,
    metavar="RUN",
    shell_complete=recent_ids(Prefix.RUN),
    help="Start once that run has completed, and get its answer. Repeatable.",
)
@click.option(
    "--on-limit",
    multiple=True,
    metavar="TARGET|wait",
    shell_complete=targets,
    help="At a usage limit, hand over or wait. Repeatable, and tried in order. An empty one turns it off.",
)
@click.option("--skip-checks", is_flag=True, help="Do not run the workspace's checks after this turn.")
@click.option("--fix-rounds", type=int, metavar="N", help="Up to N extra turns to fix failed checks or JSON.")
@click.option("--max-tokens", type=int, metavar="N", help="Stop past this many tokens, input plus output.")
@click.option("--max-cost-usd", type=float, metavar="DOLLARS", help="Stop past this cost.")
@click.option("--result-schema", metavar="FILE|JSON", help="A JSON Schema. The answer is then JSON that fits it.")
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="The turn's working time, without waits for you.  [default: 3600]"
)
@click.option("--operation-id", metavar="KEY", help="With the same key, a retry never runs the prompt twice.")
@click.option(
    "--requests",
    type=click.Choice(["ask", "wait", "deny"]),
    default="ask",
    help="When the agent asks: ask at the terminal, wait for an answer from elsewhere, or deny.  "
    "[default: ask; with no terminal, wait]",
)
@click.option("-d", "--detach", is_flag=True, help="Print the run's id and leave the turn to `turnlog serve`.")
@click.option("-q", "--quiet", is_flag=True, help="Show only the answer, requests, warnings and errors.")
@json_option
def run(
    who: str,
    prompt: str,
    workspace: str | None,
    files: tuple[Path, ...],
    requests: Literal["ask", "wait", "deny"],
    detach: bool,
    quiet: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Start a session with TARGET, a provider or a profile, or continue a SESSION. A PROMPT of - is read from stdin.

    The turn is shown live on stderr, and its answer goes to stdout. Ctrl-C stops it. The exit code is 0 if it
    completed, 1 if it was refused, it or a dependency failed or its checks did not pass, and 130 if it was stopped.

    \b
    Examples:
      turnlog agents run claude "Fix the failing test"
      turnlog agents run ses_8c41d2e7 "Now add one for refunds"
      git diff | turnlog agents run codex - --access read > review.md
    """
    from uuid import uuid4

    from turnlog.storage.folders import expanded, real_path

    from .runtime_thread import opened_runtime
    from .turn import TurnOptions, run_turn

    arguments = {
        "prompt": _read_prompt() if prompt == "-" else prompt,
        "attachments": [_attachment(file) for file in files],
        "timeoutSeconds": flags["timeout"],
        # A command that is typed again is meant to run again, unlike a host's call that is sent again.
        "operationId": flags["operation_id"] or f"cli-{uuid4().hex[:16]}",
        **{name: flags[name] for name in ("access", "model", "thinking", "queue")},
        "onLimit": flags["on_limit"] or None,
        "skipChecks": flags["skip_checks"],
        "fixRounds": flags["fix_rounds"],
        "maxTokens": flags["max_tokens"],
        "maxCostUsd": flags["max_cost_usd"],
        "resultSchema": None if flags["result_schema"] is None else _read_schema(flags["result_schema"]),
    }
    if not arguments["prompt"].strip():
        raise TurnlogError(Code.INVALID_REQUEST, "The prompt is empty. Say what the agent should do.")
    is_folder = workspace is not None and ("/" in workspace or workspace in (".", ".."))
    folder = real_path(expanded(workspace)) if workspace and is_folder else None
    with opened_runtime([folder] if folder else []) as runtime:
        if folder:
            workspace = runtime.workspace_holding(folder)
        awaited = (resolve(runtime.store, runtime.owner, typed, (Prefix.RUN,)) for typed in flags["depends_on"])
        arguments["dependsOn"] = list(awaited)
        if session_id := _session_to_resume(runtime, who):
            _refuse_flags(
                {**flags, "workspace": not folder and workspace},
                ("workspace", "isolation", "branch", "base", "review"),
                "a new",
            )
            operation, more = "resume", _resume_arguments(runtime, session_id, flags)
        else:
            _refuse_flags(flags, ("target", "after", "revision", "interrupt"), "continuing a")
            operation, more = "start", _start_arguments(runtime, who, workspace, flags)
        options = TurnOptions(as_json=as_json, quiet=quiet, detach=detach, requests=requests)
        code = run_turn(runtime, operation, arguments | more, options)
    raise click.exceptions.Exit(code)


def _read_prompt() -> str:
    from turnlog.model.text import decoded

    if sys.stdin.isatty():
        note("Type the prompt, then Ctrl-D on a line of its own.")
    data = sys.stdin.buffer.read(most := (limits.PROMPT_CHARS + 1) * _BYTES_PER_CHARACTER)
    try:
        return decoded(data) if len(data) < most else data.decode(errors="replace")  # too long: `submit` says so
    except UnicodeDecodeError:
        raise TurnlogError(Code.INVALID_REQUEST, "The prompt is not UTF-8. Send a file with --attach.") from None


def _read_schema(given: str) -> str:
    from turnlog.model.text import decoded

    if given.lstrip().startswith("{"):
        return given
    try:
        with Path(given).open("rb") as file:
            data = file.read(limits.MIB + 1)
        text = decoded(data[: limits.MIB])
        problem = "it is too large" if len(data) > limits.MIB else None if text.strip() else "it is empty"
    except OSError as error:
        problem = error.strerror
    except UnicodeDecodeError:
        problem = "it is not UTF-8"
    if problem:
        raise click.BadParameter(f"{given!r} cannot be used: {problem}.", param_hint="--result-schema")
    return text


def _attachment(path: Path) -> "Json":
    import base64
    import mimetypes

    with path.open("rb") as file:
        data = file.read(limits.ATTACHMENT_BYTES + 1)
    mime_type = mimetypes.guess_type(path.name)[0] or ("application/octet-stream" if b"\0" in data else "text/plain")
    return {"name": path.name, "mimeType": mime_type, "data": base64.b64encode(data).decode()}


def _session_to_resume(runtime: "RuntimeThread", who: str) -> str | None:
    if who.startswith((Prefix.SESSION, Prefix.RUN)):
        return session_holding(runtime.store, runtime.owner, who)
    if _ID_DIGITS.fullmatch(who) and not runtime.is_target(who):
        return session_holding(runtime.store, runtime.owner, who)
    return None


def _refuse_flags(flags: dict[str, Any], names: tuple[str, ...], purpose: str) -> None:
    for name in names:
        if flags[name] is not None and flags[name] is not False:
            raise click.UsageError(f"--{name} is only for {purpose} session.")


def _start_arguments(runtime: "RuntimeThread", target: str, workspace: str | None, flags: dict[str, Any]) -> "Json":
    reviewed = flags["review"] and session_holding(runtime.store, runtime.owner, flags["review"])
    if not (workspace or reviewed):
        with suppress(FileNotFoundError):  # the current folder has been removed
            workspace = runtime.workspace_holding(Path.cwd())
    worktree = {name: flags[name] for name in ("isolation", "branch", "base")}
    return {"target": target, "workspace": workspace, "fromSessionId": reviewed, **worktree}


def _resume_arguments(runtime: "RuntimeThread", session_id: str, flags: dict[str, Any]) -> "Json":
    after, revision = flags["after"], flags["revision"]
    if after and after != "root":
        after = resolve(runtime.store, runtime.owner, after, (Prefix.RUN,))
    if after and revision is None:
        if flags["operation_id"]:
            raise click.UsageError(
                "With --operation-id, --after needs --revision, or a retry would be another request."
            )
        revision = runtime.history.get(id=session_id)["session"]["revision"]
    branch = {"parentRunId": after, "expectedRevision": revision}
    return {"sessionId": session_id, "target": flags["target"], "interrupt": flags["interrupt"], **branch}


@agents.command("ls")
@click.option(
    "-w", "--workspace", multiple=True, metavar="NAME", shell_complete=workspace_names, help="Only this workspace's."
)
@limit_option
@cursor_option
@json_option
def list_sessions(workspace: tuple[str, ...], limit: int, cursor: str | None, as_json: bool) -> None:
    """List sessions, newest first.

    \b
    Example:
      turnlog agents ls --workspace shop
    """
    with opened_history() as history:
        read = partial(history.list_sessions, workspace=workspace)
        reply = read_pages(read, lambda page: page["sessions"], limit, cursor)
    table = partial(tables.print_sessions, zone=history.zone)
    print_listing(reply, reply["sessions"], as_json, table, "No sessions found. `turnlog agents run` starts one.")


agents.add_command(
    click.Command(
        "show",
        callback=show.callback,
        params=show.params,
        help="Show a session or a run, as `turnlog show` does.\n\n\b\nExample:\n  turnlog agents show ses_8c41d2e7",
    )
)
for _command in (stop, respond, revert, apply, commit, publish, discard, delete, describe):
    agents.add_command(_command)
