"""`turnlog prune`, `turnlog redact` and `turnlog export`."""

import json
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING

import click

from turnlog.model.clock import rfc3339
from turnlog.model.errors import Code, TurnlogError, quoted, unknown
from turnlog.model.ids import Prefix
from turnlog.model.text import counted, size

from ..common import (
    database_option,
    dry_run_option,
    harmless,
    json_option,
    owner_option,
    print_json,
    say_waiting,
    settings_for,
)
from ..ids import resolve
from .reading import opened_history

if TYPE_CHECKING:
    from turnlog.capabilities.history.upkeep.retention import Pruned
    from turnlog.model.records import Session
    from turnlog.storage.contract import Footprint, Store


@click.command()
@click.option("--older-than", metavar="AGE", help="Delete what was last used this long ago: 12h, 90d, 4w.")
@click.option("--max-size", metavar="SIZE", help="Delete the oldest until the rest fits: 500MB, 5GB.")
@click.option(
    "--workspace",
    "workspaces",
    multiple=True,
    metavar="NAME",
    help="Only this workspace's. With no limit given, all of it.",
)
@dry_run_option
@database_option
@owner_option
@json_option
def prune(
    older_than: str | None,
    max_size: str | None,
    workspaces: tuple[str, ...],
    dry_run: bool,
    database: str | None,
    owner: str,
    as_json: bool,
) -> None:
    """Delete old history and free its disk space. With no option, it follows the `retention` setting.

    A session is deleted whole or not at all. One with a live run or unapplied work stays.

    \b
    Example:
      turnlog prune --older-than 90d --dry-run
    """
    from turnlog.capabilities.history.upkeep import retention
    from turnlog.server.wiring.delegation import retention_of
    from turnlog.server.wiring.read_only import session_files

    settings = settings_for(database)
    own_history = settings.store_url == settings_for().store_url
    limits = retention.Retention(
        None if older_than is None else retention.parse_lifetime(older_than),
        None if max_size is None else retention.parse_size(max_size),
    )
    if limits.keeps_all and not workspaces:
        if own_history:
            limits = retention_of(settings)
        if limits.keeps_all:
            raise click.UsageError("Say what to delete: --older-than, --max-size or --workspace.")
    if limits.keeps_all and not dry_run and sys.stdin.isatty():
        click.confirm(f"Delete all history of {', '.join(map(quoted, workspaces))}?", abort=True, err=True)

    def show(footprint: "Footprint") -> None:
        if dry_run and not as_json:
            facts = rfc3339(footprint.updated_at), counted(footprint.runs, "run"), size(footprint.size)
            click.echo(harmless("  ".join((footprint.id, *facts, footprint.workspace or "")).rstrip()))

    with opened_history(database, owner) as history:
        store = history.store
        _mention_unknown(store, owner, workspaces)
        files = session_files(settings, store) if own_history else None
        pruned = retention.prune(
            store, owner, limits, workspaces=workspaces, files=files, dry_run=dry_run, on_deleted=show
        )
        _report_pruned(pruned, dry_run, as_json)
        if not dry_run:  # also when nothing was deleted: an earlier prune may have been killed before this step
            _compact(store)


def _compact(store: "Store") -> None:
    from turnlog.storage.contract import StorageFull

    try:
        store.compact()
    except StorageFull:
        later = "Deleted text may lie in it until you prune again with more space."
        click.echo(f"The disk has too little room to rewrite the database. {later}", err=True)


def _report_pruned(pruned: "Pruned", dry_run: bool, as_json: bool) -> None:
    if as_json:
        kept = [{"sessionId": session_id, "reason": reason} for session_id, reason in pruned.kept.items()]
        totals = {"sessions": pruned.sessions, "runs": pruned.runs, "bytes": pruned.size}
        print_json({"dryRun": dry_run, **totals, "kept": kept})
        return
    for session_id, reason in pruned.kept.items():
        click.echo(harmless(f"Kept {session_id}: {reason}"))
    what = f"{counted(pruned.runs, 'run')} and {counted(pruned.sessions, 'session')}"
    click.echo(f"{'Would delete' if dry_run else 'Deleted'} {what}, with {size(pruned.size)} of content.")


