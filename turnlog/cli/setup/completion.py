"""`turnlog completion`, and the values that the shell is offered."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from turnlog.model.errors import TurnlogError
from turnlog.model.ids import Prefix

from ..common import settings_for

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]

_RECENT = 30


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options, names and recent ids.

    \b
    Examples:
      eval "$(turnlog completion bash)"    # in ~/.bashrc; for zsh, in ~/.zshrc after compinit
      turnlog completion fish > ~/.config/fish/completions/turnlog.fish
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "turnlog", "_TURNLOG_COMPLETE", f"{shell}_source")


def _completer(offers: Callable[[click.Context], Iterable[tuple[str, str | None]]]) -> Completer:
    """From each value and its description. A fault offers nothing, since there is nowhere to report it."""

    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        from ..output.terminal import one_line

        try:
            found = [(value, text) for value, text in offers(context) if value.startswith(begun)]
        except TurnlogError:
            return []
        return [CompletionItem(one_line(value), help=text and one_line(text)) for value, text in found]

    return complete


def _recent(context: click.Context, kinds: Iterable[Prefix]) -> Iterable[tuple[str, str | None]]:
    from turnlog.model.access import LOCAL_OWNER
    from turnlog.model.queries import RunFilter, SessionFilter, Window
    from turnlog.server.wiring.stores import opened_store

    from ..ids import short

    owner, window = context.params.get("owner") or LOCAL_OWNER, Window(limit=_RECENT)
    with opened_store(settings_for(context.params.get("database"))) as store:
        if Prefix.RUN in kinds:
            yield from ((short(row.run.id), row.run.title) for row in store.list_runs(owner, RunFilter(), window).rows)
        if Prefix.SESSION in kinds:
            yield from ((short(each.id), each.title) for each in store.list_sessions(owner, SessionFilter(), window))
        for run in store.live_runs(owner) if Prefix.INTERACTION in kinds else ():
            detail = store.get_detail(owner, run.id, chars=0, calls=0, call_chars=0)
            pending = (each for each in (detail.interactions if detail else ()) if not each.answer)
            yield from ((short(each.id), each.ask.title) for each in pending)


def recent_ids(*kinds: Prefix) -> Completer:
    return _completer(lambda context: _recent(context, kinds))


@_completer
def workspace_names(context: click.Context) -> Iterable[tuple[str, str | None]]:
    from turnlog.server.wiring.delegation import workspaces_of

    return ((name, str(workspace.path)) for name, workspace in workspaces_of(settings_for()).items())


@_completer
def targets(context: click.Context) -> Iterable[tuple[str, str | None]]:
    from turnlog.capabilities.subagents.catalog.profiles import load_profiles
    from turnlog.server.wiring.delegation import agents_config

    config = agents_config(settings_for())
    yield from ((name, setup.provider.label) for name, setup in config.providers.items())
    yield from ((profile.info.name, profile.info.description) for profile in load_profiles(config).profiles)
    yield from _recent(context, (Prefix.SESSION,))
