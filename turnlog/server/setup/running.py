"""What a live `turnlog serve` on this machine has announced. Its flags may differ from the settings."""

from turnlog.model.access import LOCAL_OWNER
from turnlog.model.machines import Machine
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import is_served

from ..settings import Settings
from ..wiring.stores import opened_store


def serving_machine(settings: Settings, store: Store) -> Machine | None:
    state = StateFolder(settings.homes.state)
    if not is_served(state.leases):
        return None
    return next((each for each in store.list_machines(LOCAL_OWNER) if each.id == state.machine_id()), None)


def served(settings: Settings) -> Machine | None:
    """Like `serving_machine`, but it opens the store itself, and only if a `serve` is running."""
    if not is_served(StateFolder(settings.homes.state).leases):
        return None
    with opened_store(settings) as store:
        return serving_machine(settings, store)
