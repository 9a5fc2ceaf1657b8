"""`turnlog service`: `serve` at each login, under systemd or launchd."""

import os
import shlex
from functools import partial

import click

from ..common import workspace_option
from ..output.terminal import say
from .first_steps import public_url_option


@click.group()
def service() -> None:
    """Run `turnlog serve` in the background, from each login on.

    \b
    Example:
      turnlog service install --workspace ~/src/shop
    """


@service.command()
@workspace_option
@click.option("--host", metavar="HOST", help="The address to listen on.")
@click.option("--port", type=int, metavar="PORT", help="The port to listen on.")
@public_url_option
@click.option("--no-start", is_flag=True, help="Only write the file.")
@click.option("--print", "only_print", is_flag=True, help="Print the file, and change nothing.")
def install(workspaces: tuple[str, ...], no_start: bool, only_print: bool, **flags: str | int | None) -> None:
    """Write a systemd user unit or a launchd agent, and start it.

    It keeps these flags, and this shell's PATH and TURNLOG_* variables. Run it again when they change. That
    restarts the service, so its live runs end as interrupted.

    \b
    Example:
      turnlog service install --public-url https://desk.example.com
    """
    from turnlog.server.settings import load_settings
    from turnlog.server.setup import service as services
    from turnlog.server.setup.managers import this_manager

    settings = load_settings(workspaces=workspaces, environment=os.environ, **flags)
    manager = this_manager(settings.environment)
    plan = services.plan(settings, manager, flags)
    for warning in plan.warnings:
        say(f"Warning: {warning}", "alert", err=True)
    if only_print:
        click.echo(plan.text, nl=False)
        return
    if password := services.settle_password(settings):
        say(f"Owner password: {password}\n  Save it now: it is shown only this once. `turnlog password` replaces it.")
    services.write(manager, plan.text)
    say(f"Wrote {manager.file}")
    if no_start:
        say(f"To start it: {' && '.join(map(shlex.join, (*manager.reload, *manager.start)))}")
        return
    services.start(settings, manager)
    say(f"Started. MCP URL: {settings.base_url}/mcp")
    say("\n".join([*manager.advice, "Next: `turnlog doctor` checks it, and `turnlog connect HOST` adds a host."]))


@service.command()
@click.option("--now", is_flag=True, help="Do not wait: live turns end as interrupted.")
def restart(now: bool) -> None:
    """Let the service's live turns end, as `turnlog drain` does, and start it again.

    Queued turns then go on. If you stop this command while it waits, run it again, or the service stays down.

    \b
    Example:
      turnlog service restart
    """
    from turnlog.server.settings import load_settings
    from turnlog.server.setup import service as services
    from turnlog.server.setup.managers import this_manager

    from ..serve import drain_server

    settings = load_settings()
    services.restart(settings, this_manager(settings.environment), None if now else partial(drain_server, wait=True))
    say("Restarted.")


@service.command()
def remove() -> None:
    """Stop the service and remove its file. Settings and history stay.

    \b
    Example:
      turnlog service remove
    """
    from turnlog.server.setup import service as services
    from turnlog.server.setup.managers import this_manager

    manager = this_manager(os.environ)
    problems = services.remove(manager)
    for problem in problems or ():
        say(f"Warning: {problem}", "alert", err=True)
    say(f"There is no service at {manager.file}." if problems is None else f"Removed {manager.file}.")
