"""`turnlog stdio`: the tools for a host that starts turnlog itself."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from .common import pause_gc, resume_gc, workspace_option
from .serve import log_to_stderr, stop_signal

if TYPE_CHECKING:
    from turnlog.server.settings import Settings
    from turnlog.server.wiring.runtime import Runtime


@click.command()
@workspace_option
def stdio(workspaces: tuple[str, ...]) -> None:
    """Serve the tools on stdin and stdout, for a host on this machine.

    It needs no password. While `turnlog serve` is running, that runs the agents, so they outlive the host.

    \b
    Example:
      claude mcp add turnlog -- turnlog stdio --workspace ~/src/shop
    """
    pause_gc()
    from turnlog.server.settings import load_settings

    settings = load_settings(workspaces=workspaces)
    log_to_stderr()
    if sys.stdin.isatty():
        click.echo("Waiting for MCP messages on stdin. A host runs this command: see `turnlog connect`.", err=True)

    import uvloop

    uvloop.run(_stdio(settings))


async def _stdio(settings: "Settings") -> None:
    import asyncio

    from turnlog.capabilities.subagents.admission.callers import run_above
    from turnlog.server.wiring.runtime import open_runtime
    from turnlog.storage.leases import Role

    run_id = run_above()
    async with open_runtime(settings, Role.STDIO) as runtime:
        stop = stop_signal()
        work, stopped = asyncio.create_task(_work(runtime, run_id)), asyncio.create_task(stop.wait())
        await asyncio.wait([work, stopped], return_when=asyncio.FIRST_COMPLETED)
    if not work.done():
        # All is stored and closed. Only the SDK's thread is left, in a read of stdin that nothing can interrupt.
        os._exit(0)
    work.result()


async def _work(runtime: "Runtime", run_id: str | None) -> None:
    """Answer the host until it goes, then see its runs to their end."""
    from turnlog.server.mcp import build_mcp

    server = build_mcp(runtime, run_id=run_id)
    resume_gc()
    try:
        await server.run_stdio_async()
    except* ConnectionError:
        with suppress(OSError):
            click.echo("The host has stopped reading.", err=True)
    await runtime.supervisor.drain()
