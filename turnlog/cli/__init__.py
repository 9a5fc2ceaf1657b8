"""The `turnlog` command. A command's module is imported only when it runs, which keeps `--help` quick.

`COMMANDS` below leads to each command's module: `serve`, `stdio`, `record`, or one in `setup`, `agents` or `history`.
`output` prints for people, `ids` shortens and resolves ids, and `common` has the shared options and reports errors.
"""

import atexit
import gc
import io
import sys
from importlib import import_module

import click

from turnlog import __version__

# Each section of the help, with each command's module and summary. Its function has the command's name.
COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "Set up": {
        "init": ("setup.first_steps", "Write a commented config.toml."),
        "doctor": ("setup.first_steps", "Check the settings, the coding CLIs and the public URL."),
        "connect": ("setup.first_steps", "Print the steps that connect a host."),
        "service": ("setup.service", "Install, restart or remove a service that serves at login."),
    },
    "Serve": {
        "serve": ("serve", "Serve MCP and the console over HTTP."),
        "stdio": ("stdio", "Serve the same tools to a host that starts turnlog itself."),
        "reload": ("serve", "Apply a changed config.toml to the running server."),
        "drain": ("serve", "Let the running server finish its live turns, and exit."),
        "record": ("record", "Record the tool calls of any other MCP server."),
    },
    "Clients": {
        "token": ("setup.access", "Make an access token for a script."),
        "clients": ("setup.access", "List or revoke the clients that can connect."),
        "password": ("setup.access", "Change the owner password."),
    },
    "Work and history": {
        "agents": ("agents.group", "Hand a task to a coding CLI, and steer it."),
        "runs": ("history.queries", "List and search runs."),
        "show": ("history.show", "Show one run, session, tool call or request."),
        "calls": ("history.queries", "List and search tool calls."),
        "blame": ("history.blame", "Show which run wrote each line of a file."),
        "usage": ("history.queries", "Sum up tokens, cost and time."),
    },
    "Upkeep": {
        "import": ("history.imports", "Import terminal sessions from the coding CLIs' own logs."),
        "export": ("history.upkeep", "Print history as JSON Lines, or a session as Markdown."),
        "prune": ("history.upkeep", "Delete old history and free its disk space."),
        "backup": ("history.storage", "Copy the history to a folder, also while serving."),
        "storage": ("history.storage", "Copy a SQLite history into PostgreSQL."),
        "machines": ("setup.machines", "List the machines that share this history, or forget one."),
        "redact": ("history.upkeep", "Take a secret out of stored history."),
        "completion": ("setup.completion", "Print the completion script for bash, zsh or fish."),
    },
}
_BY_NAME = {name: entry for section in COMMANDS.values() for name, entry in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_BY_NAME)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BY_NAME:
            return None
        module = import_module(f"{__name__}.{_BY_NAME[cmd_name][0]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:
            raise click.NoSuchCommand(args[0], possibilities=list(_BY_NAME), ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> object:
        from .common import reporting_errors

        if isinstance(sys.stdout, io.TextIOWrapper):  # an agent's text may hold what this locale cannot
            sys.stdout.reconfigure(errors="backslashreplace")
        with reporting_errors(ctx.args):
            return super().invoke(ctx)


@click.group(
    "turnlog", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def main() -> None:
    """Hand work to the coding CLIs on this machine, and keep a history of every run.

    \b
    Example:
      turnlog serve --workspace ~/src/shop
    """
    atexit.register(gc.freeze)  # else freeing the loaded modules takes a fifth of a short command's time
