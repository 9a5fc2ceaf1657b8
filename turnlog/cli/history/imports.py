"""`turnlog import`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnlog.model.errors import Code, TurnlogError, unknown
from turnlog.model.text import counted

from ..common import harmless, pause_gc, print_json, resume_gc, say_waiting

if TYPE_CHECKING:
    from turnlog.capabilities.history.importers.summary import Summary

NOTICE = (
    "Imported conversations can be read by every client with the scope history:read. "
    "To keep a folder's conversations out, list it under `import_exclude` in {config}."
)
_SHOWN_PROBLEMS = 20
_PASSED_OVER = {
    "known": "already imported",
    "delegated": "run by turnlog itself",
    "deleted": "deleted earlier",
    "redacted": "left as they were redacted",
    "excluded": "in `import_exclude`",
    "tooOld": "before --since",
}


@click.command("import")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path, readable=False))
@click.option("--since", metavar="WHEN", help="Only turns from then on: a date, a time, or an age such as 7d.")
@click.option("--provider", "providers", metavar="NAME", multiple=True, help="Only this CLI's logs. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Say what would be imported, and store nothing.")
@click.option("--reparse", is_flag=True, help="Read every log again, and replace its runs under the same ids.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def import_command(
    paths: tuple[Path, ...], since: str | None, providers: tuple[str, ...], dry_run: bool, reparse: bool, as_json: bool
) -> None:
    """Import terminal sessions from the coding CLIs' own logs.

    With no PATH it looks where each supported CLI keeps its logs. A PATH is a file or a folder, whose format is told
    by content. Logs are only read, and importing again adds only what is new.

    \b
    Example:
      turnlog import --since 30d --provider claude
    """
    pause_gc()
    from turnlog.capabilities.history.importers.engine import ImportOptions
    from turnlog.capabilities.history.importers.formats import PARSERS
    from turnlog.capabilities.history.query.times import parse_time
    from turnlog.server.settings import load_settings
    from turnlog.server.wiring.importing import run_import
    from turnlog.server.wiring.stores import opened_store

    names = [name.strip().lower() for given in providers for name in given.split(",")]
    if (stray := next((name for name in names if name not in PARSERS), None)) is not None:
        raise TurnlogError(Code.INVALID_REQUEST, f"--provider: {unknown('provider', stray, PARSERS)}")
    settings = load_settings()
    with opened_store(settings) as store:
        resume_gc()
        start = parse_time(since, name="--since", now=store.now(), zone=settings.zone) if since else None
        options = ImportOptions(since=start, providers=names, dry_run=dry_run, reparse=reparse)
        click.echo(NOTICE.format(config=settings.homes.config_file), err=True)
        with _progress_bar() as progress:
            summary = run_import(settings, store, options, paths, progress=progress, waiting=say_waiting)
    if as_json:
        print_json(summary.as_json())
    else:
        click.echo("\n".join(_report(summary, bool(paths))))
    named = {str(path.resolve()) for path in paths}
    if any(problem.line is None and problem.file in named for problem in summary.problems.values()):
        raise SystemExit(1)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Importing", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _report(summary: "Summary", named: bool) -> Iterator[str]:
    fields = summary.as_json()
    runs, files = fields["runs"], fields["files"]
    if not any(files.values()):
        yield f"Found no logs to import.{'' if named else ' If they lie elsewhere, run `turnlog import PATH`.'}"
        return
    added = f"{'Would import' if summary.dry_run else 'Imported'} {counted(runs['added'], 'run')}"
    if runs["added"]:
        shares = ", ".join(f"{provider} {count:,}" for provider, count in fields["providers"].items())
        added += f" ({shares}) with {counted(summary.tool_calls, 'tool call')}"
        added += f" in {counted(len(summary.sessions), 'session')}"
    yield f"{added}."
    if runs["updated"]:
        yield f"{'Would update' if summary.dry_run else 'Updated'} {counted(runs['updated'], 'run')}."
    if summary.withdrawn:
        removed = f"{'Would remove' if summary.dry_run else 'Removed'} {counted(summary.withdrawn, 'run')}"
        yield f"{removed} that an earlier import mistook for a turn."
    if passed := [f"{runs[verdict]:,} {words}" for verdict, words in _PASSED_OVER.items() if runs[verdict]]:
        yield f"Turns passed over: {', '.join(passed)}."
    yield f"Read {counted(files['read'], 'log')}; {files['unchanged']:,} had not changed."
    if summary.problems:
        yield f"Skipped {counted(files['skipped'], 'file')} and {counted(summary.lines_skipped, 'line')}:"
    problems = sorted(summary.problems.values(), key=lambda problem: problem.line is not None)
    for problem in problems[:_SHOWN_PROBLEMS]:
        place = problem.file if problem.line is None else f"{problem.file}:{problem.line}"
        more = f" (and {counted(problem.count - 1, 'more line')})" if problem.count > 1 else ""
        yield harmless(f"  {place}: {problem.reason}{more}").replace("\n", "\\n")
    if len(problems) > _SHOWN_PROBLEMS:
        yield f"  and {len(problems) - _SHOWN_PROBLEMS:,} more, which --json lists."
