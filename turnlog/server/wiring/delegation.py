"""What the capabilities need, made from the settings."""

import itertools
import logging
import os
import re
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from turnlog.capabilities.subagents.catalog.config import AgentsConfig, ProviderSetup, Workspace
from turnlog.capabilities.subagents.providers.acp import plain_provider
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.model.errors import Code, TurnlogError, unknown
from turnlog.storage.folders import real_path

from ..settings import Settings
from .stores import redactor_of

if TYPE_CHECKING:
    from turnlog.capabilities.history.upkeep.retention import Retention

logger = logging.getLogger(__name__)


def guide() -> str:
    """GUIDE.md: a built package holds it, and a checkout has it at its root."""
    packaged = files("turnlog") / "GUIDE.md"
    return (packaged if packaged.is_file() else Path(__file__).parents[3] / "GUIDE.md").read_text(encoding="utf-8")


def retention_of(settings: Settings) -> "Retention":
    from turnlog.capabilities.history.upkeep.retention import Retention

    try:
        return Retention.parse(settings.retention)
    except TurnlogError as error:
        raise settings.problem("retention", error.message) from None


def workspaces_of(settings: Settings) -> dict[str, Workspace]:
    """Named ones first, then flags, then those below the roots. A folder keeps the first name that it gets."""
    found = {
        name: Workspace(
            name=name,
            path=each.path,
            max_access=each.max_access,
            allow=each.allow,
            copy=each.copy_files,
            setup=each.setup,
            on_limit=each.on_limit,
            checks=each.checks,
            check_seconds=each.check_timeout or settings.check_timeout,
            fix_rounds=each.fix_rounds,
            remote=each.remote,
            pull_request=each.pull_request,
        )
        for name, each in settings.workspaces.items()
    }
    for folder in settings.workspace_flags:
        if not folder.is_dir():
            raise TurnlogError(Code.INVALID_REQUEST, f"--workspace: {folder} is not a folder.")
    paths = {workspace.path for workspace in found.values()}
    for folder in (
        *settings.workspace_flags,
        *(each for root in settings.workspace_roots for each in _repositories(root)),
    ):
        if folder not in paths:
            paths.add(folder)
            name = free_name(folder, found)
            found[name] = Workspace(name=name, path=folder)
    return found


def _repositories(root: Path) -> list[Path]:
    try:
        return [real_path(child) for child in sorted(root.iterdir()) if os.path.exists(child / ".git")]  # noqa: PTH110
    except OSError as error:
        logger.warning("The workspace root %s cannot be read: %s", root, error.strerror)
        return []


def free_name(folder: Path, taken: dict[str, Workspace]) -> str:
    own, above = (re.sub(r"[^\w .+-]", "-", path.name) for path in (folder, folder.parent))
    numbered = (f"{own}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([own or "root", f"{above}-{own}"], numbered) if name not in taken)


def providers_of(settings: Settings) -> dict[str, ProviderSetup]:
    found = {name: ProviderSetup(provider=provider) for name, provider in PROVIDERS.items()}
    for spelt, each in settings.providers.items():
        name = spelt.lower() if spelt.lower() in PROVIDERS else spelt
        if each.protocol and not each.command:
            raise settings.problem(f"providers.{spelt}", 'an ACP agent needs its `command`, such as ["goose", "acp"].')
        if not each.protocol and name not in PROVIDERS:
            advice = 'For another ACP agent, add `protocol = "acp"` and its `command`.'
            raise settings.problem(f"providers.{spelt}", f"{unknown('provider', spelt, PROVIDERS)} {advice}")
        provider = plain_provider(name) if each.protocol else PROVIDERS[name]
        found[name] = ProviderSetup(provider=provider, command=each.command, env=each.env, pass_env=each.pass_env)
    return found


def agents_config(settings: Settings, *, serves_console: bool = False) -> AgentsConfig:
    return AgentsConfig(
        machine_name=settings.machine_name,
        workspaces=workspaces_of(settings),
        providers=providers_of(settings),
        profiles_folder=settings.homes.profiles,
        environment=settings.environment,
        guide=guide(),
        console_url=settings.base_url if serves_console else settings.public_url,
        max_running=settings.max_running,
        notify=settings.notify,
        launch_seconds=settings.launch_timeout,
        dispatch_seconds=settings.dispatch_timeout,
    )


def checked_config(settings: Settings) -> AgentsConfig:
    """Raises whatever would keep `serve` from starting with these settings."""
    retention_of(settings)
    redactor_of(settings)
    return agents_config(settings)
