"""`turnlog serve` as a service of the user's, with this shell's settings and programs and none of its secrets."""

import shlex
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from http.client import HTTPConnection, HTTPException

from turnlog.auth.passwords import ensure_password
from turnlog.capabilities.subagents.catalog.installed import Installed
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.folders import StateFolder, write_synced
from turnlog.storage.open import sqlite_path

from ..settings import KEYS, Settings
from ..wiring.delegation import checked_config
from ..wiring.stores import opened_store
from .clis import check_interpreter
from .controlling import running_serves
from .launching import home_variables, lasting_path, turnlog_command, workspace_arguments
from .managers import MARK, Command, Manager

_COMMAND_SECONDS = 120
_START_SECONDS = 60
_REPLY_SECONDS = 5
_POLL_SECONDS = 0.2
# Programs find their settings, certificates and proxy by these. Each provider adds its own.
_KEPT = (
    *("LANG", "LC_ALL", "TZ", "SHELL", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
    *("NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR", "MISE_DATA_DIR", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"),
    *("NO_PROXY", "no_proxy"),
)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
_MAY_BE_SECRET = ("database_url", "providers", "notify", "redact")
_FLAGS = ("host", "port", "public_url")


@dataclass(frozen=True, slots=True)
class ServicePlan:
    text: str
    warnings: list[str]


def plan(settings: Settings, manager: Manager, flags: Mapping[str, object]) -> ServicePlan:
    """The service file, and warnings. It holds only flags and variables: `config.toml` is read at each start."""
    config = checked_config(settings)
    if settings.port == 0:
        raise TurnlogError(Code.INVALID_REQUEST, "With port 0 hosts would lose the service at each start. Give --port.")
    command = [*turnlog_command(), "serve", *workspace_arguments(settings)]
    for key in (key for key in _FLAGS if flags.get(key) is not None):
        command += [f"--{key.replace('_', '-')}", str(getattr(settings, key))]
    given, variables = settings.environment, service_variables(settings)
    try:
        text = manager.render(command, variables)
        text.encode()
    except ValueError:
        message = "A path or a variable is not plain UTF-8 text, so a service file cannot hold it."
        raise TurnlogError(Code.INVALID_REQUEST, message) from None

    config = replace(config, environment=variables)
    installed = Installed(config, StateFolder(settings.homes.state).versions)
    programs = {name: found[0] for name in config.providers if (found := installed.command(name))}
    broken = (check_interpreter(config, name, program) for name, program in programs.items())
    warnings = [f"{check.found} {check.fix} Then install the service again." for check in broken if check]
    if not programs:
        warnings.append("No coding CLI is on this shell's PATH. Install one, and then install the service again.")
    logins = (name for provider in PROVIDERS.values() for name in provider.login_variables)
    needed = [*logins, *_PROXIES, *(name for setup in config.providers.values() for name in setup.pass_env)]
    if left_out := sorted({name for name in needed if given.get(name) and name not in variables}):
        warnings.append(
            f"A service file holds no secrets, so the agents will not get {', '.join(left_out)}. "
            "Log in to their CLIs, or set that in `env` under [providers.NAME] in config.toml."
        )
    return ServicePlan(text, warnings)


def service_variables(settings: Settings) -> dict[str, str]:
    given = settings.environment
    variables = {"PATH": lasting_path(settings), **home_variables(settings)}
    declared = (name for provider in PROVIDERS.values() for name in provider.settings_variables)
    variables |= {name: given[name] for name in (*_KEPT, *declared) if given.get(name)}
    variables |= {name: given[name] for name in _PROXIES if given.get(name) and "@" not in given[name]}
    for key in KEYS:
        name = f"TURNLOG_{key.upper()}"
        if not given.get(name) or key == "owner_password":  # that is stored as its hash
            continue
        if key == "database_url" and (path := sqlite_path(given[name])):
            variables[name] = f"sqlite:///{path}"
        elif key in _MAY_BE_SECRET:
            fix = f"Set `{key}` in {settings.homes.config_file} instead, and unset the variable."
            raise TurnlogError(Code.INVALID_REQUEST, f"{name} may hold a secret, which a service file must not. {fix}")
        else:
            variables[name] = given[name]
    return variables


def write(manager: Manager, text: str) -> None:
    _refuse_foreign(manager)
    try:
        write_synced(manager.file, text.encode())
    except OSError as error:
        raise TurnlogError(Code.INVALID_REQUEST, f"{manager.file} cannot be written: {error.strerror}.") from None


def settle_password(settings: Settings) -> str | None:
    """Make sure of an owner password, and return it if it is new. The service would print it into its log."""
    with opened_store(settings) as store:
        return ensure_password(store.auth, (settings.owner_password or "").strip())


def start(settings: Settings, manager: Manager) -> None:
    """Start the service, stopping any older version. Returns once the new one answers."""
    from ..http.serving import listen

    _run_all(manager.reload)
    _stop(manager)
    try:
        listen(settings.host, settings.port).close()  # or it would fail again and again, out of sight
    except TurnlogError as error:
        raise TurnlogError(error.code, f"{error.message} Then install the service again.") from None
    _start(manager, lambda: _answers(settings))


def restart(settings: Settings, manager: Manager, drain: Callable[[Settings], None] | None) -> None:
    """`drain` returns once the running server has exited. Without it, that server's live turns are interrupted."""
    if not manager.file.exists():
        raise TurnlogError(Code.NOT_FOUND, f"There is no service at {manager.file}. Run `turnlog service install`.")
    _refuse_foreign(manager)
    checked_config(settings)  # or it would not come back
    if drain and not _run(manager.is_loaded):
        if running_serves(settings):
            drain(settings)
        elif _answers(settings):
            why = f"The service keeps no history in {settings.homes.state}, so it cannot be drained from here."
            raise TurnlogError(Code.NOT_FOUND, f"{why} Give this command the service's TURNLOG_HOME, or --now.")
    _stop(manager)
    # The service may have flags of its own, so its address is not known here.
    others = running_serves(settings)
    _start(manager, lambda: any(note and name not in others for name, note in running_serves(settings).items()))


def _start(manager: Manager, is_up: Callable[[], bool]) -> None:
    _run_all(manager.start)
    deadline = time.monotonic() + _START_SECONDS
    while not is_up():
        if _run(manager.is_loaded):
            raise TurnlogError(Code.INVALID_REQUEST, f"The service is installed, but has stopped. {manager.advice[0]}")
        if time.monotonic() > deadline:
            message = f"The service is installed, but does not answer within {_START_SECONDS} seconds."
            raise TurnlogError(Code.TIMEOUT, f"{message} {manager.advice[0]}")
        time.sleep(_POLL_SECONDS)


def _answers(settings: Settings) -> bool:
    """Whether it answers where it listens. Its public URL is not tried, since the tunnel may not be up yet."""
    host = "127.0.0.1" if settings.host in ("0.0.0.0", "::") else settings.host
    try:
        with closing(HTTPConnection(host, settings.port, timeout=_REPLY_SECONDS)) as connection:
            connection.request("GET", "/healthz", headers={"Host": "localhost"})
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def remove(manager: Manager) -> list[str] | None:
    """Returns what went wrong on the way, or `None` if there was no service."""
    if not manager.file.exists():
        return None
    _refuse_foreign(manager)
    _stop(manager)
    problems = [problem for command in manager.forget if (problem := _run(command))]
    manager.file.unlink()
    return problems or [problem for command in manager.reload if (problem := _run(command))]


def _refuse_foreign(manager: Manager) -> None:
    if manager.file.is_file() and MARK.encode() not in manager.file.read_bytes():
        raise TurnlogError(Code.CONFLICT, f"{manager.file} was not written by turnlog. Move it away first.")


def _stop(manager: Manager) -> None:
    """Stop the service and wait for it, since launchd returns before it has gone."""
    if _run(manager.is_loaded):
        return
    _run_all(manager.stop)
    deadline = time.monotonic() + _COMMAND_SECONDS
    while not _run(manager.is_loaded):
        if time.monotonic() > deadline:
            raise TurnlogError(Code.TIMEOUT, f"The service does not stop. {manager.advice[0]}")
        time.sleep(_POLL_SECONDS)


def _run_all(commands: Iterable[Command]) -> None:
    for command in commands:
        if problem := _run(command):
            advice = "Run this in a login session of your own, or start `turnlog serve` in some other way."
            raise TurnlogError(Code.UNSUPPORTED, f"{problem} {advice}")


def _run(command: Command) -> str | None:
    """Run a command, and return what went wrong, if anything."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
        )
    except OSError as error:
        return f"{command[0]} cannot be run: {error.strerror}."
    except subprocess.TimeoutExpired:
        return f"`{shlex.join(command)}` did not end."
    said = " ".join(done.stderr.split()).rstrip(".") or f"exit code {done.returncode}"
    return f"`{shlex.join(command)}` failed: {said}." if done.returncode else None
