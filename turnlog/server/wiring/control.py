"""How a running `serve` does what `turnlog reload` and `turnlog drain` ask, and what it says of its own settings.

Each request is a job that names the server's lease. The server keeps a digest of each setting in force in its lease's
file, where `doctor` finds it even if config.toml now names another database.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.catalog.targets import Catalog
from turnlog.capabilities.subagents.machines.heartbeat import Heartbeat
from turnlog.model import codec
from turnlog.model.errors import Failure, TurnlogError
from turnlog.model.turns import Job, JobKind, JobResult
from turnlog.storage.leases import Lease

from ..settings import KEYS, Settings, load_settings
from .delegation import checked_config
from .stores import redactor_of

RELOADED = (
    "workspaces",
    "workspace_roots",
    "providers",
    "notify",
    "max_running",
    "launch_timeout",
    "dispatch_timeout",
    "check_timeout",
)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class InForce:
    """The settings that a server is using, as digests, since one may hold a secret."""

    store: str
    file: Mapping[str, str]
    """Of each key's value in config.toml. Flags and variables cannot change while a process runs."""

    @staticmethod
    def of(settings: Settings) -> "InForce":
        return InForce(_digest(settings.store_url), {key: _digest(settings.in_file.get(key)) for key in KEYS})

    def outdated(self, settings: Settings) -> list[str]:
        """The keys that the file now gives another value."""
        return [key for key, digest in InForce.of(settings).file.items() if self.file.get(key, digest) != digest]


class Control:
    def __init__(
        self, settings: Settings, catalog: Catalog, redactor: Redactor, heartbeat: Heartbeat, lease: Lease
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._redactor = redactor
        self._heartbeat = heartbeat
        self._lease = lease
        self._in_force = InForce.of(settings)
        lease.write_note(codec.encode(self._in_force))

    def perform(self, job: Job) -> JobResult:
        """It blocks."""
        note = None
        if job.kind is JobKind.DRAIN:
            self._catalog.draining = True
        else:
            try:
                note = self._reload()
            except TurnlogError as error:
                return JobResult(error=Failure(error.code, self._redactor.text(f"Nothing changed. {error.message}")))
        self._heartbeat.announce()
        return JobResult(note=note)

    def _reload(self) -> str:
        """Turns that have started keep the settings that they started with."""
        first, old = self._settings, self._catalog.config
        settings = load_settings(workspaces=first.workspace_flags, environment=first.environment)
        new = replace(checked_config(settings), machine_name=old.machine_name, console_url=old.console_url)
        self._redactor.learn_from(redactor_of(settings))  # before any agent is given a new secret
        self._catalog.configure(new)
        outdated = self._in_force.outdated(settings)
        taken = {key: digest for key, digest in InForce.of(settings).file.items() if key in RELOADED}
        self._in_force = replace(self._in_force, file={**self._in_force.file, **taken})
        self._lease.write_note(codec.encode(self._in_force))
        changed = {
            "workspaces": new.workspaces != old.workspaces,
            "providers": "providers" in outdated and not first.environment.get("TURNLOG_PROVIDERS"),
            "notify": new.notify != old.notify,
            "max_running": new.max_running != old.max_running,
            "launch_timeout": new.launch_seconds != old.launch_seconds,
            "dispatch_timeout": new.dispatch_seconds != old.dispatch_seconds,
        }
        applied, left = [key for key in changed if changed[key]], [key for key in outdated if key not in RELOADED]
        note = f"Applied: {', '.join(applied)}." if applied else "There was nothing to apply."
        return f"{note} A restart is needed for: {', '.join(left)}." if left else note
