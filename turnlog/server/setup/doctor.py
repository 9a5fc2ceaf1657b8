"""All that `turnlog doctor` looks at. One failure never hides the checks after it, unless they need what failed."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.catalog.config import AgentsConfig, Workspace
from turnlog.capabilities.subagents.catalog.installed import Installed
from turnlog.capabilities.subagents.catalog.profiles import load_profiles
from turnlog.capabilities.subagents.files.git.remotes import Remote, users_environment
from turnlog.capabilities.subagents.files.git.runner import Git, check_version
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import Code, TurnlogError, nearest
from turnlog.model.limits import PAGE_ROWS
from turnlog.model.machines import Machine
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Run, Trigger
from turnlog.model.states import RunStatus
from turnlog.model.text import first_few
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.open import is_postgres, sqlite_path

from ..settings import KEYS, Settings, load_settings
from ..wiring.control import RELOADED
from ..wiring.delegation import checked_config
from ..wiring.stores import opened_store, redactor_of, using_state
from .clis import check_clis
from .controlling import running_serves
from .diagnosis import Diagnosis, Status
from .first_settings import checks_advice, header
from .outside import check_server
from .running import serving_machine
from .service import service_variables

_NAMED_DAMAGE = 20


def examine(workspaces: tuple[str, ...], public_url: str | None) -> Iterator[Diagnosis]:
    try:
        settings = load_settings(workspaces=workspaces, public_url=public_url)
        config = checked_config(settings)
    except TurnlogError as error:
        yield Diagnosis(
            Status.FAIL, "settings", error.message, "Correct that, and run this again for the other checks."
        )
        return
    if settings.homes.config_file.exists():
        yield Diagnosis(Status.OK, "settings", "config.toml is valid.")
    else:
        yield Diagnosis(
            Status.NOTE, "settings", "There is no config.toml, so the defaults hold.", "`turnlog init` writes one."
        )
    yield from _variables(settings)
    yield from _outdated(settings)
    machine, last_turns = None, {}
    try:
        with opened_store(settings) as store:
            machine, last_turns = serving_machine(settings, store), _last_turns(settings, config, store)
            checks = _database(settings, store)
            checks += _damage(store)
        yield from checks
    except TurnlogError as error:
        yield Diagnosis(Status.FAIL, "database", error.message)
    yield from _privacy(settings.homes.state)
    installed = Installed(config, StateFolder(settings.homes.state).versions)
    yield from check_clis(config, installed, last_turns)
    yield from _programs(settings)
    yield from _workspaces(settings, config, machine)
    yield from _remotes(settings, config)
    yield from _profiles(config, installed)
    if url := settings.public_url or (machine and machine.console_url):
        yield from check_server(url, serving=machine is not None, port=settings.port)
    else:
        yield Diagnosis(
            Status.NOTE, "server", "It is not running, and has no public_url.", "`turnlog serve` starts it."
        )


def _variables(settings: Settings) -> Iterator[Diagnosis]:
    """Warn of misspelt variables, which, unlike misspelt keys, cause no error."""
    known = ["HOME", "RUN_ID", *map(str.upper, KEYS)]
    for name in settings.environment:
        if name.startswith("TURNLOG_") and (key := name.removeprefix("TURNLOG_")) not in known:
            meant = nearest(key, known)
            fix = f"Did you mean TURNLOG_{meant}?" if meant else "Unset it."
            yield Diagnosis(Status.WARN, "settings", f"{name} is no setting, so it is ignored.", fix)


def _outdated(settings: Settings) -> Iterator[Diagnosis]:
    for in_force in running_serves(settings).values():
        if keys := in_force and in_force.outdated(settings):
            restart = "Restart it: `turnlog service restart`, or `turnlog drain` and then `turnlog serve`."
            fix = "Run `turnlog reload`." if set(keys) <= set(RELOADED) else restart
            yield Diagnosis(Status.WARN, "server", f"It runs with older settings: {', '.join(keys)}.", fix)


def _last_turns(settings: Settings, config: AgentsConfig, store: Store) -> dict[str, Run]:
    """For each provider, this machine's latest turn that shows whether it was logged in."""
    with using_state(settings) as state:
        machine_id = state.machine_id()
    found: dict[str, Run] = {}
    for name in config.providers:
        turns = RunFilter(provider=(name,), trigger=(Trigger.SUBAGENT,))
        for run in (row.run for row in store.list_runs(LOCAL_OWNER, turns, Window(limit=PAGE_ROWS)).rows):
            telling = run.status is RunStatus.COMPLETED or (run.error and run.error.code is Code.PROVIDER_AUTH)
            if telling and run.machine_id == machine_id:
                found.setdefault(name, run)
    return found


