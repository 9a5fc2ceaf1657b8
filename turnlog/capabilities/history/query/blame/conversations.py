"""A run's calls, and all that its agent had seen before one of them. It blocks."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from turnlog.model import limits
from turnlog.model.queries import CallFilter, CallRow, walk
from turnlog.model.records import Part, Run, ToolKind
from turnlog.model.states import CallStatus

from ..overlay import Overlay
from ..paging import walk_calls
from .calls import command_in, edits_in_call
from .lines import FileEdit, lines_of, plain
from .writes import BeforeCall

_PAYLOAD_CHARS = 8 * limits.MIB
_MOST_TURNS = 200

_Place = tuple[int, int]


class _ShownInTurn(NamedTuple):
    parent: str | None
    prompt: set[str]
    calls: list[tuple[_Place, str]]
    """What each gave, ran or wrote."""


class Conversations:
    def __init__(self, rows: Overlay, owner: str) -> None:
        self._rows, self._owner = rows, owner
        self._turn = lru_cache(maxsize=_MOST_TURNS)(self._read_turn)

    def calls(self, run: Run, *kinds: ToolKind) -> list[CallRow]:
        """The completed ones, in order."""
        where = CallFilter(run_id=run.id, kind=kinds, status=(CallStatus.COMPLETED,))
        rows = walk(lambda window: self._rows.list_calls(self._owner, where, window, chars=_PAYLOAD_CHARS), _key)
        return sorted(rows, key=_place)

    def edits(self, run: Run, *, trusts_writes: bool = False) -> Iterator[FileEdit]:
        """With `trusts_writes`, a diff will tell which lines of a file that was written whole are new."""
        looks = cache(lambda: self.calls(run, ToolKind.READ, ToolKind.EXECUTE))
        before = BeforeCall(lambda row: [each for each in looks() if _place(each) < _place(row)], self._unseen)
        for row in self.calls(run, ToolKind.EDIT):
            yield from edits_in_call(row, None if trusts_writes else before)

    def _unseen(self, row: CallRow, lines: set[str]) -> set[str]:
        """A line that a prompt holds whole was pasted or attached. One within a sentence was only asked for."""
        run_id = row.call.run_id
        for _ in range(_MOST_TURNS):
            if not (turn := self._turn(run_id)):
                break
            texts = [text for place, text in turn.calls if run_id != row.call.run_id or place < _place(row)]
            lines = {line for line in lines - turn.prompt if not any(line in text for text in texts)}
            if not turn.parent:
                return lines
            run_id = turn.parent
        return set()

    def _read_turn(self, run_id: str) -> _ShownInTurn | None:
        """`None` unless history has all of it."""
        run = self._rows.get_run(self._owner, run_id)
        prompt = self._rows.read_part(self._owner, run_id, Part.PROMPT, 0, _PAYLOAD_CHARS)
        if not run or run.damaged or not prompt or len(prompt.data) < prompt.size:
            return None
        calls = []
        for row in walk_calls(self._rows, self._owner, run, _PAYLOAD_CHARS):
            if row.call.damaged or (row.result and not row.result.whole):
                return None
            texts = [plain(row.result.text) if row.result else "", plain(command_in(row))]
            if row.call.kind is ToolKind.EDIT and row.call.status is CallStatus.COMPLETED:
                texts += (line for edit in edits_in_call(row, None) for line in edit.added)
            calls.append((_place(row), "\n".join(texts)))
        return _ShownInTurn(run.parent_run_id, set(lines_of(prompt.data.decode(errors="replace"))), calls)


def _key(row: CallRow) -> tuple[int, str]:
    return row.call.started_at, row.call.id


def _place(row: CallRow) -> _Place:
    return row.call.started_at, row.call.position or 0
