"""Which CLIs this machine has, and their versions. Finding out may run a CLI and wait, but never calls a model."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from turnlog.model.machines import ProviderInfo
from turnlog.storage.folders import write_synced

from ..processes.environment import child_environment
from ..processes.probe import probe
from .config import AgentsConfig, ProviderSetup

_VERSION = re.compile(r"\d+(?:\.\d+)+")
# A version is kept while the program's files are unchanged, but a wrapper hides those, so it also expires.
_FRESH_SECONDS = 24 * 3600
_DOUBTED_SECONDS = 60
_SHEBANG_BYTES = 256


def _version_key(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))


def _missing_interpreter(program: str, environment: Mapping[str, str]) -> str | None:
    """The interpreter that a script's first line names, if it cannot be found."""
    with suppress(OSError), Path(program).open("rb") as file:
        line = os.fsdecode(file.readline(_SHEBANG_BYTES))
        words = line[2:].split() if line.startswith("#!") else []
        if words and Path(words[0]).name == "env":
            words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
        if words and not shutil.which(words[0], path=environment.get("PATH", os.defpath)):
            return words[0]
    return None


def interpreter_problem(program: str, environment: Mapping[str, str]) -> str | None:
    """Why a program that is a script cannot be started, as when a CLI from npm lacks `node`."""
    if not (missing := _missing_interpreter(program, environment)):
        return None
    where = "does not exist" if os.sep in missing else "is not on PATH"
    fix = f"Install {Path(missing).name}, or put its folder on PATH."
    return f"{program} needs the interpreter {missing}, which {where}. {fix}"


class Installed:
    def __init__(self, config: AgentsConfig, cache: Path) -> None:
        self._config = config
        self._cache = cache
        self._versions: dict[str, tuple[str, float, str | None]] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):
            known = json.loads(cache.read_bytes()).items()
            self._versions = {name: (stamp, float(at), version) for name, (stamp, at, version) in known}

    @property
    def config(self) -> AgentsConfig:
        return self._config

    def with_config(self, config: AgentsConfig) -> "Installed":
        return Installed(config, self._cache)

    def command(self, name: str) -> tuple[str, ...] | None:
        """The command, with its program's full path. It is looked up each time, so a new CLI needs no restart."""
        setup = self._config.providers[name]
        path = setup.env.get("PATH") or self._config.environment.get("PATH", os.defpath)
        for program in setup.command[:1] or setup.provider.programs:
            if found := shutil.which(program, path=path):
                return (str(Path(found).absolute()), *setup.command[1:])
        return None

    def info(self, name: str, *, ask: bool = True) -> ProviderInfo:
        """Without `ask`, a version that is not in the cache is left out, and nothing is run."""
        setup = self._config.providers[name]
        provider = setup.provider
        command = self.command(name)
        problem = interpreter_problem(command[0], child_environment(self._config, setup)) if command else None
        version = self._version(name, setup, command, ask=ask) if command and not problem else None
        if command is None and setup.command:
            problem = f"{setup.command[0]} cannot be run. Correct `command` under [providers.{name}] in config.toml."
        elif command is None:
            problem = f"{provider.label} is not on PATH. Install it with `{provider.install}`."
        elif self._too_old(setup, version):
            problem = (
                f"{provider.label} {version} is older than turnlog can drive ({provider.oldest_version} or later). "
                f"Update it with `{provider.install}`."
            )
        tested = provider.tested_version is not None
        return ProviderInfo(name=name, supports=provider.supports, tested=tested, version=version, problem=problem)

    def all(self, *, ask: bool = True) -> tuple[ProviderInfo, ...]:
        known = tuple(self.info(name, ask=False) for name in self._config.providers)
        if not ask or all(info.version or info.problem or not self._can_ask(info.name) for info in known):
            return known
        with ThreadPoolExecutor(len(known)) as pool:
            return tuple(pool.map(self.info, self._config.providers))

    def _can_ask(self, name: str) -> bool:
        return self._config.providers[name].provider.version_arguments is not None

    @staticmethod
    def _too_old(setup: ProviderSetup, version: str | None) -> bool:
        oldest = setup.provider.oldest_version
        return bool(version and oldest and _version_key(version) < _version_key(oldest))

    def _version(self, name: str, setup: ProviderSetup, command: Sequence[str], *, ask: bool) -> str | None:
        arguments = setup.provider.version_arguments
        if arguments is None:
            return None
        stamp = repr([_stamp(word) for word in command])
        known_stamp, at, version = self._versions.get(name, ("", 0.0, None))
        lasts = _FRESH_SECONDS if version and not self._too_old(setup, version) else _DOUBTED_SECONDS
        if known_stamp == stamp and 0 <= time.time() - at < lasts:
            return version
        if not ask:
            return None
        printed = probe([*command, *arguments], child_environment(self._config, setup))
        found = _VERSION.search(printed.text) if printed.succeeded else None
        version = found[0] if found else None
        self._versions = {**self._versions, name: (stamp, time.time(), version)}
        with suppress(OSError):  # it is only a cache
            write_synced(self._cache, json.dumps(self._versions).encode())
        return version


def _stamp(word: str) -> object:
    with suppress(OSError, ValueError):
        if os.sep in word:
            status = Path(word).stat()
            return status.st_ino, status.st_size, status.st_ctime_ns
    return hashlib.sha256(word.encode(errors="replace")).hexdigest()[:16]  # an argument may hold a secret
