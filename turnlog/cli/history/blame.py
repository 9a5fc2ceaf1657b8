"""`turnlog blame`."""

import os
import re
from typing import TYPE_CHECKING

import click

from turnlog.model.text import counted

from ..common import json_option, print_json
from ..ids import short
from ..output import tables
from ..output.details import plain
from ..output.terminal import indented, note, say
from ..setup.completion import workspace_names
from .paths import from_here, is_from_here
from .reading import opened_history

if TYPE_CHECKING:
    from turnlog.server.wiring.read_only import CommandHistory


@click.command()
@click.argument("place", metavar="FILE[:LINE]", type=click.Path(readable=False))
@click.option(
    "-w", "--workspace", metavar="NAME", shell_complete=workspace_names, help="The workspace that FILE is in."
)
@json_option
def blame(place: str, workspace: str | None, as_json: bool) -> None:
    """Show which run wrote each line of a file, or one line, and with which prompt.

    FILE is relative to the current folder or, if it is not there, to a workspace. A line that a person wrote, or one
    that is too common to tell, has no run.

    \b
    Examples:
      turnlog blame src/app.py
      turnlog blame src/app.py:12
    """
    numbered = None if os.path.lexists(place) else re.fullmatch(r"(.+):([0-9]{1,18})", place, re.DOTALL)
    path = numbered[1] if numbered else place
    if is_from_here(path) or (os.path.lexists(path) and not workspace):
        path = str(from_here(path))
    with opened_history() as history:
        if numbered:
            _blame_line(history, workspace, path, int(numbered[2]), as_json)
        else:
            _whole_file(history, workspace, path, as_json)


def _blame_line(history: "CommandHistory", workspace: str | None, path: str, line: int, as_json: bool) -> None:
    reply = history.list_runs(workspace=workspace, path=path, line=line)
    if as_json:
        print_json(reply)
        return
    tables.print_runs(reply["runs"], history.zone)
    for run in reply["runs"]:
        texts, whole = {"Prompt": run.get("prompt")}, run["id"]
        if first := run.get("taskRunId"):
            texts = {f"Task, given in {short(first)}": run.get("task"), "Prompt, sent by turnlog": run.get("prompt")}
            whole = run.get("sessionId") or whole
        for title, text in texts.items():
            if text:
                say()
                say(title, "bold")
                say(indented(plain(text)))
        note(f"For the conversation: turnlog show {short(whole)} --part transcript")
    if hint := reply.get("next"):
        note(hint)


def _whole_file(history: "CommandHistory", workspace: str | None, path: str, as_json: bool) -> None:
    from turnlog.capabilities.history.query.replies.views import row_view

    found = history.blame([workspace] if workspace else [], path, None)
    authors = {each.run.id: each.run for each in found.lines if each.run}
    runs = [row_view(run) for run in sorted(authors.values(), key=lambda run: (run.created_at, run.id))]
    if as_json:
        lines = [{"line": each.number, "runId": each.run.id} for each in found.lines if each.run]
        print_json({"lines": lines, "runs": runs} | ({"next": found.note} if found.note else {}))
        return
    tables.print_blame(found.lines, runs, history.zone)
    known = sum(each.run is not None for each in found.lines)
    note(
        f"Runs are known to have written {known:,} of {counted(len(found.lines), 'line')}. {found.note or ''}".rstrip()
    )
