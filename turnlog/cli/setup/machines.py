"""`turnlog machines`: the machines that share this history."""

import click

from turnlog.model.access import LOCAL_OWNER

from ..common import harmless, json_option, print_json, settings_for
from ..output.tables import print_machines


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def machines(context: click.Context, as_json: bool) -> None:
    """List the machines that have served this history, and when each was last seen.

    \b
    Example:
      turnlog machines
    """
    if context.invoked_subcommand:
        return
    from turnlog.capabilities.subagents.machines.forget import machine_view
    from turnlog.server.wiring.stores import opened_store

    settings = settings_for()
    with opened_store(settings) as store:
        views = [machine_view(machine, store.now()) for machine in store.list_machines(LOCAL_OWNER)]
    if as_json:
        print_json({"machines": views})
    elif not views:
        click.echo("No machine has run `turnlog serve` on this history yet.")
    else:
        print_machines(views, settings.zone)


@machines.command()
@click.argument("name")
@json_option
def forget(name: str, as_json: bool) -> None:
    """End the live and queued runs of a machine that is not coming back. Its history stays.

    \b
    Example:
      turnlog machines forget old-laptop
    """
    from turnlog.capabilities.subagents.machines.forget import forget_machine
    from turnlog.server.wiring.stores import opened_store

    with opened_store(settings_for()) as store:
        machine, runs = forget_machine(store, LOCAL_OWNER, name)
    if as_json:
        print_json({"forgottenMachineId": machine.id, "endedRunIds": [run.id for run in runs]})
    else:
        click.echo(harmless(f"Forgot {machine.name}. Runs ended as interrupted: {len(runs)}."))
