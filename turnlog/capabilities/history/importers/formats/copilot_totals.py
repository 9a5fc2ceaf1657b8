"""What Copilot's totals at an exit add to the figures that its other events give.

Earlier versions log input tokens only in `session.shutdown`. Its totals begin anew with each process in some versions,
and run on across resumes in others.
"""

from turnlog.model.dialects import copilot
from turnlog.model.dialects.fields import as_int, as_object, dig
from turnlog.model.records import Json, Usage

_INPUT, _CACHED, _OUTPUT, _REQUESTS = range(4)
_Figures = dict[str, list[int]]
"""For each model: its input, cached and output tokens, and its requests."""


class Totals:
    """A session's running token counts.

    They are kept in the parser's context, so that a bookmark has them. Values there are replaced, never changed.
    """

    def __init__(self, context: Json) -> None:
        self._context = context

    def count(self, model: str, usage: Usage) -> None:
        """Note a request that has figures in an event of its own."""
        figures = [usage.input_tokens or 0, usage.cached_tokens or 0, usage.output_tokens or 0, 1]
        self._context["logged"] = _plus(self._context.get("logged", {}), {model: figures})

    def resume(self) -> None:
        """What a process logged without reaching its exit may or may not be in the next totals."""
        self._context["unreported"] = _plus(self._context.get("unreported", {}), self._context.pop("logged", {}))

    def shut_down(self, metrics: object) -> tuple[dict[str, Usage], bool]:
        """By model, the tokens that no event has given. And whether all output since the last totals is accounted for.

        Output that is left over goes to the last model, since events do not always name theirs.
        """
        now = {model: _figures(each) for model, each in as_object(metrics).items()}
        if not any(map(any, now.values())):
            return {}, False
        before, self._context["reported"] = self._context.get("reported", {}), now
        logged, unreported = self._context.pop("logged", {}), self._context.pop("unreported", {})
        risen = _plus(now, before, -1)
        proof = _OUTPUT if _sum(logged, _OUTPUT) or not _sum(now, _REQUESTS) else _REQUESTS
        if any(min(figures) < 0 for figures in risen.values()) or _sum(risen, proof) < _sum(logged, proof):
            risen = now
        alone = True
        if (lost := _sum(unreported, _OUTPUT)) and _sum(risen, _OUTPUT) >= _sum(logged, _OUTPUT) + lost:
            logged, alone = _plus(logged, unreported), False
        output = _sum(risen, _OUTPUT) - _sum(logged, _OUTPUT)
        if any(figures[_INPUT] and model not in risen for model, figures in logged.items()):  # named differently
            risen, logged = ({"": [_sum(each, place) for place in range(4)]} for each in (risen, logged))
        rest = {}
        for model, figures in _plus(risen, logged, -1).items():
            if figures[_INPUT] > 0:
                rest[model] = Usage(figures[_INPUT], max(figures[_CACHED], 0), 0)
        if output > 0:
            model, usage = rest.popitem() if rest else ("", Usage(0, 0))
            rest[model] = Usage(usage.input_tokens, usage.cached_tokens, output)
        return rest, alone and (output == 0 or not _sum(logged, _OUTPUT))


def _figures(metrics: object) -> list[int]:
    usage = copilot.usage_of(dig(metrics, "usage"))
    figures = (usage.input_tokens, usage.cached_tokens, usage.output_tokens, as_int(dig(metrics, "requests", "count")))
    return [figure or 0 for figure in figures]


def _plus(one: _Figures, other: _Figures, sign: int = 1) -> _Figures:
    none = [0, 0, 0, 0]
    return {
        model: [a + sign * b for a, b in zip(one.get(model, none), other.get(model, none), strict=True)]
        for model in {**one, **other}
    }


def _sum(figures: _Figures, place: int) -> int:
    return sum(each[place] for each in figures.values())
