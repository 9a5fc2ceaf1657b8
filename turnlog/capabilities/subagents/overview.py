"""What turnlog's own server adds to history's replies: `describe`, addresses, machines and hints."""

from dataclasses import asdict, replace

from turnlog.model.access import Caller
from turnlog.model.errors import Code
from turnlog.model.machines import ProfileInfo, ProviderInfo
from turnlog.model.records import Json, Run

from ..history.views import present
from .catalog import places_on
from .machinery import Machinery
from .machines import machine_view
from .profiles import load_profiles
from .whereabouts import Whereabouts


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


class Overview(Whereabouts):
    """The reader's `Surroundings`. All methods block."""

    def __init__(self, parts: Machinery) -> None:
        super().__init__(parts.store, parts.owner, parts.machine_id, parts.config.console_url)
        self._parts = parts

    def overview(self, caller: Caller) -> Json:
        parts = self._parts
        machines = parts.catalog.machines()
        others = machines[1:]
        loaded = load_profiles(parts.config)
        providers = [provider_view(provider) for provider in parts.installed.all()]
        profiles = [profile_view(profile.info) for profile in loaded.profiles]
        for machine in others:
            there = {"machine": machine.name}
            providers += [provider_view(each) | there for each in machine.providers if not each.problem]
            profiles += [profile_view(each) | there for each in machine.profiles]
        workspaces = [
            {"name": place.name, "path": place.workspace.path, "maxAccess": place.workspace.max_access}
            | ({"machine": place.machine.name} if others else {})
            for place in places_on(machines)
        ]
        now = parts.store.now()
        shown = [replace(machines[0], providers=parts.installed.all(ask=False)), *others] if parts.store.shared else []
        extras = {
            "machines": [machine_view(machine, now) for machine in shown],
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
            machine = next((each for each in self._parts.catalog.machines() if each.id == run.machine_id), None)
            able = self._parts.catalog.available(machine, run.access) if machine else []
            if other := next((name for name in able if name != run.provider), None):
                return f"To hand the session over now, resume it with target {other}."
        return super().hint(run)
