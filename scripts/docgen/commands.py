"""The reference in docs/reference/command-line.md, from the commands' own help."""

import inspect
import textwrap
from collections.abc import Iterator

import click

from turnlog.cli import main


def walk(context: click.Context | None = None) -> Iterator[click.Context]:
    """Every command, each group before those below it."""
    context = context or click.Context(main, info_name="turnlog", **main.context_settings)
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from walk(click.Context(group.get_command(context, name), context, info_name=name))


def _paragraph(text: str) -> str:
    if not text.startswith("\b"):
        return textwrap.fill(text, 120, break_on_hyphens=False)
    lines = [line for line in text.splitlines()[1:] if not line.startswith("Example")]
    return "\n".join(["```sh", textwrap.dedent("\n".join(lines)), "```"])


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _section(context: click.Context) -> Iterator[str]:
    command = context.command
    pieces = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    yield f"### `{' '.join([context.command_path, *pieces])}`"
    yield from map(_paragraph, inspect.cleandoc(command.help or "").split("\n\n"))
    options = (each.get_help_record(context) for each in command.params if isinstance(each, click.Option))
    if rows := [f"| `{_cell(names)}` | {_cell(text)} |" for names, text in filter(None, options)]:
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])


def render() -> str:
    return "\n\n".join(block for context in walk() if context.parent for block in _section(context)) + "\n"
