"""The parts of one process that submitting, executing and reconciling all use."""

from dataclasses import dataclass

from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import Lease

from ..history.commits import GroupCommit
from ..history.publication import Publisher
from ..history.redaction import Redactor
from ..history.signals import Signals
from .catalog import Catalog
from .config import AgentsConfig
from .files import Files
from .installed import Installed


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
