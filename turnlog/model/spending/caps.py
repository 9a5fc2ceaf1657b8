"""What a turn and its continuations may spend together."""

from dataclasses import dataclass, replace

from ..errors import Code, Failure
from ..records import Usage
from ..text import money

GO_ON = "Read the receipt, then resume to go on."


def tokens_of(usage: Usage) -> int | None:
    return (
        None if usage.input_tokens is None or usage.output_tokens is None else usage.input_tokens + usage.output_tokens
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Caps:
    """The caps of a task, and what it has spent. It is truthy if any cap is set."""

    max_tokens: int | None = None
    max_cost_usd: float | None = None
    tokens: int = 0
    """The tokens spent so far. In a `Turn`, they are those of the runs that it continues."""
    cost_usd: float = 0

    def __bool__(self) -> bool:
        return bool(self.max_tokens or self.max_cost_usd)

    @property
    def dollars_left(self) -> float | None:
        return self.max_cost_usd and round(self.max_cost_usd - self.cost_usd, 10)

    @property
    def used_up(self) -> str | None:
        """The argument's name for a cap that leaves nothing for another request."""
        if self.max_tokens and self.tokens >= self.max_tokens:
            return "maxTokens"
        return "maxCostUsd" if self.max_cost_usd and self.cost_usd >= self.max_cost_usd else None

    def after(self, usage: Usage) -> "Caps":
        cost = round(self.cost_usd + (usage.cost_usd or 0), 10)
        return replace(self, tokens=self.tokens + (tokens_of(usage) or 0), cost_usd=cost)

    def exceeded(self) -> Failure | None:
        if self.max_tokens and self.tokens > self.max_tokens:
            return _stopped(f"used {self.tokens:,} tokens, which is past its `maxTokens` of {self.max_tokens:,}")
        if self.max_cost_usd and self.cost_usd > self.max_cost_usd:
            cost, cap = money(self.cost_usd, exact=True), money(self.max_cost_usd, exact=True)
            return _stopped(f"cost {cost}, which is past its `maxCostUsd` of {cap}")
        return None

    def unmeasured(self, usage: Usage) -> Failure | None:
        """For usage that lacks a figure which has a cap."""
        if self.max_tokens and tokens_of(usage) is None:
            lack = "count of tokens for this model, so `maxTokens`"
        elif self.max_cost_usd and usage.cost_usd is None:
            lack = "price for this model, so `maxCostUsd`"
        else:
            return None
        return Failure(
            Code.UNSUPPORTED, f"The CLI has no {lack} cannot be enforced. Leave it out, or use another model."
        )


def _stopped(why: str) -> Failure:
    return Failure(Code.LIMIT_EXCEEDED, f"The turn was stopped, since its task has {why}. {GO_ON}")
