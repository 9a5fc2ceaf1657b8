"""What turnlog's own server adds to history's replies: `describe`, addresses, machines and hints."""

from dataclasses import asdict, replace

from turnlog.capabilities.history.query.replies.views import present
from turnlog.model.clock import DAY
from turnlog.model.errors import Code
from turnlog.model.machines import Machine, ProfileInfo, ProviderInfo
from turnlog.model.records import Json, Run
from turnlog.storage import haste

from ..machinery import Machinery
from ..machines.forget import machine_view
from ..machines.location import Locator
from .profiles import load_profiles
from .targets import places_on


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

    def __init__(self, parts: Machinery) -> None:
        super().__init__(parts.store, parts.owner, parts.machine_id, parts.config.console_url)
        self._parts = parts

    def overview(self) -> Json:
        haste.refuse()  # it may ask each CLI for its version
        parts = self._parts
        loaded, now = load_profiles(parts.config), parts.store.now()
        bare, *others = parts.catalog.machines()
        here = replace(bare, providers=parts.installed.all(), profiles=tuple(each.info for each in loaded.profiles))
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
            "machines": [machine_view(machine, now) for machine in machines if parts.store.shared],
            "profileErrors": loaded.errors,
            "profileWarnings": loaded.warnings,
        }
        return {
            "providers": providers,
            "profiles": profiles,
            "workspaces": workspaces,
            **{name: value for name, value in extras.items() if value},
            "guide": parts.config.guide,
        }

    def hint(self, run: Run) -> str | None:
        if run.error and run.error.code is Code.PROVIDER_RATE_LIMITED and run.session_id:
            haste.refuse()  # it looks through PATH
            machine = next((each for each in self._parts.catalog.machines() if each.id == run.machine_id), None)
            able = self._parts.catalog.available(machine, run.access) if machine else []
            if other := next((name for name in able if name != run.provider), None):
                return f"To hand the session over now, resume it with target {other}."
        return super().hint(run)
