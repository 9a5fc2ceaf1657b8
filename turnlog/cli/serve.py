"""`turnlog serve`: the tools over HTTP, with OAuth and the console."""

import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import TYPE_CHECKING

import click

from turnlog.model.access import LOCAL_OWNER

from .common import database_option, owner_option, pause_gc, resume_gc, settings_for, workspace_option

if TYPE_CHECKING:
    import asyncio
    import socket

    from turnlog.server.settings import Settings
    from turnlog.server.wiring.runtime import Runtime

_SUGGESTED_PROVIDERS = 2
_REACH_LOOPBACK = ("127.0.0.1", "localhost", "0.0.0.0", "::")


@click.command()
@workspace_option
@click.option("--host", metavar="HOST", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, metavar="PORT", help="The port. 0 picks a free one.  [default: 7878]")
@click.option(
    "--public-url", metavar="URL", help="The https address at which hosts reach turnlog, as through a tunnel."
)
@database_option
@owner_option
def serve(
    workspaces: tuple[str, ...],
    host: str | None,
    port: int | None,
    public_url: str | None,
    database: str | None,
    owner: str,
) -> None:
    """Serve the tools at /mcp and the console at /.

    With --database it only shows that history, and starts no agents. Your own password and tokens still sign in.

    \b
    Example:
      turnlog serve --workspace ~/src/shop --public-url https://desk.example.com
    """
    pause_gc()
    from turnlog.server.settings import load_settings

    settings = load_settings(workspaces=workspaces, host=host, port=port, public_url=public_url)
    url = settings_for(database).store_url if database else settings.store_url
    viewed = None if (url, owner) == (settings.store_url, LOCAL_OWNER) else (url, owner)
    if viewed and not database:
        raise click.UsageError("--owner is for a plugin's history. Name that with --database.")
    if viewed and workspaces:
        raise click.UsageError("With --database no agent is started, so leave --workspace out.")
    log_to_stderr()

    import uvloop

    from turnlog.server.http.serving import listen
    from turnlog.server.wiring.stores import make_database_apart

    # The port comes first: a second `serve` must fail before it claims a run or makes a password.
    with listen(settings.host, settings.port) as listener:
        make_database_apart(settings)
        uvloop.run(_serve(settings.model_copy(update={"port": listener.getsockname()[1]}), listener, viewed))


async def _serve(settings: "Settings", listener: "socket.socket", viewed: tuple[str, str] | None) -> None:
    import asyncio

    from anyio import to_thread

    from turnlog.server.console import console_routes
    from turnlog.server.http.app import open_app
    from turnlog.server.http.serving import serving
    from turnlog.server.wiring.runtime import open_runtime
    from turnlog.storage.leases import Role

    opening = _viewing(settings, *viewed) if viewed else open_runtime(settings, Role.SERVE)
    async with opening as runtime, open_app(runtime, console_routes) as app:
        stop = stop_signal()
        await to_thread.run_sync(_greet, runtime)
        resume_gc()
        async with serving(app, listener):
            waits = [asyncio.create_task(event.wait()) for event in (stop, runtime.supervisor.drained)]
            for pending in (await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))[1]:
                pending.cancel()
            if not stop.is_set():
                click.echo("Drained. Queued turns wait for the next start.", err=True)


@click.command()
def reload() -> None:
    """Apply changed workspaces, providers, notify, max_running and timeouts to the running `turnlog serve`.

    Live turns go on. A config.toml with a mistake changes nothing. It names the settings that need a restart.

    \b
    Example:
      turnlog reload
    """
    from turnlog.server.settings import load_settings
    from turnlog.server.setup import controlling

    for note in controlling.reload(load_settings()):
        click.echo(note)


@click.command()
@click.option("--wait", is_flag=True, help="Return only once the server has exited.")
def drain(wait: bool) -> None:
    """Have the running `turnlog serve` start no more turns, and exit once its live ones have ended.

    Meanwhile it serves reads and answers, and queues new turns for its next start.

    \b
    Example:
      turnlog drain
    """
    from turnlog.server.settings import load_settings

    drain_server(load_settings(), wait=wait)


