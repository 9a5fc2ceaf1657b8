"""Finding the turns whose times are false.

When some versions resume a session they write its history again, with the time of the resume on every row but the
prompts that were plain text.
"""

from turnlog.model.clock import SECOND
from turnlog.model.records import Json

from ..turns import LoggedTurn

_CLOCK_ERROR = SECOND
_BURST = SECOND // 4
_PAUSE = 10 * SECOND


def is_restamped(turn: LoggedTurn, first_reply_at: int | None, context: Json) -> bool:
    """Whether it seems to reach a known moment of copying, or has several replies in one instant after a pause."""
    moment: int = context.get("restamped", 0)
    if turn.last_at >= moment - _CLOCK_ERROR and (turn.at < moment - _CLOCK_ERROR or turn.last_at <= moment + _BURST):
        return True
    first = first_reply_at or turn.at
    return len(turn.usage) > 1 and first - turn.at > _PAUSE and turn.last_at - first < _BURST


class RecentTurns:
    """Holds back the turns that have just ended, since a later prompt with an earlier time shows theirs to be false."""

    def __init__(self) -> None:
        self._held: list[LoggedTurn] = []

    def pass_on(self, ended: list[LoggedTurn], next_at: int | None, context: Json) -> list[LoggedTurn]:
        """Take the turns that have ended, and give those that are final. With no next turn, all are."""
        turns = [*self._held, *ended]
        held = len(turns)
        if next_at is not None:
            _move_before(next_at, [turn for turn in turns if turn.session == context.get("session")], context)
            held = next((place for place, turn in enumerate(turns) if abs(next_at - turn.at) < _CLOCK_ERROR), held)
        self._held = turns[held:]
        return turns[:held]


def _move_before(at: int, turns: list[LoggedTurn], context: Json) -> None:
    """The true start of a restamped turn is lost, so it is put just before the turn that follows it."""
    for turn in reversed(turns):
        if turn.last_at <= at + _CLOCK_ERROR:
            return
        context["restamped"] = max(turn.last_at, context.get("restamped", 0))
        turn.false_times = True
        turn.at = at = min(turn.at, at - 1)
