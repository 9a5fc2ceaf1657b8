"""What a claimed run needs before its CLI starts, checked against this machine's own settings. It all blocks."""

from dataclasses import dataclass, replace
from pathlib import Path

from turnlog.model.access import Access
from turnlog.model.advice import Advice
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.records import Context, Native, Run, Session
from turnlog.model.turns import Turn
from turnlog.storage.folders import private_folder

from ..admission.attachments import lay_out
from ..admission.permissions import above_max_access
from ..admission.submit import find_session
from ..catalog.config import ProviderSetup, Workspace
from ..catalog.profiles import load_profiles
from ..machinery import Machinery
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
    """With the bare prompt, in the session's folder: `briefed` completes it."""
    granted: frozenset[str]


def prepare(parts: Machinery, run: Run) -> Prepared:
    store, owner = parts.store, parts.owner
    turn, dispatch = store.get_turn(owner, run.id), store.get_dispatch(owner, run.id)
    if turn is None or dispatch is None:
        raise TurnlogError(
            Code.STORAGE_UNAVAILABLE, "The prompt was lost before it was sent. Send it again.", retryable=False
        )
    session = find_session(store, owner, run.session_id or "")
    workspace = _workspace(parts, run, turn, session)
    setup, command = _provider(parts, run.provider or "")
    attachments = parts.state.attachments(session.id)
    spec = TurnSpec(
        run_id=run.id,
        command=command,
        environment=child_environment(parts.config, setup),
        folder=Path(session.folder or ""),
        scratch=parts.state.scratch / run.id,
        prompt=dispatch.decode(),
        access=run.access or Access.READ,
        model=turn.model,
        thinking=turn.thinking,
        instructions=_instructions(parts, turn, workspace),
        attachments=lay_out(store, owner, turn.attachments, attachments),
        attachments_folder=attachments if attachments.exists() else None,
    )
    granted = store.session_grants(owner, session.id) if session.revision else frozenset[str]()
    return Prepared(run=run, turn=turn, session=session, workspace=workspace, setup=setup, spec=spec, granted=granted)


def briefed(parts: Machinery, prepared: Prepared, folder: Path, native: bool) -> tuple[TurnSpec, Context]:
    """The turn as its CLI gets it. Without `native`, the CLI's own memory is not used."""
    spec, provider = prepared.spec, prepared.setup.provider

    def is_open(conversation: Native) -> bool:
        by_its_files = provider.is_open is not None and provider.is_open(conversation, spec.environment)
        return by_its_files or named_by_a_process(conversation, provider)

    supports = provider.supports if native else replace(provider.supports, resume=False)
    briefing = brief(parts.store, parts.owner, prepared.run, prepared.turn, spec.prompt, supports, is_open)
    scratch = private_folder(spec.scratch / ("native" if native else "digest"))
    return replace(
        spec, folder=folder, scratch=scratch, prompt=briefing.prompt, resume=briefing.resume
    ), briefing.context


def _workspace(parts: Machinery, run: Run, turn: Turn, session: Session) -> Workspace:
    name = (run.workspace or "").partition("@")[0]
    access = run.access or Access.READ
    folder = Path(session.folder or "")
    workspace = parts.config.workspaces.get(name)
    if workspace and (folder.is_relative_to(workspace.path) or folder.is_relative_to(parts.state.worktrees)):
        if access.rank > workspace.max_access.rank:
            raise TurnlogError(Code.FORBIDDEN, above_max_access(name, workspace.max_access, access))
        return workspace
    if turn.origin_machine_id == parts.machine_id:
        return Workspace(name=name, path=folder)  # another process here has it as a flag, and checked it
    raise TurnlogError(
        Code.FORBIDDEN, f"{parts.config.machine_name} no longer has {folder} as the workspace {quoted(name)}."
    )


def _provider(parts: Machinery, name: str) -> tuple[ProviderSetup, tuple[str, ...]]:
    setup = parts.config.providers.get(name)
    if setup is None:
        raise TurnlogError(
            Code.PROVIDER_UNAVAILABLE,
            f"The process that runs this turn has no provider {quoted(name)}. Restart `turnlog serve` to read its "
            "settings again.",
        )
    problem, command = parts.installed.info(name).problem, parts.installed.command(name)
    if problem or not command:
        raise TurnlogError(Code.PROVIDER_UNAVAILABLE, problem or f"{setup.provider.label} has just been removed.")
    return setup, command


def _instructions(parts: Machinery, turn: Turn, workspace: Workspace) -> str | None:
    if turn.profile is None:
        return None
    for profile in load_profiles(replace(parts.config, workspaces={workspace.name: workspace})).profiles:
        if profile.info.name == turn.profile:
            return profile.instructions or None
    raise TurnlogError(
        Code.NOT_FOUND, f"The profile {quoted(turn.profile)} can no longer be loaded. {Advice.DESCRIBE} says why."
    )
