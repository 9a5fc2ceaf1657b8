"""What turnlog's own server adds to history's replies: `describe`, addresses, machines and hints."""

from dataclasses import asdict, replace

from turnlog.capabilities.history.query.replies.views import present
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import DAY
from turnlog.model.errors import Code
from turnlog.model.machines import Machine, ProfileInfo, ProviderInfo
from turnlog.model.records import Json, Run
from turnlog.storage.contract import Store

from ..machines.forget import machine_view
from ..machines.location import Locator
from .profiles import load_profiles
from .targets import Catalog, places_on


def provider_view(provider: ProviderInfo) -> Json:
    supports = asdict(provider.supports)
    return present(
        {
            "name": provider.name,
            "available": provider.problem is None,
            "version": provider.version,
            "untested": None if provider.tested else True,
            "problem": provider.problem,
            "access": list(supports.pop("access")),
            "supports": [feature for feature, has in supports.items() if has],
        }
    )


def profile_view(profile: ProfileInfo) -> Json:
    return present(asdict(profile))


class Overview(Locator):
    """The reader's `Surroundings`. All methods block."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        super().__init__(store, LOCAL_OWNER, catalog.machine_id, catalog.config.console_url)
        self._catalog = catalog

    def overview(self) -> Json:
        catalog = self._catalog
        loaded, now = load_profiles(catalog.config), self._store.now()
        bare, *others = catalog.machines()
        here = replace(bare, providers=catalog.installed.all(), profiles=tuple(each.info for each in loaded.profiles))
        # An endpoint that is replaced at each start, as a container is, would fill the reply with its old selves.
        machines = [here, *(each for each in others if each.workspaces or now - each.last_seen_at < DAY)]

        def on(machine: Machine) -> Json:
            return {"machine": machine.name} if len(machines) > 1 else {}

        # Nothing can be started on a machine that has no workspace, so its CLIs are not offered.
        working = [machine for machine in machines if machine.workspaces] or [here]
        providers = [
            provider_view(each) | on(machine)
            for machine in working
            for each in machine.providers
            if machine is here or not each.problem or all(other.problem for other in machine.providers)
        ]
        profiles = [profile_view(each) | on(machine) for machine in working for each in machine.profiles]
        workspaces = [
            {"name": place.name, "path": place.workspace.path, "maxAccess": place.workspace.max_access}
            | on(place.machine)
            | ({} if place.machine.online(now) else {"offline": True})
            for place in places_on(machines)
        ]
        extras = {
            "machines": [machine_view(machine, now) for machine in machines if self._store.shared],
            "profileErrors": loaded.errors,
            "profileWarnings": loaded.warnings,
        }
        return {
            "providers": providers,
            "profiles": profiles,
            "workspaces": workspaces,
            **{name: value for name, value in extras.items() if value},
            "guide": catalog.config.guide,
        }

    def hint(self, run: Run) -> str | None:
        if run.error and run.error.code is Code.PROVIDER_RATE_LIMITED and run.session_id:
            machine = next((each for each in self._catalog.machines() if each.id == run.machine_id), None)
            able = self._catalog.available(machine, run.access) if machine else []
            if other := next((name for name in able if name != run.provider), None):
                return f"To hand the session over now, resume it with target {other}."
        return super().hint(run)