@click.command()
@click.option("--pattern", "patterns", multiple=True, metavar="RE2", help="One more pattern, for this time only.")
@click.option("--secret", "ask", is_flag=True, help="Ask for an exact secret, or read one a line from stdin.")
@dry_run_option
@database_option
@owner_option
@json_option
def redact(
    patterns: tuple[str, ...], ask: bool, dry_run: bool, database: str | None, owner: str, as_json: bool
) -> None:
    """Apply today's redaction to stored history, for a secret that slipped through.

    It exits with 1 if a run could not be checked.

    \b
    Example:
      turnlog redact --pattern 'acme-[0-9a-f]{32}' --dry-run
    """
    from turnlog.capabilities.history.upkeep.reredaction import reredact_history, with_more
    from turnlog.server.wiring.stores import import_lock, redactor_of

    settings = settings_for(database)
    cleaned = with_more(redactor_of(settings), patterns, _read_secrets() if ask else ())
    with opened_history(database, owner) as history:
        # A batch that an import placed before a run was sealed would bring the secret back.
        with nullcontext() if dry_run else import_lock(settings, say_waiting):
            done = reredact_history(history.store, owner, cleaned, state=history.state, dry_run=dry_run)
        if not dry_run:
            history.store.compact()
    if as_json:
        skipped = [{"runId": run_id, "reason": reason} for run_id, reason in done.skipped.items()]
        changed = {"changedRunIds": done.changed} | ({"changedOthers": True} if done.others else {})
        print_json({"dryRun": dry_run, "checked": done.checked, **changed, "skipped": skipped})
    else:
        for line in (*done.changed, *(f"Skipped {run_id}: {reason}" for run_id, reason in done.skipped.items())):
            click.echo(harmless(line))
        what = f"{len(done.changed):,} of {counted(done.checked, 'run')}"
        others = ", and requests or notes that are kept beside them" if done.others else ""
        click.echo(f"{'Would redact' if dry_run else 'Redacted'} {what}{others}.")
        if (done.changed or done.others) and not dry_run:
            click.echo("Snapshots, attachments, backups and the CLIs' own logs are not changed. Revoke the secret.")
    if done.skipped:
        raise click.exceptions.Exit(1)


def _read_secrets() -> list[str]:
    from turnlog.capabilities.history.redaction.redactor import SHORTEST_SECRET

    typed = click.prompt("Secret", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    secrets = [line.strip() for line in typed.splitlines() if line.strip()]
    if not secrets or min(map(len, secrets)) < SHORTEST_SECRET:
        message = f"--secret needs at least {SHORTEST_SECRET} characters on each line. For less, use --pattern."
        raise TurnlogError(Code.INVALID_REQUEST, message)
    return secrets


@click.command()
@click.argument("session_id", metavar="[SESSION]", required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "markdown"], case_sensitive=False),
    default="jsonl",
    show_default=True,
    help="Markdown needs a SESSION.",
)
@click.option("--since", metavar="TIME", help="Only runs from then on: a time, a date, or an age such as 7d.")
@click.option("--until", metavar="TIME", help="Only runs up to then.")
@click.option("--workspace", "workspaces", multiple=True, metavar="NAME", help="Only this one's runs.")
@click.option("--logs", is_flag=True, help="Add each run's output, stderr and diff, and each session's diff.")
@database_option
@owner_option
@json_option
def export(
    session_id: str | None,
    form: str,
    since: str | None,
    until: str | None,
    workspaces: tuple[str, ...],
    logs: bool,
    database: str | None,
    owner: str,
    as_json: bool,
) -> None:
    """Print history as JSON Lines, or one session as a Markdown transcript.

    \b
    Examples:
      turnlog export --since 7d > week.jsonl
      turnlog export ses_0197 --format markdown > session.md
    """
    from turnlog.capabilities.history.query.times import parse_period
    from turnlog.capabilities.history.upkeep.export import Export
    from turnlog.capabilities.history.upkeep.transcript import transcript
    from turnlog.model.queries import RunFilter

    if form == "markdown" and (not session_id or since or until or workspaces or logs or as_json):
        raise click.UsageError(
            "A Markdown transcript is of one whole SESSION: give its id, and no filter, --logs or --json."
        )
    with opened_history(database, owner) as history:
        store = history.store
        _mention_unknown(store, owner, workspaces)
        source = Export(history.rows, store, owner, history.refresh_diff)
        session = _find_session(store, owner, session_id) if session_id else None
        if session and form == "markdown":
            _write(transcript(source, session))
        else:
            first, last = parse_period(since, until, now=store.now(), zone=history.zone)
            where = RunFilter(session_id=session.id if session else None, workspace=workspaces, since=first, until=last)
            _write(json.dumps(record, separators=(",", ":")) + "\n" for record in source.records(where, logs=logs))
    if source.damaged:
        message = f"Some text is damaged and was left out, in: {', '.join(dict.fromkeys(source.damaged))}."
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, message)


def _find_session(store: "Store", owner: str, fragment: str) -> "Session":
    session_id = resolve(store, owner, fragment, (Prefix.SESSION,))
    if session := store.get_session(owner, session_id):
        return session
    raise TurnlogError(Code.NOT_FOUND, f"There is no session {session_id}. See `turnlog agents ls`.")


def _write(pieces: Iterable[str]) -> None:
    """As UTF-8, whatever the locale. A terminal gets nothing that it would obey."""
    pieces = map(harmless, pieces) if sys.stdout.isatty() else pieces
    sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
    sys.stdout.buffer.flush()


def _mention_unknown(store: "Store", owner: str, workspaces: tuple[str, ...]) -> None:
    """A name with no history is no error, since a prune may be repeated. But it may well be a slip."""
    from datetime import UTC

    from turnlog.model.queries import GroupBy, RunFilter

    if workspaces:
        known = [each.key for each in store.group_runs(owner, RunFilter(), GroupBy.WORKSPACE, UTC) if each.key]
        for name in workspaces:
            if name not in known:
                click.echo(harmless(unknown("workspace", name, known)), err=True)
