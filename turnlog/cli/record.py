"""`turnlog record`: history for an MCP server in any language."""

import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="NAME", help="The server's name in history.  [default: the one that it gives itself]")
@click.option(
    "--database", metavar="URL", help="Record here, not in your own history: a database URL or a SQLite file."
)
@click.option("--tools", is_flag=True, help="Add the three history_ tools, which see only this server's runs.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def record(name: str | None, database: str | None, tools: bool, command: tuple[str, ...]) -> None:
    """Run an MCP server that speaks stdio, and record each of its tool calls as a run.

    Put it before the server's own command in a host's settings. `turnlog connect HOST --record` prints the entry.

    \b
    Example:
      turnlog record --name memory -- npx -y @modelcontextprotocol/server-memory
    """
    from turnlog.server.relay.frames import Options
    from turnlog.server.relay.relay import run

    run(Options(list(command), name, database, tools))
