"""`turnlog token`, `turnlog clients` and `turnlog password`: giving access, and taking it away."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from turnlog.model.access import ALL_SCOPES, Scope
from turnlog.model.errors import Code, TurnlogError, quoted, unknown

from ..common import harmless, json_option, print_json
from ..output.terminal import Column, print_table

if TYPE_CHECKING:
    from turnlog.server.settings import Settings
    from turnlog.storage.auth import Connection
    from turnlog.storage.contract import Store


@contextmanager
def _opened() -> Iterator[tuple["Settings", "Store"]]:
    from turnlog.server.settings import load_settings
    from turnlog.server.wiring.stores import opened_store
    from turnlog.storage.open import MEMORY

    settings = load_settings()
    if settings.store_url == MEMORY:
        raise settings.problem(
            "database_url", "a memory:// store lives inside its server, out of this command's reach."
        )
    with opened_store(settings) as store:
        yield settings, store


@click.group()
def token() -> None:
    """Make bearer tokens for scripts.

    \b
    Example:
      turnlog token create nightly
    """


@token.command()
@click.argument("name")
@click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help=f"{', '.join(Scope)}.  [default: all]")
def create(name: str, scopes: tuple[str, ...]) -> None:
    """Print a new token, once. It lasts until `turnlog clients revoke`.

    \b
    Example:
      turnlog token create nightly --scope history:read
    """
    from turnlog.auth.tokens import create_token

    words = [word for each in scopes for word in each.replace(",", " ").split() or [each]]
    for word in words:
        if word not in ALL_SCOPES:
            raise TurnlogError(Code.INVALID_REQUEST, unknown("scope", word, [scope.value for scope in Scope]))
    with _opened() as (_, store):
        click.echo(create_token(store, name, frozenset(map(Scope, words)) or ALL_SCOPES))


@click.group()
def clients() -> None:
    """See and revoke the hosts and tokens that have access.

    \b
    Example:
      turnlog clients list
    """


@clients.command("list")
@json_option
def list_clients(as_json: bool) -> None:
    """List the hosts and tokens that have access.

    \b
    Example:
      turnlog clients list --json
    """
    from turnlog.auth.tokens import connection_view

    with _opened() as (_, store):
        views = [connection_view(each) for each in store.auth.connections()]
    if as_json:
        print_json({"clients": views})
        return
    if not views:
        click.echo("No host or token has access. `turnlog connect HOST` shows how to add one.")
        return
    rows = []
    for view in views:
        scopes = "all" if len(view["scopes"]) == len(Scope) else ",".join(view["scopes"])
        rows.append((view["name"], view["kind"], view["approvedAt"][:10], scopes, view["id"]))
    about = Column("KIND", drop_order=3), Column("APPROVED", drop_order=2), Column("SCOPES", "prose", drop_order=1)
    print_table((Column("NAME"), *about, Column("ID", "id")), rows)


@clients.command()
@click.argument("client_id", metavar="ID")
def revoke(client_id: str) -> None:
    """End a client's access, within a second, and cancel its queued turns.

    A name or a part of the id will do, if only one client has it.

    \b
    Example:
      turnlog clients revoke nightly
    """
    from turnlog.auth.tokens import revoke_client

    with _opened() as (_, store):
        client = _chosen(store.auth.connections(), client_id).client
        revoke_client(store, client.id)
    click.echo(harmless(f"Revoked {client.name} ({client.id})."))


def _chosen(connections: list["Connection"], wanted: str) -> "Connection":
    found = [each for each in connections if each.client.id == wanted]
    found = found or [each for each in connections if each.client.name == wanted]
    found = found or [each for each in connections if wanted and wanted in each.client.id]
    if not found:
        raise TurnlogError(Code.NOT_FOUND, f"No client {quoted(wanted)} has access. See `turnlog clients list`.")
    if len(found) > 1:
        ids = ", ".join(each.client.id for each in found)
        raise TurnlogError(Code.INVALID_REQUEST, f"{quoted(wanted)} fits several clients. Give one id: {ids}.")
    return found[0]


@click.command()
@click.option("--generate", is_flag=True, help="Make one up and print it, without asking.")
def password(generate: bool) -> None:
    """Set a new owner password, and log out every browser.

    It is asked for, or read from standard input. With none given it is TURNLOG_OWNER_PASSWORD, or else made up.

    \b
    Example:
      turnlog password --generate
    """
    from turnlog.auth.keys import new_password
    from turnlog.auth.passwords import MIN_PASSWORD_CHARS, set_password

    with _opened() as (settings, store):
        fixed = (settings.owner_password or "").strip()
        chosen = "" if generate else _ask().strip() or fixed
        if 0 < len(chosen) < MIN_PASSWORD_CHARS:
            message = f"The password needs at least {MIN_PASSWORD_CHARS} characters. Nothing was changed."
            raise TurnlogError(Code.INVALID_REQUEST, message)
        new = chosen or new_password()
        set_password(store.auth, new)
        if not chosen:
            click.echo(f"Owner password: {new}")
    click.echo(
        "The password is changed and every browser logged out. Hosts stay: see `turnlog clients list`.", err=True
    )
    if fixed and fixed != new:
        click.echo("Unset TURNLOG_OWNER_PASSWORD, or the next `turnlog serve` will put it back.", err=True)


def _ask() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline()
    question = "New owner password (empty to make one up)"
    typed: str = click.prompt(question, "", hide_input=True, show_default=False, err=True)
    if typed and click.prompt("Again", hide_input=True, err=True) != typed:
        raise TurnlogError(Code.INVALID_REQUEST, "The two passwords differ. Nothing was changed.")
    return typed
