"""`turnlog init`, `connect` and `doctor`."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnlog.model.access import Access
from turnlog.model.errors import TurnlogError
from turnlog.model.text import counted

from ..common import print_json, workspace_option
from ..output.terminal import Tone, indented, one_line, painted, say

if TYPE_CHECKING:
    from turnlog.server.settings import Settings

_HOSTS = ("chatgpt", "claude", "claude-code", "codex", "cursor", "vscode", "inspector")
_ACCESS = click.Choice([level.value for level in Access], case_sensitive=False)
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_TONES: dict[str, Tone] = {"ok": "good", "note": "dim", "warn": "alert", "fail": "bad"}
_NAME_WIDTH = 11

public_url_option = click.option("--public-url", metavar="URL", help="The https address of your tunnel.")


@click.command()
@workspace_option
@click.option(
    "--workspace-root",
    "roots",
    multiple=True,
    type=_FOLDER,
    metavar="DIR",
    help="A folder of git repositories. Repeatable.",
)
@click.option("--max-access", type=_ACCESS, help="The most that hosts may ask for in a --workspace.  [default: edit]")
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="NAME=COMMAND",
    help="A command that turnlog runs in a --workspace after each turn, to give a verdict. Repeatable.",
)
@public_url_option
@click.option("--port", type=int, metavar="PORT", help="The port to listen on.  [default: 7878]")
@click.option("--auto-import", is_flag=True, help="Keep your terminal sessions in the history too.")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing.")
@click.option("--force", is_flag=True, help="Replace config.toml, and keep the old one as config.toml.bak.")
def init(
    workspaces: tuple[str, ...],
    roots: tuple[Path, ...],
    max_access: str | None,
    checks: tuple[str, ...],
    public_url: str | None,
    port: int | None,
    auto_import: bool,
    yes: bool,
    force: bool,
) -> None:
    """Write a commented config.toml.

    In a terminal it asks a few questions, unless flags give the settings. If the file exists, --workspace adds to it.
    Without --check, it suggests checks from what each project has. A running server is reloaded.

    \b
    Example:
      turnlog init --workspace ~/src/shop --check tests="pytest -q"
      turnlog init --workspace ~/src/shop --public-url https://desk.example.com
    """
    from turnlog.server.settings import flag_settings
    from turnlog.server.setup import first_settings

    path = flag_settings().homes.config_file
    if workspaces and path.exists() and not any((force, roots, public_url, port, auto_import)):
        _add_workspaces(workspaces, first_settings.workspace_keys(Access(max_access or Access.EDIT), checks))
        return
    if not force:
        first_settings.refuse_to_overwrite(path)
    if sys.stdin.isatty() and not any((workspaces, roots, max_access, checks, public_url, port, auto_import, yes)):
        workspaces, roots, max_access = _ask_for_folders()
        public_url = _ask_for_url()
        auto_import = click.confirm("Keep your terminal sessions with the coding CLIs in the history too?")
    if (max_access or checks) and not workspaces:
        raise click.UsageError(f"{'--check' if checks else '--max-access'} applies to each --workspace. Give one.")
    keys = first_settings.workspace_keys(Access(max_access or Access.EDIT), checks)
    settings = flag_settings(
        workspaces, workspace_roots=roots, public_url=public_url, port=port, auto_import=auto_import
    )
    kept = first_settings.save(path, first_settings.render(settings, keys), force=force)
    say(f"Wrote {path}" + (f"\nThe old one is now {kept.name}." if kept else ""))
    _reload_server()
    if not checks:
        _suggest_checks(settings)
    say("\nNext:")
    say("  turnlog doctor          check the settings and the coding CLIs")
    say("  turnlog serve           start it, or `turnlog service install` to start it at each login")
    say(f"  turnlog connect HOST    the steps for {', '.join(_HOSTS)}")
    say("                          With --stdio, a host on this machine needs no server.")


def _add_workspaces(folders: tuple[str, ...], keys: dict[str, object]) -> None:
    from turnlog.server.settings import load_settings
    from turnlog.server.setup.first_settings import add_workspaces

    settings = load_settings(workspaces=folders)
    path, added = settings.homes.config_file, add_workspaces(settings, keys)
    for name, each in settings.workspaces.items():
        if each.path in settings.workspace_flags:
            say(f"{path} has {name} already, up to {each.max_access} access. To change that, edit it.")
    if added:
        say(f"Added {', '.join(each.name for each in added)} to {path}.")
        _reload_server()
    _suggest_checks(load_settings(workspaces=folders))


def _reload_server() -> None:
    """Or else a running server would take the new workspace's turns, and know none of its checks."""
    from turnlog.server.settings import load_settings
    from turnlog.server.setup import controlling

    try:
        if controlling.running_serves(settings := load_settings()):
            say(" ".join(["The running server has read it.", *controlling.reload(settings)]))
    except TurnlogError as error:
        say(f"No running server has read it. {error.message}", "alert")


def _suggest_checks(settings: "Settings") -> None:
    from turnlog.server.setup.first_settings import checks_advice
    from turnlog.server.wiring.delegation import workspaces_of

    for workspace in workspaces_of(settings).values():
        if workspace.path in settings.workspace_flags and (advice := checks_advice(workspace)):
            say(f"\n{advice}")


