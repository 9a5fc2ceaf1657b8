"""What the commands share: options, settings, safe printing and error reports. Its own imports are light."""

import gc
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import TYPE_CHECKING

import click

from turnlog.model.access import LOCAL_OWNER, Caller
from turnlog.model.advice import Advice, Argument
from turnlog.model.errors import Code, Failure, TurnlogError
from turnlog.model.text import CONTROLS

if TYPE_CHECKING:
    from turnlog.server.settings import Settings

INTERRUPTED = 130
"""The exit code that shells give for Ctrl-C."""

_UNSAFE = re.compile(f"[{CONTROLS}\ud800-\udfff]")

# The flag for each of the tools' arguments that an error may name.
_FLAGS = {
    **{name: f"--{name}" for name in ("workspace", "isolation", "since", "until", "message", "interrupt", "queue")},
    "pattern": "--pattern",
    "commit": "--commit",
    "force": "--force",
    "expectedDiff": "--expected-diff",
    "dependsOn": "--depends-on",
    "onLimit": "--on-limit",
    "operationId": "--operation-id",
    "fromSessionId": "--review",
    "parentRunId": "--after",
    "expectedRevision": "--revision",
    "timeoutSeconds": "--timeout",
    "maxTokens": "--max-tokens",
    "maxCostUsd": "--max-cost-usd",
    "resultSchema": "--result-schema",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, as the MCP tools reply.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
workspace_option = click.option(
    "--workspace", "workspaces", multiple=True, metavar="DIR", help="A folder that agents may work in. Repeatable."
)
database_option = click.option(
    "--database", metavar="URL", help="Another history, such as a plugin's: a database URL or a SQLite file."
)
owner_option = click.option(
    "--owner", default=LOCAL_OWNER, show_default=True, help="Which user's runs, in a plugin's history."
)


def harmless(text: str) -> str:
    """The text with each character that would control a terminal shown as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def harmless_json(text: str) -> str:
    """As `harmless`, with JSON's own escapes. In JSON, a carriage return can only be white space."""
    return _UNSAFE.sub(lambda match: json.dumps(match[0])[1:-1], text.replace("\r", ""))


def worded(error: TurnlogError) -> str:
    """Its message for someone at a terminal, who has commands and flags in place of tools and arguments."""

    def word(phrase: str) -> str:
        if isinstance(phrase, Argument):
            return _FLAGS.get(phrase.name, phrase)
        return phrase.at_a_terminal if isinstance(phrase, Advice) else phrase

    return "".join(map(word, error.phrases))


def command_caller(owner: str = LOCAL_OWNER, run_id: str | None = None) -> Caller:
    return Caller("cli", "cli", owner, run_id=run_id, sees_tracebacks=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def pause_gc() -> None:
    """Collect no garbage during start-up, since nearly all that it loads stays for good."""
    gc.disable()


def resume_gc() -> None:
    """Later collections skip what is loaded by now. Scanning it would delay a reply by 50 ms each time."""
    gc.freeze()
    gc.enable()


def say_waiting() -> None:
    click.echo("Waiting for a running import or redaction to end.", err=True)


def settings_for(database: str | None = None) -> "Settings":
    """With `--database`, which must exist: a mistyped path is not made into an empty history."""
    from turnlog.server.settings import load_settings
    from turnlog.storage.open import sqlite_path, url_of

    database = database and url_of(database)
    if database and database.startswith("sqlite:") and (path := sqlite_path(database)) and not path.is_file():
        raise TurnlogError(Code.NOT_FOUND, f"--database: there is no file {path}.")
    return load_settings(database_url=database)


@contextmanager
def _unwrapped() -> Iterator[None]:
    """Raise a lone `TurnlogError` itself, not the exception groups that task groups put around it."""
    try:
        yield
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, TurnlogError):
            raise error from None
        raise


@contextmanager
def reporting_errors(words: Sequence[str]) -> Iterator[None]:
    """A refusal is one line on stderr, and exit code 1. With `--json` among the words it is on stdout too."""
    as_json = "--json" in takewhile(lambda word: word != "--", words)

    def report(failure: Failure) -> None:
        if as_json:
            from turnlog.capabilities.history.query.replies.views import error_view

            print_json({"error": error_view(failure)})

    try:
        with _unwrapped():
            yield
    except TurnlogError as error:
        report(error.failure)
        raise click.ClickException(harmless(worded(error))) from None
    except click.UsageError as error:
        report(Failure(Code.INVALID_REQUEST, error.format_message()))
        raise
    except KeyboardInterrupt:
        click.echo(err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None
