"""`turnlog backup` and `turnlog storage`: copies of the whole history."""

import sys
from contextlib import closing
from pathlib import Path

import click

from turnlog.model.text import size

from ..common import database_option, harmless, json_option, print_json, settings_for


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@database_option
@json_option
def backup(folder: Path, database: str | None, as_json: bool) -> None:
    """Copy a SQLite history into the new FOLDER, also while it is being served.

    To restore it, stop turnlog and put the folder's contents in place of the state folder's.
    For PostgreSQL, use pg_dump.

    \b
    Example:
      turnlog backup ~/backups/turnlog-monday
    """
    from turnlog.server.wiring.stores import opened_store
    from turnlog.storage.folders import StateFolder, expanded
    from turnlog.storage.sql.copies.backup import back_up

    settings = settings_for(database)
    # Sessions belong to a machine, so a restored state folder must be the same one.
    identity = StateFolder(settings.homes.state).identity
    with opened_store(settings) as store:
        beside = [identity] if not database and identity.exists() else []
        made = back_up(store, Path(expanded(folder)).absolute(), beside=beside)
    if as_json:
        print_json({"database": str(made.database), "bytes": made.size, "missing": made.missing})
        return
    click.echo(harmless(f"Backed up to {made.database.parent} ({size(made.size)})."))
    for name in made.missing:
        click.echo(harmless(f"Warning: the history has lost {name}, so the backup lacks it too."), err=True)


@click.group()
def storage() -> None:
    """Move the history to another database.

    \b
    Example:
      turnlog storage copy postgresql://turnlog@db.example/turnlog
    """


@storage.command()
@click.argument("url")
@database_option
@json_option
def copy(url: str, database: str | None, as_json: bool) -> None:
    """Copy the SQLite history, with its logs, attachments and clients, into PostgreSQL, and check the counts.

    The SQLite files stay as they are. What the target already has is kept, so the copy is safe to repeat.

    \b
    Example:
      turnlog storage copy postgresql://turnlog@db.example/turnlog
    """
    from turnlog.model.errors import Code, TurnlogError
    from turnlog.server.wiring.stores import opened_store
    from turnlog.storage.open import is_postgres, open_store
    from turnlog.storage.sql.copies.transfer import copy_history

    if not is_postgres(url):
        raise TurnlogError(
            Code.INVALID_REQUEST, "The copy goes to a postgresql:// URL. For a file, use `turnlog backup`."
        )

    def show(runs: int) -> None:
        if sys.stderr.isatty():
            click.echo(f"{runs:,} runs\r", nl=False, err=True)

    with opened_store(settings_for(database)) as source, closing(open_store(url)) as target:
        copied = copy_history(source, target, show)
    counts = {name: count for name, count in sorted(copied.counts.items()) if count}
    if as_json:
        facts = {"damaged": copied.damaged, "outdated": copied.outdated, "keptPassword": copied.kept_password}
        print_json({"counts": counts, **facts})
        return
    for name, count in counts.items():
        click.echo(f"{count:>12,}  {name.replace('_', ' ')}")
    for damage in copied.damaged:
        click.echo(harmless(f"Warning: {damage}, so the copy lacks them too."), err=True)
    if copied.outdated:
        click.echo("Some imported runs have grown since an earlier copy. `turnlog import` there brings the rest.")
    if copied.kept_password:
        click.echo("The target has an owner password of its own, which stays.")
    click.echo("The counts agree. To use the copy, set `database_url` in config.toml to that URL.")
