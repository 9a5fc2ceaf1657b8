"""What a turn with Claude Code has used. No I/O."""

from turnlog.model.dialects import claude
from turnlog.model.dialects.fields import as_int, as_number, as_object, dig, total, total_usage
from turnlog.model.records import Json, Usage


class UsageCount:
    """Each `result` gives the CLI's own count, with sub-agents and cost.

    A turn that is cut off may get none. So the requests since the last one are counted as they finish.
    """

    def __init__(self) -> None:
        self._settled: list[Usage] = []
        self._streamed: list[Usage] = []
        """Empty, or one item: the sum so far."""
        self._request: Json = {}

    def feed(self, message: Json, ours: bool) -> None:
        event = as_object(message.get("event")) if ours else {}
        if event.get("type") == "message_start":
            self._request = as_object(dig(event, "message", "usage"))
        elif event.get("type") == "message_delta":
            final = {name: figure for name, figure in as_object(event.get("usage")).items() if figure}
            self._streamed = [total_usage([*self._streamed, claude.usage_of(self._request | final)]) or Usage()]
        elif message.get("type") == "assistant" and not ours:  # a sub-agent's messages have no true output count
            self._streamed = [Usage()]
        elif message.get("type") == "result" and ours:
            self._settled += self._by_result(message)
            self._streamed = []

    def total(self) -> Usage | None:
        return total_usage([*self._settled, *self._streamed])

    def so_far(self) -> Usage | None:
        """As `total`, but `None` only before the first request has finished."""
        return (self.total() or Usage()) if self._settled or self._streamed else None

    def _by_result(self, result: Json) -> list[Usage]:
        """`modelUsage` and `total_cost_usd` run on across resumes, and `usage` leaves out sub-agents and advisors."""
        models = result.get("model_usage_since_last_result")
        if not isinstance(models, dict):
            return [Usage()] if dig(result, "subagent_stats", "spawned") else self._streamed
        inputs = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
        return [
            Usage(
                total(as_int(spent.get(key)) for key in inputs),
                as_int(spent.get("cacheReadInputTokens")),
                as_int(spent.get("outputTokens")),
                None if spent.get("costBasis") == "unknown" else as_number(spent.get("costUSD")),
            )
            for spent in map(as_object, models.values())
        ]
