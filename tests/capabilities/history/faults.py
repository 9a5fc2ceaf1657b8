import threading
import time

from turnlog.model.clock import wall_clock
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.memory import MemoryStore


class FaultyStore(MemoryStore):
    """Its writes can be made to fail, to hang, or to refuse certain runs."""

    def __init__(self, clock=wall_clock):
        super().__init__(clock)
        self.down = False
        self.flowing = threading.Event()
        self.flowing.set()
        self.entered = threading.Event()
        self.refusing = set()
        self.commits = 0

    def record(self, owner, updates):
        self.entered.set()
        self.flowing.wait()
        if self.down:
            raise TurnlogError(Code.STORAGE_UNAVAILABLE, "The database is down.")
        if any({update.run_id, update.opened and update.opened.name} & self.refusing for update in updates):
            raise ValueError("this update is no good")
        super().record(owner, updates)
        self.commits += 1


def eventually(check, seconds=60):
    """For what another process or a background thread does without telling anyone."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
