"""The in-memory store: plain dictionaries and no SQL. Tests compare the other stores' results with its own."""

from turnlog.model.clock import Clock, wall_clock
from turnlog.model.filters import CALL_FILTERS, RUN_FILTERS, GroupBy

from .auth import MemoryAuthStore
from .history import MemoryHistory
from .imports import MemoryImportStore
from .turns import MemoryTurns
from .upkeep import MemoryUpkeep


class MemoryStore(MemoryHistory, MemoryTurns, MemoryUpkeep):
    """Holds everything until its process ends. Queries scan, so it suits tests and small histories."""

    run_filters, call_filters, groupings = RUN_FILTERS, CALL_FILTERS, tuple(GroupBy)

    def __init__(self, clock: Clock = wall_clock) -> None:
        super().__init__(clock)
        self._auth, self._imports = MemoryAuthStore(self), MemoryImportStore(self)

    @property
    def auth(self) -> MemoryAuthStore:
        return self._auth

    @property
    def imports(self) -> MemoryImportStore:
        return self._imports