def _database(settings: Settings, store: Store) -> list[Diagnosis]:
    url = settings.store_url
    if path := sqlite_path(url):
        checks = [Diagnosis(Status.OK, "database", f"SQLite at {path}.")]
    elif is_postgres(url):  # without what may hold a password
        parts = urlsplit(url)
        checks = [Diagnosis(Status.OK, "database", f"PostgreSQL at {parts.netloc.rpartition('@')[2]}{parts.path}.")]
    else:
        checks = [
            Diagnosis(Status.WARN, "database", "History is in memory, and lost at exit.", "Remove `database_url`.")
        ]
    if not (store.auth.password_hash() or settings.owner_password):
        checks.append(
            Diagnosis(Status.NOTE, "password", "There is no owner password yet.", "The first `serve` makes one.")
        )
    return checks


def _damage(store: Store) -> list[Diagnosis]:
    if not (found := store.find_damage()):
        return []
    fix = "Restore a backup, or delete or prune what is named. The rest of the history can be read meanwhile."
    return [Diagnosis(Status.FAIL, "history", f"Damaged: {first_few(found, _NAMED_DAMAGE, '; ')}.", fix)]


def _privacy(folder: Path) -> Iterator[Diagnosis]:
    if os.path.isdir(folder) and stat.S_IMODE(folder.stat().st_mode) & 0o077:  # noqa: PTH112 - never raises
        yield Diagnosis(
            Status.WARN, "state", f"Other users can look into {folder}.", f"Run `chmod 700 {shlex.quote(str(folder))}`."
        )


def _programs(settings: Settings) -> Iterator[Diagnosis]:
    if not shutil.which("git"):
        found = "It is not on PATH, so there are no worktrees, and receipts list no files."
        yield Diagnosis(Status.FAIL, "git", found, "Install git.")
    else:
        try:
            check_version()
        except TurnlogError as error:
            yield Diagnosis(
                Status.FAIL, "git", f"{error.message} Until then there are no worktrees, and receipts list no files."
            )
    if settings.notify and not shutil.which(settings.notify[0]):
        yield Diagnosis(
            Status.FAIL, "notify", f"{settings.notify[0]} cannot be run.", "Correct `notify` in config.toml."
        )


def _workspaces(settings: Settings, config: AgentsConfig, machine: Machine | None) -> Iterator[Diagnosis]:
    for root in settings.workspace_roots:
        if not _is_usable(root):
            yield Diagnosis(
                Status.FAIL, "workspaces", f"{root} is no folder that can be read.", "Correct `workspace_roots`."
            )
    served = {each.name: (Path(each.path), each.max_access) for each in machine.workspaces} if machine else {}
    known = served | {each.name: (each.path, each.max_access) for each in config.workspaces.values()}
    for name, (path, access) in known.items():
        if not _is_usable(path):
            fix = f"Make it, or correct `path` under [workspaces.{name}] in config.toml."
            yield Diagnosis(Status.FAIL, "workspace", f"{name}: {path} is no folder that can be read.", fix)
        elif not any((folder / ".git").exists() for folder in (path, *path.parents)):
            found = f"{name}: {path} is in no git repository, so agents there cannot have worktrees."
            yield Diagnosis(Status.WARN, "workspace", found, "Run `git init` there.")
        else:
            yield Diagnosis(Status.OK, "workspace", f"{name}: {path}, up to {access} access.")
        if name in config.workspaces and _is_usable(path):
            yield from _checks(config.workspaces[name], has_table=name in settings.workspaces)
    if not known:
        fix = "Add one to config.toml, or give `serve` a --workspace DIR."
        yield Diagnosis(Status.WARN, "workspaces", "There is none, so hosts cannot start agents.", fix)


