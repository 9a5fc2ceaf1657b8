"""The parts of one process that submitting, executing and reconciling all use."""

from dataclasses import dataclass

from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.record.commits import GroupCommit
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import Lease

from .catalog.config import AgentsConfig
from .catalog.installed import Installed
from .catalog.targets import Catalog
from .files import Files


@dataclass(frozen=True, slots=True, kw_only=True)
class Machinery:
    owner: str
    machine_id: str
    config: AgentsConfig
    state: StateFolder
    lease: Lease
    store: Store
    signals: Signals
    commits: GroupCommit
    publisher: Publisher
    redactor: Redactor
    installed: Installed
    catalog: Catalog
    files: Files
