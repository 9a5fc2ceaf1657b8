"""Where work can be sent and to whom: this machine as it is now, and the others as they announced themselves."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import LOCAL_OWNER, Access
from turnlog.model.advice import Advice, Argument
from turnlog.model.errors import Code, TurnlogError, quoted, unknown
from turnlog.model.machines import Machine, ProfileInfo, ProviderInfo, WorkspaceInfo, without_machine
from turnlog.model.records import Session
from turnlog.storage.contract import Store
from turnlog.storage.leases import Lease, Role

from .config import AgentsConfig, Workspace
from .installed import Installed
from .profiles import load_profiles
from .usage_limits import UsageLimits


@dataclass(frozen=True, slots=True)
class Place:
    """A workspace on its machine."""

    name: str
    """As callers spell it: `shop@desk` where two machines have a `shop`."""
    machine: Machine
    workspace: WorkspaceInfo

    def answers_to(self, name: str | None) -> bool:
        """Whether `name` means this workspace. `None` matches any."""
        own = self.workspace.name
        return name in (None, own, f"{own}@{self.machine.name}", f"{own}@{self.machine.id}")

    def holds(self, folder: str) -> bool:
        return PurePosixPath(folder).is_relative_to(self.workspace.path)


@dataclass(frozen=True, slots=True)
class Target:
    provider: ProviderInfo
    profile: ProfileInfo | None = None


def places_on(machines: list[Machine]) -> list[Place]:
    pairs = [(machine, workspace) for machine in machines for workspace in machine.workspaces]
    uses = Counter(workspace.name for _, workspace in pairs)
    namesakes = Counter((machine.name, workspace.name) for machine, workspace in pairs)

    def spelled(machine: Machine, name: str) -> str:
        if uses[name] == 1:
            return name
        return f"{name}@{machine.name if namesakes[machine.name, name] == 1 else machine.id}"

    return [Place(spelled(machine, workspace.name), machine, workspace) for machine, workspace in pairs]


def may_be_in_git(folder: Path) -> bool:
    """A guess that runs no git. It is also true of a folder that its repository ignores, or that is missing."""
    return not os.path.lexists(folder) or any(os.path.lexists(each / ".git") for each in (folder, *folder.parents))


def _info(workspace: Workspace, redactor: Redactor) -> WorkspaceInfo:
    return WorkspaceInfo(
        name=workspace.name,
        path=str(workspace.path),
        max_access=workspace.max_access,
        on_limit=workspace.on_limit,
        checks=tuple(workspace.checks),
        allow=tuple(map(redactor.text, workspace.allow)),
        publishes=bool(workspace.remote),
        fix_rounds=workspace.fix_rounds,
    )


class Catalog:
    """Resolves the names in a request. Its methods read files and the store, so call them on a worker thread."""

    def __init__(
        self,
        installed: Installed,
        limits: UsageLimits,
        store: Store,
        lease: Lease,
        machine_id: str,
        redactor: Redactor,
    ) -> None:
        self._redactor = redactor
        self.installed = installed
        self.limits = limits
        self._store = store
        self._lease = lease
        self.machine_id = machine_id
        self.draining = False
        """Whether this process has been asked to start no more turns."""

    @property
    def config(self) -> AgentsConfig:
        """Delegation reads its settings here at each use, since `configure` may replace them."""
        return self.installed.config

    def configure(self, config: AgentsConfig) -> None:
        self.installed = self.installed.with_config(config)

    def workspace_folders(self) -> dict[str, Path]:
        return {name: workspace.path for name, workspace in self.config.workspaces.items()}

    def _bare(self) -> Machine:
        return Machine(
            id=self.machine_id,
            name=self.config.machine_name,
            last_seen_at=self._store.now(),
            draining=self.draining,
            console_url=self.config.console_url,
            workspaces=tuple(_info(each, self._redactor) for each in self.config.workspaces.values()),
        )

    def this_machine(self) -> Machine:
        profiles = tuple(profile.info for profile in load_profiles(self.config).profiles)
        bare = self._bare()
        workspaces = tuple(replace(each, may_be_in_git=may_be_in_git(Path(each.path))) for each in bare.workspaces)
        return replace(bare, workspaces=workspaces, providers=self.providers(ask=False), profiles=profiles)

    def providers(self, *, ask: bool) -> tuple[ProviderInfo, ...]:
        """This machine's, with their limits. Without `ask`, no CLI is run for its version."""
        return tuple(replace(each, limit=self.limits.of(each.name)) for each in self.installed.all(ask=ask))

    def is_served(self, machine_id: str | None) -> bool:
        """Whether that machine's work is taken by a process that outlives whoever asks."""
        return machine_id != self.machine_id or self._lease.role is Role.SERVE or self._lease.another_serves()

    def machines(self) -> list[Machine]:
        """This machine comes first, without providers and profiles, but with the workspaces of a local `serve`."""
        here = self._bare()
        if self._lease.role is Role.SERVE and not self._store.shared:
            return [here]
        announced = self._store.list_machines(LOCAL_OWNER)
        served = next((machine for machine in announced if machine.id == here.id), None)
        if served and self._lease.role is not Role.SERVE and self._lease.another_serves():
            more = tuple(each for each in served.workspaces if each.name not in self.config.workspaces)
            here = replace(here, workspaces=here.workspaces + more)
        return [here, *(machine for machine in announced if machine.id != here.id and self._store.shared)]

    def places_here(self) -> list[Place]:
        """This machine's workspaces, with those of a `serve` that runs here."""
        return [place for place in places_on(self.machines()) if place.machine.id == self.machine_id]

    def place_here(self, workspace: Workspace) -> Place:
        """It does not read the store."""
        return Place(workspace.name, self._bare(), _info(workspace, self._redactor))

    def place(self, name: str | None) -> Place:
        places = places_on(self.machines())
        if not places:
            raise TurnlogError(
                Code.NOT_FOUND if name else Code.INVALID_REQUEST,
                "No workspace is set up. ",
                Advice.ADD_WORKSPACE,
                ", or add a [workspaces.NAME] table with a `path` to config.toml.",
            )
        matches = [place for place in places if place.answers_to(name)]
        if not matches:
            message = unknown("workspace", name or "", (place.name for place in places))
            raise TurnlogError(
                Code.NOT_FOUND, f"{message} Give a workspace's name, not a path; ", Advice.DESCRIBE, " lists them."
            )
        if len(matches) > 1:
            names = ", ".join(sorted(place.name for place in matches)[:30])
            message = f" to use. Choose from: {names}."
            if twin := next((place.machine.name for place in matches if place.name.endswith(place.machine.id)), None):
                message += f" Several machines are called {twin}. If one is gone: `turnlog machines forget {twin}`."
            raise TurnlogError(Code.INVALID_REQUEST, "Say which ", Argument("workspace"), message)
        return matches[0]

    def place_of(self, session: Session) -> Place:
        """A session stays on its machine, in the workspace that holds its folder."""
        machines = self.machines()
        if session.machine_id not in {machine.id for machine in machines}:
            raise TurnlogError(
                Code.NOT_FOUND,
                f"The machine of session {session.id} is not known here. "
                "Run `turnlog serve` on it, or start a new session.",
            )
        places = [place for place in places_on(machines) if place.machine.id == session.machine_id]
        name = without_machine(session.workspace)
        holding = [place for place in places if session.folder and place.holds(session.folder)]
        # A second opinion works in another session's worktree, outside its workspace. An imported session may not.
        named = [place for place in (places if session.client_id else holding) if place.workspace.name == name]
        if named or holding:
            return max(named or holding, key=lambda place: len(place.workspace.path))
        raise TurnlogError(
            Code.FORBIDDEN,
            f"The folder of this session, {session.folder or 'which its log does not name'}, lies in no workspace. "
            "Add a [workspaces.NAME] table with that `path` to config.toml, or pass it as `--workspace`.",
        )

    def target(self, name: str, place: Place) -> Target:
        """A provider that is available there, or a profile of one."""
        here = place.machine.id == self.machine_id
        announced = {provider.name: provider for provider in place.machine.providers}
        names = {each.casefold(): each for each in (self.config.providers if here else announced)}
        profile = None if name.casefold() in names else self._profile(name, place, list(names.values()))
        chosen = names[(profile.provider if profile else name).casefold()]
        provider = self.installed.info(chosen) if here else announced[chosen]
        if provider.problem:
            others = self.available(place.machine)
            also = f" Available now: {', '.join(others)}." if others else ""
            there = "" if here else f"On the machine {place.machine.name}: "
            raise TurnlogError(Code.PROVIDER_UNAVAILABLE, there + provider.problem + also)
        return Target(provider, profile)

    def available(self, machine: Machine, access: Access | None = None) -> list[str]:
        """The providers that could take a turn there now."""
        providers = self.providers(ask=False) if machine.id == self.machine_id else machine.providers
        able = (provider for provider in providers if access is None or access in provider.supports.access)
        return [
            provider.name for provider in able if not (provider.problem or provider.limit.at(self._store.now()).until)
        ]

    def _profile(self, name: str, place: Place, providers: list[str]) -> ProfileInfo:
        profiles, errors = list(place.machine.profiles), []
        if place.machine.id == self.machine_id:
            loaded = load_profiles(self.config)
            profiles, errors = [profile.info for profile in loaded.profiles], loaded.errors
            if place.workspace.name not in self.config.workspaces:  # it is a `serve`'s, and so are its profiles
                announced = self._store.list_machines(LOCAL_OWNER)
                profiles += [p for machine in announced if machine.id == self.machine_id for p in machine.profiles]
        usable = [p for p in profiles if p.workspace in (None, place.workspace.name) and p.provider in providers]
        for profile in usable:
            if profile.name.casefold() == name.casefold():
                return profile
        message = unknown("target", name, {*providers, *(profile.name for profile in usable)})
        if elsewhere := [p.workspace for p in profiles if p.name.casefold() == name.casefold() and p.workspace]:
            message += f" The profile {quoted(name)} belongs to the workspace {elsewhere[0]}."
        if errors:
            message += f" {len(errors)} profile file(s) could not be loaded, first: {errors[0]}"
        raise TurnlogError(Code.NOT_FOUND, message)
