"""The in-memory store, put together."""

from typing import TYPE_CHECKING

from turnlog.model.records import Run

from .history import MemoryHistory
from .turns import MemoryTurns
from .upkeep import MemoryUpkeep

if TYPE_CHECKING:
    from turnlog.storage.auth import AuthStore

    from .imports import MemoryImportStore


class MemoryStore(MemoryHistory, MemoryTurns, MemoryUpkeep):
    """Holds everything until its process ends. Queries scan, so it suits tests and small histories."""

    _auth: "AuthStore | None" = None
    _imports: "MemoryImportStore | None" = None

    @property
    def auth(self) -> "AuthStore":
        from .auth import MemoryAuthStore

        with self._door:
            if self._auth is None:
                self._auth = MemoryAuthStore(self)
            return self._auth

    @property
    def imports(self) -> "MemoryImportStore":
        from .imports import MemoryImportStore

        with self._door:
            if self._imports is None:
                self._imports = MemoryImportStore(self)
            return self._imports

    def _remember(self, owner: str, runs: list[Run]) -> None:
        self.imports.remember(owner, runs)
