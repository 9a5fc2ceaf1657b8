"""What a claimed run needs before its CLI starts, checked against this machine's own settings. It all blocks."""

from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER, Access
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.machines import without_machine
from turnlog.model.records import Context, Native, Part, Run, Session
from turnlog.model.turns import Turn
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder, private_folder
from turnlog.storage.leases import Role

from ..admission.attachments import lay_out
from ..admission.lookups import find_session
from ..admission.permissions import above_max_access
from ..catalog.config import ProviderSetup, Workspace
from ..catalog.profiles import load_profiles
from ..catalog.targets import Catalog
from ..files import Files
from ..files.git.repository import find_repository
from ..processes.environment import child_environment
from ..providers.base import TurnSpec
from ..providers.terminals import named_by_a_process
from .context import brief


@dataclass(frozen=True, slots=True, kw_only=True)
class Prepared:
    run: Run
    turn: Turn
    session: Session
    workspace: Workspace
    setup: ProviderSetup
    spec: TurnSpec
    """The turn with its bare prompt, in the session's folder. `briefed` completes it."""
    granted: frozenset[str]
    continuing: str | None = None
    """A continuation's own words. Its spec has the task that it continues, if that was kept."""


def prepare(store: Store, catalog: Catalog, files: Files, state: StateFolder, run: Run) -> Prepared:
    owner = LOCAL_OWNER
    turn, dispatch = store.get_turn(owner, run.id), store.get_dispatch(owner, run.id)
    if turn is None or dispatch is None:
        raise TurnlogError(
            Code.STORAGE_UNAVAILABLE, "The prompt was lost before it was sent. Send it again.", retryable=False
        )
    session = files.follow(owner, find_session(store, owner, run.session_id or ""))
    workspace = _workspace(catalog, state, run, turn, session)
    setup, command = _provider(catalog, run.provider or "")
    attachments = state.attachments(session.id)
    spec = TurnSpec(
        run_id=run.id,
        command=command,
        environment=child_environment(catalog.config, setup),
        folder=Path(session.folder or ""),
        scratch=state.scratch / run.id,
        prompt=dispatch.decode(),
        access=run.access or Access.READ,
        model=turn.model,
        thinking=turn.thinking,
        instructions=_instructions(catalog, turn, workspace),
        attachments=lay_out(store, owner, turn.attachments, attachments),
        attachments_folder=attachments if attachments.exists() else None,
        caps=turn.caps,
        result_schema=turn.result_schema,
    )
    granted = store.session_grants(owner, session.id) if session.revision else frozenset[str]()
    words = store.read_part(owner, run.id, Part.PROMPT, 0, limits.PROMPT_CHARS) if run.continues_run_id else None
    return Prepared(
        run=run,
        turn=turn,
        session=session,
        workspace=workspace,
        setup=setup,
        spec=spec,
        granted=granted,
        continuing=words.data.decode(errors="ignore") if words else None,
    )


def briefed(store: Store, prepared: Prepared, folder: Path, native: bool) -> tuple[TurnSpec, Context]:
    """The turn as its CLI gets it. Without `native`, the CLI's own memory is not used."""
    spec, provider = prepared.spec, prepared.setup.provider

    def is_open(conversation: Native) -> bool:
        by_its_files = provider.is_open is not None and provider.is_open(conversation, spec.environment)
        return by_its_files or named_by_a_process(conversation, provider)

    supports = provider.supports if native else replace(provider.supports, resume=False)
    briefing = brief(
        store, LOCAL_OWNER, prepared.run, prepared.turn, spec.prompt, prepared.continuing, supports, is_open
    )
    spec = replace(spec, attachments=()) if briefing.has_task else spec
    if prepared.session.worktree_of and spec.access is Access.EDIT and (repository := find_repository(folder)):
        linked = Path(repository.directory).parent == Path(repository.common, "worktrees")
        spec = replace(spec, worktree_git=Path(repository.directory) if linked else None)
    scratch = private_folder(spec.scratch / ("native" if native else "digest"))
    return replace(
        spec, folder=folder, scratch=scratch, prompt=briefing.prompt, resume=briefing.resume
    ), briefing.context


def _workspace(catalog: Catalog, state: StateFolder, run: Run, turn: Turn, session: Session) -> Workspace:
    name = without_machine(run.workspace)
    access = run.access or Access.READ
    folder = Path(session.folder or "")
    workspace = catalog.config.workspaces.get(name)
    if workspace and (folder.is_relative_to(workspace.path) or folder.is_relative_to(state.worktrees)):
        if access.rank > workspace.max_access.rank:
            raise TurnlogError(Code.FORBIDDEN, above_max_access(name, workspace.max_access, access))
        return workspace
    reloaded = turn.origin_lease_id == run.lease_id and (run.lease_id or "").endswith(f".{Role.SERVE}")
    if turn.origin_machine_id == catalog.machine_id and not reloaded:
        return Workspace(name=name, path=folder)  # another process here has it as a flag, and checked it
    raise TurnlogError(
        Code.FORBIDDEN, f"{catalog.config.machine_name} no longer has {folder} as the workspace {quoted(name)}."
    )


def _provider(catalog: Catalog, name: str) -> tuple[ProviderSetup, tuple[str, ...]]:
    setup = catalog.config.providers.get(name)
    if setup is None:
        raise TurnlogError(
            Code.PROVIDER_UNAVAILABLE,
            f"The process that runs this turn has no provider {quoted(name)}. Run `turnlog reload` to read its "
            "settings again.",
        )
    problem, command = catalog.installed.info(name).problem, catalog.installed.command(name)
    if problem or not command:
        raise TurnlogError(
            Code.PROVIDER_UNAVAILABLE,
            problem or f"{setup.provider.label} is no longer installed. Install it, and resume.",
        )
    return setup, command


def _instructions(catalog: Catalog, turn: Turn, workspace: Workspace) -> str | None:
    if turn.profile is None:
        return None
    for profile in load_profiles(replace(catalog.config, workspaces={workspace.name: workspace})).profiles:
        if profile.info.name == turn.profile:
            return profile.instructions or None
    raise TurnlogError(
        Code.NOT_FOUND,
        f"The profile {quoted(turn.profile)} can no longer be loaded. `describe` or the Status page says why.",
    )
