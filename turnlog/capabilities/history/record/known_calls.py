"""A run's latest tool calls, found by the keys that their source gave them. Keys need not be unique."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from turnlog.model.events import Called
from turnlog.model.records import ToolCall
from turnlog.model.states import is_live

_REMEMBERED = 20_000


@dataclass(slots=True)
class _Known:
    key: str
    call: ToolCall
    announced: bool
    """False while only its result has come, since a log's rows may be out of order."""


class KnownCalls:
    """A key stands for the oldest of its calls that still runs or, if all have ended, for the latest."""

    def __init__(self) -> None:
        self._by_id: dict[str, _Known] = {}
        self._by_key: dict[str, deque[_Known]] = {}

    def __iter__(self) -> Iterator[ToolCall]:
        return (known.call for known in self._by_id.values())

    def get(self, key: str) -> ToolCall | None:
        return self._by_key[key][0].call if key in self._by_key else None

    def continued_by(self, event: Called) -> ToolCall | None:
        """The call that this is news of, or `None` if it begins one."""
        sharing = self._by_key.get(event.key)
        return None if not sharing or (event.starts and sharing[0].announced) else sharing[0].call

    def keep(self, event: Called, call: ToolCall) -> None:
        """Take the call as this event has left it."""
        announced = event.starts or event.name is not None
        if known := self._by_id.get(call.id):
            known.call, known.announced = call, known.announced or announced
            self._pass_over_ended(event.key)
        else:
            self._add(_Known(event.key, call, announced))
        if len(self._by_id) > _REMEMBERED:
            self._forget_old()

    def _add(self, known: _Known) -> None:
        self._by_id[known.call.id] = known
        self._by_key.setdefault(known.key, deque()).append(known)
        self._pass_over_ended(known.key)

    def _pass_over_ended(self, key: str) -> None:
        sharing = self._by_key[key]
        while len(sharing) > 1 and not is_live(sharing[0].call.status):
            sharing.popleft()

    def _forget_old(self) -> None:
        """Keep the newer half, and of the older those that still run, as far as they fit."""
        everything, half = list(self._by_id.values()), _REMEMBERED // 2
        running = [known for known in everything[:-half] if is_live(known.call.status)]
        self._by_id, self._by_key = {}, {}
        for known in running[-half // 2 :] + everything[-half:]:
            self._add(known)