def _ask_for_folders() -> tuple[tuple[str, ...], tuple[Path, ...], str | None]:
    from turnlog.storage.folders import expanded

    def folder(typed: str) -> Path | str:
        return _FOLDER(expanded(typed.strip())) if typed.strip() not in ("", "none") else ""

    here = str(Path.cwd()) if Path(".git").exists() else "none"
    chosen = click.prompt("Which folder may agents work in? A repository, or a folder of them", here, value_proc=folder)
    if not isinstance(chosen, Path):
        return (), (), None
    if not (chosen / ".git").exists() and (found := len(list(chosen.glob("*/.git")))):
        say(f"Each git repository directly below it is a workspace: {found} now.")
        return (), (chosen,), None
    say("read: agents change nothing. edit: they edit files, and ask before commands. full: they never ask.")
    return (str(chosen),), (), click.prompt("What is the most that a host may ask for?", "edit", type=_ACCESS)


def _ask_for_url() -> str | None:
    from turnlog.server.settings import flag_settings

    def checked(typed: str) -> str:
        url = typed.strip()
        try:
            return "" if url == "none" else flag_settings(public_url=url if "://" in url else f"https://{url}").base_url
        except TurnlogError as error:
            raise click.UsageError(error.message.removeprefix("--public-url: ")) from None

    question = "What is your tunnel's https address? Only ChatGPT and claude.ai need one"
    return click.prompt(question, "none", value_proc=checked) or None


@click.command()
@click.argument("host", type=click.Choice(_HOSTS, case_sensitive=False), metavar="HOST")
@click.option("--stdio", is_flag=True, help="Let the host start turnlog itself: no server, and no password.")
@workspace_option
@click.option("--record", is_flag=True, help="Print the entry that records another MCP server, started by COMMAND.")
@click.option("--name", metavar="NAME", help="With --record: that server's name.  [default: from COMMAND]")
@click.option("--database", metavar="URL", help="With --record: record here, not in your own history.")
@click.option("--tools", is_flag=True, help="With --record: add the three history_ tools to that server's.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def connect(
    host: str,
    stdio: bool,
    workspaces: tuple[str, ...],
    record: bool,
    name: str | None,
    database: str | None,
    tools: bool,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Print the steps that connect a host. It changes nothing.

    HOST is chatgpt, claude (claude.ai and Claude Desktop), claude-code, codex, cursor, vscode or inspector.

    \b
    Example:
      turnlog connect chatgpt
      turnlog connect claude-code --stdio --workspace ~/src/shop
      turnlog connect cursor --record -- npx -y @modelcontextprotocol/server-memory
    """
    if record and (workspaces or not command):
        raise click.UsageError("--record takes the server's own command after `--`, and no --workspace.")
    if not record and (command or name or database or tools):
        raise click.UsageError(
            "A command, --name, --database and --tools are for recording another server. Add --record."
        )
    from turnlog.server.relay.frames import Options
    from turnlog.server.settings import load_settings
    from turnlog.server.setup.connecting import HOSTS, steps_over_http, steps_over_stdio, steps_to_record
    from turnlog.server.setup.running import served

    settings, chosen = load_settings(workspaces=[_FOLDER(each) for each in workspaces]), HOSTS[host]
    if record:
        steps = steps_to_record(chosen, settings, Options(list(command), name, database, tools))
    else:
        steps = steps_over_stdio(chosen, settings) if stdio else steps_over_http(chosen, settings, served(settings))
    if as_json:
        print_json({"host": host, "steps": [_present(asdict(step)) for step in steps]})
        return
    say(f"To connect {chosen.label}:", "bold")
    for number, step in enumerate(steps, 1):
        say(f"\n{number}. {step.say}")
        if exact := step.command or step.paste:
            say(indented(exact, " " * 5), "good")
    if record:
        say("\nRemove the server's old entry, and keep its variables.", "dim")
        if not database:
            say("Its calls go into your own history, where any client with history:read reads them.", "dim")
        return
    if advice := _other_way(host, settings, stdio=stdio, offers_stdio=chosen.over_stdio is not None):
        say(f"\n{advice}", "dim")
    if chosen.over_stdio:
        say(f"To record another of its MCP servers: turnlog connect {host} --record -- COMMAND", "dim")


def _other_way(host: str, settings: "Settings", *, stdio: bool, offers_stdio: bool) -> str | None:
    if not stdio:
        return f"On this machine it also works with no server: turnlog connect {host} --stdio" if offers_stdio else None
    if not (settings.workspaces or settings.workspace_roots or settings.workspace_flags):
        return "There is no workspace yet. Add --workspace DIR to this command, or run `turnlog init`."
    return "Runs end with the host, unless `turnlog serve` is running too."


@click.command()
@workspace_option
@public_url_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def doctor(workspaces: tuple[str, ...], public_url: str | None, as_json: bool) -> None:
    """Check settings, database, coding CLIs, workspaces, profiles and the public URL.

    It calls no model. The exit code is 1 if a line says `fail`; warnings leave it at 0.

    \b
    Example:
      turnlog doctor
    """
    from turnlog.server.settings import Homes
    from turnlog.server.setup.doctor import examine

    homes, checks = Homes.find(os.environ), []
    if not as_json:
        say(f"Settings: {homes.config_file}\nState:    {homes.state}\n")
    for check in examine(workspaces, public_url):
        checks.append(check)
        if not as_json:
            status = painted(check.status.ljust(4), _TONES[check.status])
            click.echo(f"{status}  {one_line(check.name):{_NAME_WIDTH}}  {one_line(check.found)}")
            if check.fix:
                click.echo(f"{'':{_NAME_WIDTH + 8}}{one_line(check.fix)}")
    failed = sum(check.status == "fail" for check in checks)
    if as_json:
        places = {"settings": str(homes.config_file), "state": str(homes.state)}
        print_json({"ok": not failed, **places, "checks": [_present(asdict(check)) for check in checks]})
    else:
        say(f"\nFound {counted(failed, 'problem')} to fix." if failed else "\nNothing failed.")
    sys.exit(1 if failed else 0)


def _present(fields: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}
