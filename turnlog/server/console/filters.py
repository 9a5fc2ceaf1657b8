"""The filters of a list page: those in its address, and a control for each that the tools declare."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from urllib.parse import urlencode

from pydantic.alias_generators import to_camel, to_snake

from turnlog.model import search
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.filters import ANY_OF, PATH, TIME, YES_NO, Filter, Match
from turnlog.model.records import Json, Trigger

from .request import ConsoleRequest

_PERIODS = {"1": "Today", "7": "Last 7 days", "30": "Last 30 days", "90": "Last 90 days"}
_LABELS = {
    "days": "Time",
    "trigger": "Origin",
    "name": "Tool",
    "sessionId": "Session",
    "callerRunId": "Delegated by run",
    "conversationId": "Host conversation",
    "hadInteraction": "Made a request",
    "neededUser": "Needed you",
}
_EXAMPLES = {
    "path": "src/app.py",
    "line": "of that file",
    "commit": "4be91c0",
    "sessionId": "ses_…",
    "callerRunId": "run_…",
}
_LEADING = ("since", "until", "path", "line")
_VALUES: dict[str, dict[str, str]] = {
    "trigger": {
        Trigger.SUBAGENT: "Delegated",
        Trigger.IMPORT: "Imported",
        Trigger.TOOL: "Servers' tool calls",
        Trigger.REVERT: "Reverts",
    },
    "match": {"": "Word starts", Match.WORDS: "Whole words", Match.ANY: "Any one word"},
}


@dataclass(frozen=True, slots=True)
class FilterControl:
    name: str
    value: str
    options: Mapping[str, str] | None = None
    """The text of each value. The empty one restricts nothing. Without options, the value is typed."""
    type: str = "text"
    example: str = ""

    @property
    def label(self) -> str:
        return _LABELS.get(self.name, to_snake(self.name).replace("_", " ").capitalize())

    @property
    def shown(self) -> str:
        return (self.options or {}).get(self.value, self.value)


class Filters:
    """The tools' filters under their own names, and `days`, which stands for the `since` of a period of `/usage`."""

    def __init__(self, request: ConsoleRequest, declared: Mapping[str, Filter]) -> None:
        self._request = request
        self._declared = {to_camel(name): each for name, each in declared.items()}
        self.given: dict[str, str] = {}
        for name, each in self._declared.items():
            if (value := request.http.query_params.get(name, "")).strip():
                self.given[name] = value if each.kind in (ANY_OF, PATH) else value.strip()  # a name may have spaces
        if "since" not in self.given and (days := request.query("days")):
            self.given["days"] = days

    @property
    def match(self) -> str:
        return self.given.get("match", Match.PREFIX)

    @property
    def query(self) -> search.Query | None:
        return search.parse(self.given.get("query"), next((each for each in Match if each == self.match), None))

    def arguments(self) -> Json:
        given: Json = {
            name: [value] if self._declared[name].kind is ANY_OF else value
            for name, value in self.given.items()
            if name != "days"
        }
        if days := self.given.get("days"):
            if days not in _PERIODS:
                raise TurnlogError(Code.INVALID_REQUEST, f"`days` must be one of {', '.join(_PERIODS)}.")
            given["since"] = self._request.times.last_days(int(days))[0].isoformat()
        return given | {"match": self.match}

    @contextmanager
    def showing_refusal(self) -> Iterator[None]:
        """A filter that is refused is shown with the controls, where it can be corrected."""
        try:
            yield
        except TurnlogError as error:
            if error.code in (Code.STORAGE_UNAVAILABLE, Code.INTERNAL_ERROR):
                raise
            self._request.refusal = error

    def link(self, **changes: str | None) -> str:
        """The first page with filters changed, or left out with None. A cursor would skip what newly matches."""
        query = urlencode({name: value for name, value in (self.given | changes).items() if value})
        path: str = self._request.http.scope["path"]
        return f"{path}?{query}" if query else path

    def controls(self, values: Mapping[str, Sequence[str]]) -> dict[str, FilterControl]:
        """For all but `query`. `values` has what to offer for the filters that take names."""
        controls = [self._choice("days", {"": "Any time"} | _PERIODS)]
        names = [name for name in dict.fromkeys((*_LEADING, *self._declared)) if name in self._declared]
        controls += [self._control(name, self._declared[name], values) for name in names if name != "query"]
        return {each.name: each for each in controls}

    def _control(self, name: str, declared: Filter, values: Mapping[str, Sequence[str]]) -> FilterControl:
        value, texts = self.given.get(name, ""), _VALUES.get(name, {})
        anything = {"": f"Any {FilterControl(name, value).label.lower()}"}
        if name == "match":
            return FilterControl(name, "", texts) if self.match == Match.PREFIX else self._choice(name, texts)
        if declared.kind is YES_NO:
            return self._choice(name, {"": "Either", "true": "Yes", "false": "No"})
        if declared.choices:
            return self._choice(name, anything | {each.value: each.capitalize() for each in declared.choices})
        if declared.field and declared.field in values:
            return self._choice(name, anything | {each: texts.get(each, each) for each in values[declared.field]})
        if declared.kind is TIME and _fits_date_field(value):
            return FilterControl(name, value, type="date")
        return FilterControl(name, value, example=_EXAMPLES.get(name, ""))

    def _choice(self, name: str, options: dict[str, str]) -> FilterControl:
        """A drop-down whose options always include the current value."""
        value = self.given.get(name, "")
        return FilterControl(name, value, options | {value: options.get(value, value)})


def _fits_date_field(value: str) -> bool:
    """A browser shows any other value, such as an age, as an empty field."""
    try:
        return not value or date.fromisoformat(value).isoformat() == value
    except ValueError:
        return False