def _checks(workspace: Workspace, *, has_table: bool) -> Iterator[Diagnosis]:
    """It runs none of them."""
    name, folder = workspace.name, workspace.path
    programs = {check: command[0] for check, command in workspace.checks.items()}
    missing = {
        check: each for check, each in programs.items() if not shutil.which(folder / each if os.sep in each else each)
    }
    for check, program in missing.items():
        found = f"{name}: the check {check} would give `error`, since {program} cannot be run."
        yield Diagnosis(Status.WARN, "checks", found, f"Install it, or correct `checks` under {header(name)}.")
    if programs and not missing:
        yield Diagnosis(Status.OK, "checks", f"{name}: {', '.join(programs)}.")
    elif advice := checks_advice(workspace):
        first = "" if has_table else f"Run `turnlog init --workspace {shlex.quote(str(folder))}`. "
        yield Diagnosis(Status.NOTE, "checks", f"{name} has none, so its runs get no verdict.", first + advice)


def _remotes(settings: Settings, config: AgentsConfig) -> Iterator[Diagnosis]:
    # A service gets its user's name and home from its manager, and none of turnlog's variables matter to git.
    shell = {name: value for name, value in settings.environment.items() if not name.startswith("TURNLOG_")}
    environment = service_variables(settings.model_copy(update={"environment": shell}))
    environment |= {name: shell[name] for name in ("HOME", "USER", "LOGNAME") if name in shell}
    for workspace in config.workspaces.values():
        if _is_usable(workspace.path) and shutil.which("git"):
            yield from check_remote(workspace, environment, redactor_of(settings))


def _is_usable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()


def _profiles(config: AgentsConfig, installed: Installed) -> Iterator[Diagnosis]:
    found = load_profiles(config)
    yield from (Diagnosis(Status.FAIL, "profile", error, "Correct that line.") for error in found.errors)
    yield from (Diagnosis(Status.WARN, "profile", warning) for warning in found.warnings)
    usable = []
    for info in (profile.info for profile in found.profiles):
        if problem := installed.info(info.provider, ask=False).problem:
            yield Diagnosis(Status.WARN, "profile", f"{info.name} needs {info.provider}.", problem)
        else:
            usable.append(info.name)
    if usable:
        yield Diagnosis(Status.OK, "profiles", f"{', '.join(usable)}.")
    elif not (found.profiles or found.errors):
        yield Diagnosis(Status.NOTE, "profiles", f"There are none in {config.profiles_folder}.")


def check_remote(workspace: Workspace, environment: Mapping[str, str], redactor: Redactor) -> Iterator[Diagnosis]:
    """Whether `publish` would work. `environment` is the service's, which lacks this shell's ssh agent and tokens."""
    name, where = workspace.name, f"under [workspaces.{workspace.name}] in config.toml"
    if not workspace.remote:
        if workspace.pull_request:
            yield Diagnosis(Status.WARN, "remote", f"{name}: `pull_request` is never run.", f"Set `remote` {where}.")
        return
    git = Git(workspace.path, inherited=users_environment(environment)).without_hooks()
    try:
        Remote(workspace.remote, git).rehearse()
    except TurnlogError as error:
        yield Diagnosis(Status.FAIL, "remote", redactor.text(f"{name}, as the service would try it: {error.message}"))
    else:
        yield Diagnosis(Status.OK, "remote", redactor.text(f"{name}: the service can push to {workspace.remote}."))
    if git.attempt("var", "GIT_COMMITTER_IDENT").code:
        fix = "Set `user.name` and `user.email` with `git config --global`."
        yield Diagnosis(Status.FAIL, "remote", f"{name}: git does not know who commits.", fix)
    if workspace.pull_request:
        program = workspace.pull_request[0]
        if not shutil.which(workspace.path / program if "/" in program else program, path=environment.get("PATH")):
            fix = f"Install it, or correct `pull_request` {where}."
            yield Diagnosis(Status.FAIL, "remote", f"{name}: {program} cannot be run.", fix)
