"""What turnlog's own server adds to history's replies: `describe`, addresses, machines and hints."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

from pydantic.alias_generators import to_camel

from turnlog.capabilities.history.query.replies.shapes import (
    Description,
    ProfileView,
    ProviderView,
    QuotaView,
    WorkspaceView,
)
from turnlog.capabilities.history.query.replies.views import present
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import DAY, rfc3339
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.folders import GitStatus
from turnlog.model.machines import Machine, ProfileInfo, ProviderInfo, Quota
from turnlog.model.records import Run
from turnlog.model.turns import JobKind
from turnlog.storage.contract import Store

from ..machines.forget import machine_view
from ..machines.inspection import Inspector
from ..machines.location import Locator
from .profiles import load_profiles
from .targets import Catalog, Place, places_on

_STATUS_SECONDS = 3


def _quota_view(quota: Quota) -> QuotaView:
    resets_at = rfc3339(quota.resets_at) if quota.resets_at else None
    return present(QuotaView(window=quota.window, usedPercent=quota.used_percent, resetsAt=resets_at))


def _provider_view(provider: ProviderInfo, machine: str | None, now: int) -> ProviderView:
    supports, limit = asdict(provider.supports), provider.limit.at(now)
    return present(
        ProviderView(
            name=provider.name,
            available=provider.problem is None,
            version=provider.version,
            untested=None if provider.tested else True,
            problem=provider.problem,
            access=list(supports.pop("access")),
            supports=[to_camel(feature) for feature, has in supports.items() if has],
            limitedUntil=rfc3339(limit.until) if limit.until else None,
            quotas=[_quota_view(quota) for quota in limit.quotas] or None,
            machine=machine,
        )
    )


def _profile_view(profile: ProfileInfo, machine: str | None) -> ProfileView:
    return present(
        ProfileView(
            name=profile.name,
            provider=profile.provider,
            description=profile.description,
            model=profile.model,
            thinking=profile.thinking,
            access=profile.access,
            workspace=profile.workspace,
            machine=machine,
        )
    )


def _workspace_view(place: Place, machine: str | None, git: GitStatus | None, now: int) -> WorkspaceView:
    view = WorkspaceView(name=place.name, path=place.workspace.path, maxAccess=place.workspace.max_access)
    if git:
        view |= {"branch": git.branch, "dirty": git.dirty}
    view["checks"] = list(place.workspace.checks) or None
    view["allow"] = list(place.workspace.allow) or None
    view["publishes"] = place.workspace.publishes or None
    return present(view | {"machine": machine, "offline": not place.machine.online(now) or None})


class Overview(Locator):
    """The reader's `ServerInfo`. All methods block."""

    def __init__(self, store: Store, catalog: Catalog, inspector: Inspector) -> None:
        super().__init__(store, LOCAL_OWNER, catalog.machine_id, catalog.config.console_url)
        self._catalog = catalog
        self._inspector = inspector

    def _git_statuses(self, machine: Machine) -> dict[str, GitStatus]:
        """The present git status of each of its workspaces. A machine that does not answer soon gives none."""
        if not (paths := tuple(each.path for each in machine.workspaces)):
            return {}
        job = replace(self._inspector.job(JobKind.GIT_STATUS, machine.id), workspaces=paths)
        try:
            return self._inspector.ask(job, _STATUS_SECONDS).statuses
        except TurnlogError:
            return {}

    def overview(self, *, with_git: bool = True) -> Description:
        catalog = self._catalog
        loaded, now = load_profiles(catalog.config), self._store.now()
        bare, *others = catalog.machines()
        here = replace(
            bare, providers=catalog.providers(ask=True), profiles=tuple(each.info for each in loaded.profiles)
        )
        # An endpoint that is replaced at each start, as a container is, would fill the reply with its old selves.
        machines = [here, *(each for each in others if each.workspaces or now - each.last_seen_at < DAY)]

        def on(machine: Machine) -> str | None:
            return machine.name if len(machines) > 1 else None

        # Nothing can be started on a machine that has no workspace, so its CLIs are not offered.
        working = [machine for machine in machines if machine.workspaces] or [here]
        providers = [
            _provider_view(each, on(machine), now)
            for machine in working
            for each in machine.providers
            if machine is here or not each.problem or all(other.problem for other in machine.providers)
        ]
        asked = working if with_git else []
        with ThreadPoolExecutor(len(working)) as threads:
            git = dict(zip((each.id for each in asked), threads.map(self._git_statuses, asked), strict=True))
        workspaces = [
            _workspace_view(place, on(place.machine), git.get(place.machine.id, {}).get(place.workspace.path), now)
            for place in places_on(machines)
        ]
        return present(
            Description(
                providers=providers,
                profiles=[_profile_view(each, on(machine)) for machine in working for each in machine.profiles],
                workspaces=workspaces,
                machines=[machine_view(machine, now) for machine in machines] if self._store.shared else None,
                profileErrors=loaded.errors or None,
                profileWarnings=loaded.warnings or None,
                guide=catalog.config.guide,
            )
        )

    def hint(self, run: Run) -> str | None:
        if run.error and run.error.code is Code.PROVIDER_RATE_LIMITED and run.session_id and not run.next_run_id:
            machine = next((each for each in self._catalog.machines() if each.id == run.machine_id), None)
            able = self._catalog.available(machine, run.access) if machine else []
            if other := next((name for name in able if name != run.provider), None):
                return f"To hand the session over now, resume it with target {other}."
        return super().hint(run)