def drain_server(settings: "Settings", *, wait: bool) -> None:
    from turnlog.capabilities.subagents.admission.callers import run_above
    from turnlog.model.errors import Code, TurnlogError
    from turnlog.model.text import counted
    from turnlog.server.setup import controlling

    if wait and run_above():
        raise TurnlogError(
            Code.INVALID_REQUEST, "An agent cannot use --wait: the server waits for that agent's own turn."
        )
    leases, live = controlling.drain(settings)
    click.echo(f"Draining: the server exits after {counted(live, 'live turn')}." if live else "The server is exiting.")
    if wait:
        controlling.wait_for_exit(settings, leases)


@asynccontextmanager
async def _viewing(settings: "Settings", url: str, owner: str) -> AsyncIterator["Runtime"]:
    from turnlog.server.wiring.viewing import open_viewer
    from turnlog.storage.open import open_store

    from .history.reading import mention_unknown_owner

    with closing(open_store(url)) as store:
        mention_unknown_owner(store, owner)
        async with open_viewer(settings, store, url, owner) as runtime:
            yield runtime


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")


def stop_signal() -> "asyncio.Event":
    """Set by Ctrl-C or SIGTERM. The next Ctrl-C kills this process, and the guards then end its agents."""
    import asyncio

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def stopping() -> None:
        if not stop.is_set():
            stop.set()
            loop.remove_signal_handler(signal.SIGINT)
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            click.echo("Stopping. Live runs end as interrupted and can be resumed. Ctrl-C exits at once.", err=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopping)
    return stop


def _greet(runtime: "Runtime") -> None:
    """The password is made last, so that nothing can fail between storing it and showing it."""
    from turnlog.auth.passwords import MIN_PASSWORD_CHARS, ensure_password

    settings = runtime.settings
    head = [f"MCP URL: {settings.base_url}/mcp", f"Console: {settings.base_url}/"]
    if settings.public_url or settings.host != "127.0.0.1":
        head.append(
            f"Listening on: http://{f'[{settings.host}]' if ':' in settings.host else settings.host}:{settings.port}"
        )
    if not settings.public_url and settings.host not in _REACH_LOOPBACK:
        head.append(
            "Warning: nothing listens at the MCP URL. Tokens work at this address, but OAuth needs --public-url."
        )
    tail = [*_offer(runtime), "", *_next_step(settings)]
    given = (settings.owner_password or "").strip()
    if made := ensure_password(runtime.store.auth, given):
        head += [
            f"Owner password: {made}",
            "  Save it now: it is shown only this once. `turnlog password` replaces it.",
        ]
    elif given and len(given) < MIN_PASSWORD_CHARS:
        head.append(f"Warning: TURNLOG_OWNER_PASSWORD is easy to guess. Use {MIN_PASSWORD_CHARS} characters or more.")
    click.echo("\n".join([*head, *tail]))


def _offer(runtime: "Runtime") -> list[str]:
    if not runtime.delegates:
        return ["It shows the history that --database names, and starts no agents."]
    config = runtime.config
    shared = [f"Machine: {config.machine_name}, with its history in PostgreSQL"] if runtime.store.shared else []
    if shared and not config.workspaces:
        return [*shared, "Workspaces: none here, so all work goes to the others that `turnlog machines` lists."]
    names = ", ".join(config.workspaces) or "none. Add one with --workspace DIR."
    return [*shared, f"Workspaces: {names}", *_agents(runtime)]


def _agents(runtime: "Runtime") -> list[str]:
    providers, setups = runtime.catalog.installed.all(ask=False), runtime.config.providers
    found = [f"{each.name} {each.version or ''}".strip() for each in providers if not each.problem]
    broken = [f"  {each.problem}" for each in providers if each.problem and setups[each.name].command]
    if found:
        return [f"Coding CLIs: {', '.join(found)}", *broken]
    suggested = [setup.provider for setup in setups.values()][:_SUGGESTED_PROVIDERS]
    ways = [f"  {provider.label}: {provider.install}" for provider in suggested]
    return ["Coding CLIs: none found. Install one and log in to it; turnlog needs no restart.", *ways, *broken]


def _next_step(settings: "Settings") -> list[str]:
    lines = [
        "Next: add the MCP URL to your host, and approve it with the owner password.",
        "  `turnlog connect HOST` prints the steps, and `turnlog token create NAME` makes a token for a script.",
    ]
    if not settings.public_url:
        lines.append("  ChatGPT and claude.ai need an https address: start a tunnel and pass --public-url.")
    return lines
