"""The ids of a turn's latest tool calls. A turn may have any number, so the oldest are forgotten."""

from collections import OrderedDict

_KNOWN_IDS = 30_000  # more than a recorder remembers, so that a key that is used again is new to it too


class RecentIds:
    def __init__(self) -> None:
        self._uses: OrderedDict[str, int] = OrderedDict()

    def __contains__(self, call_id: str) -> bool:
        return call_id in self._uses

    def uses(self, call_id: str) -> int:
        return self._uses.get(call_id, 0)

    def add(self, call_id: str) -> int:
        """Returns how often it has been added by now."""
        uses = self._uses[call_id] = self.uses(call_id) + 1
        self._uses.move_to_end(call_id)
        if len(self._uses) > _KNOWN_IDS:
            self._uses.popitem(last=False)
        return uses
