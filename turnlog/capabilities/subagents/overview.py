"""What turnlog's own server adds to history's replies: `describe`, addresses, machines and hints."""

from dataclasses import asdict, replace

from turnlog.model.access import Caller
from turnlog.model.clock import SECOND, rfc3339
from turnlog.model.errors import Code
from turnlog.model.machines import Machine, ProfileInfo, ProviderInfo
from turnlog.model.records import Json, Run
from turnlog.model.states import RunStatus

from ..history.views import present
from .catalog import places_on
from .machinery import Machinery
from .machines import machine_view
from .profiles import load_profiles

_FRESH = SECOND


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


class Overview:
    """The reader's `Surroundings`. All methods block."""

    def __init__(self, parts: Machinery) -> None:
        self._parts = parts
        self._known: tuple[int, dict[str, Machine]] = (0, {})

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

    def run_url(self, run_id: str) -> str | None:
        """A process that serves no console points to this machine's, where it has had one."""
        base = self._parts.config.console_url
        if base is None and (machine := self._machine(self._parts.machine_id)):
            base = machine.console_url
        return base and f"{base}/runs/{run_id}"

    def machine_fields(self, run: Run) -> Json:
        if not (self._parts.store.shared and (machine := self._machine(run.machine_id))):
            return {}
        silent = {"machineLastHeardAt": rfc3339(machine.last_seen_at)} if run.live and self._offline(machine) else {}
        return {"machine": machine.name, **silent}

    def hint(self, run: Run) -> str | None:
        if run.live and (away := self.offline_note(run.machine_id)):
            fate = "stays queued for up to an hour" if run.status is RunStatus.QUEUED else "may or may not be going on"
            return f"{away} This run {fate}."
        if run.error and run.error.code is Code.PROVIDER_RATE_LIMITED and run.session_id:
            machine = next((each for each in self._parts.catalog.machines() if each.id == run.machine_id), None)
            able = self._parts.catalog.available(machine, run.access) if machine else []
            if other := next((name for name in able if name != run.provider), None):
                return f"To hand the session over now, resume it with target {other}."
        return None

    def offline_note(self, machine_id: str | None) -> str | None:
        machine = self._machine(machine_id) if self._parts.store.shared else None
        if machine and self._offline(machine):
            return f"The machine {machine.name} is offline, last heard from at {rfc3339(machine.last_seen_at)}."
        return None

    def _offline(self, machine: Machine) -> bool:
        return machine.id != self._parts.machine_id and not machine.online(self._parts.store.now())

    def _machine(self, machine_id: str | None) -> Machine | None:
        """From a list that is at most a second old, since each row of a page asks."""
        store = self._parts.store
        if not 0 <= store.now() - self._known[0] < _FRESH:
            self._known = (store.now(), {machine.id: machine for machine in store.list_machines(self._parts.owner)})
        return self._known[1].get(machine_id or "")
