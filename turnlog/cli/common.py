"""What the commands share: options, opening history, and safe printing. Its own imports are light."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import Code, TurnlogError

if TYPE_CHECKING:
    from turnlog.server.settings import Settings

# Control characters but tab and newline, and those that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, in the tools' own shapes.")
workspace_option = click.option(
    "--workspace", "workspaces", multiple=True, metavar="DIR", help="A folder that agents may work in. Repeatable."
)
database_option = click.option(
    "--database", metavar="URL", help="Another history, such as a plugin's: a database URL or a SQLite file."
)
owner_option = click.option("--owner", default=LOCAL_OWNER, show_default=True, help="Whose history, in a plugin's.")


def harmless(text: str) -> str:
    """With anything that a terminal would obey shown as an escape instead."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def settings_for(database: str | None = None) -> "Settings":
    """With `--database`, which must exist: a mistyped path is not made into an empty history."""
    from turnlog.server.settings import load_settings
    from turnlog.storage.open import sqlite_path

    if database and "://" not in database:
        database = f"sqlite:///{Path(database).expanduser().absolute()}"
    if database and database.startswith("sqlite:") and (path := sqlite_path(database)) and not path.is_file():
        raise TurnlogError(Code.NOT_FOUND, f"--database: there is no file {path}.")
    return load_settings(database_url=database)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """A refusal is one line on stderr, and exit code 1."""
    try:
        yield
    except TurnlogError as error:
        raise click.ClickException(harmless(error.message)) from None
