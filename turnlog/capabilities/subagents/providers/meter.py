"""What one turn has spent, held against its caps. No I/O."""

from dataclasses import replace

from turnlog.model.caps import Caps, tokens_of
from turnlog.model.errors import Failure
from turnlog.model.events import COMPLETED, Outcome
from turnlog.model.records import Usage


class Meter:
    """A driver's sources lag behind one another, so the highest reading of each figure counts."""

    def __init__(self, caps: Caps, *, cli_caps_cost: bool) -> None:
        self._before = caps
        self._during_turn = replace(caps, max_cost_usd=None) if cli_caps_cost else caps
        self._spent = Usage()

    @property
    def caps(self) -> Caps:
        """With this turn's spending added."""
        return self._before.after(self._spent)

    def add(self, reading: Usage) -> Failure | None:
        """A reading is of the whole turn so far. Returns the failure for a cap that is now exceeded."""
        costs = [cost for cost in (self._spent.cost_usd, reading.cost_usd) if cost is not None]
        most = max(self._spent, reading, key=lambda usage: tokens_of(usage) or 0)
        self._spent = replace(most, cost_usd=max(costs, default=None))
        return self.caps.exceeded()

    def check(self, reading: Usage) -> Failure | None:
        """As `add`, for a reading during the turn. That must have each figure that only turnlog watches."""
        return self.add(reading) or self._during_turn.unmeasured(reading)

    def settle(self, outcome: Outcome) -> Outcome:
        """The last request may be the one that goes past a cap. The outcome must not depend on when that was seen."""
        failure = outcome == COMPLETED and (self.caps.exceeded() or self._before.unmeasured(self._spent))
        return Outcome.failed(failure) if failure else outcome
