"""Whether each coding CLI can be driven, in the environment that a turn would give it. No model is called."""

import re
import shlex
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from turnlog.capabilities.subagents.catalog.config import AgentsConfig, ProviderSetup
from turnlog.capabilities.subagents.catalog.installed import Installed, interpreter_problem
from turnlog.capabilities.subagents.processes.environment import child_environment
from turnlog.capabilities.subagents.processes.probe import probe
from turnlog.model.clock import rfc3339
from turnlog.model.records import Run
from turnlog.model.text import without_colour

from .diagnosis import Diagnosis, Status

_AT_ONCE = 4


def check_interpreter(config: AgentsConfig, name: str, program: str) -> Diagnosis | None:
    missing = interpreter_problem(program, child_environment(config, config.providers[name]))
    return _failed(name, missing) if missing else None


def _failed(name: str, problem: str) -> Diagnosis:
    """A problem's last sentence says what to do."""
    found, _, fix = problem.rpartition(". ")
    return Diagnosis(Status.FAIL, name, f"{found}.", fix)


def check_clis(config: AgentsConfig, installed: Installed, last_turns: Mapping[str, Run]) -> Iterator[Diagnosis]:
    wanted = [name for name, setup in config.providers.items() if setup.command or installed.command(name)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for checks in pool.map(partial(_check, config, installed, last_turns), wanted):
            yield from checks
    absent = [setup.provider for name, setup in config.providers.items() if name not in wanted]
    if not wanted:
        ways = " or ".join(f"`{provider.install}`" for provider in absent[:2])
        yield Diagnosis(
            Status.FAIL, "coding CLIs", "None is on PATH.", f"Install one, as with {ways}, and log in to it."
        )
    elif absent:
        yield Diagnosis(Status.NOTE, "other CLIs", f"Not on PATH: {', '.join(provider.name for provider in absent)}.")


def _check(config: AgentsConfig, installed: Installed, last_turns: Mapping[str, Run], name: str) -> list[Diagnosis]:
    setup, command = config.providers[name], installed.command(name)
    provider, info = setup.provider, installed.info(name)
    if info.problem or not command:
        return [_failed(name, info.problem or "")]
    if provider.version_arguments and not info.version:
        tried = shlex.join([*command, *provider.version_arguments])
        fix = f"Run that to see why, or reinstall it with `{provider.install}`."
        return [Diagnosis(Status.FAIL, name, f"`{tried}` fails, or gives no version.", fix)]
    environment = child_environment(config, setup)
    logged_in = provider.logged_in(command, environment) if provider.logged_in else None
    status, login, advice = _login(config, setup, logged_in, last_turns.get(name))
    found = f"{' '.join(filter(None, (provider.label, info.version)))} at {command[0]}, {login}."
    checks = [Diagnosis(status, name, found, advice)]
    tested = f"`{provider.install}@{provider.tested_version}`" if provider.tested_version else None
    if provider.switches and (problem := _switch_problem(setup, command, environment)):
        fix = f"Install the tested version with {tested}." if tested else f"Update it with `{provider.install}`."
        checks.append(Diagnosis(Status.FAIL, name, problem, fix))
    elif tested and info.version != provider.tested_version:
        found = f"turnlog was tested with {provider.tested_version}. This version has the switches that it needs."
        checks.append(Diagnosis(Status.WARN, name, found, f"If its turns fail, try {tested}."))
    elif provider.install and not tested:
        checks.append(
            Diagnosis(Status.NOTE, name, "turnlog's support for it was built from its documentation, and not run.")
        )
    return checks


def _login(
    config: AgentsConfig, setup: ProviderSetup, logged_in: bool | None, last: Run | None
) -> tuple[Status, str, str | None]:
    """A status, a finding and a fix for the login. If the CLI cannot be asked, its last turn is the evidence."""
    fix = _login_fix(config, setup)
    if logged_in is not None:
        return (Status.OK, "logged in", None) if logged_in else (Status.FAIL, "not logged in", fix)
    if last is None:
        advice = f"Its first turn shows whether it is logged in. If not, {fix[0].lower()}{fix[1:]}"
        return Status.OK, "login not checked", advice
    then = f"logged in at its last turn, on {rfc3339(last.created_at)[:10]}"
    return (Status.WARN, f"not {then}", fix) if last.error else (Status.OK, then, None)


def _login_fix(config: AgentsConfig, setup: ProviderSetup) -> str:
    provider = setup.provider
    withheld = [name for name in provider.key_variables if config.environment.get(name) and name not in setup.pass_env]
    fix = f"Log in with `{provider.login}`." if provider.login else "Log in to it in a terminal."
    if withheld:
        fix += f' To use your API key instead, set pass_env = ["{withheld[0]}"] under [providers.{provider.name}].'
    return fix


def _switch_problem(setup: ProviderSetup, command: tuple[str, ...], environment: Mapping[str, str]) -> str | None:
    asking = [*command, *setup.provider.help_arguments]
    if not (shown := probe(asking, environment)).succeeded:
        return f"`{shlex.join(asking)}` fails, so its switches cannot be checked."
    listed = set(re.findall(r"[\w-]+", without_colour(shown.text)))
    missing = [switch for switch in setup.provider.switches if switch not in listed]
    return f"Its help no longer lists {', '.join(missing)}, which turnlog relies on." if missing else None
