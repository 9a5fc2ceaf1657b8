"""`turnlog show --file`."""

import base64
import sys

import click

from ..agents.runtime_thread import opened_runtime
from ..common import harmless, print_json
from ..ids import session_holding
from ..output.terminal import note


def print_file(
    typed: str | None, workspace: str | None, path: str, cursor: str | None, *, raw: bool, as_json: bool
) -> None:
    """All its pages or, as JSON, one."""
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
