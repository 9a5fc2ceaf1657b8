"""The tools' arguments: their names, bounds and descriptions, and the errors that wrong ones get."""

import json
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails, PydanticKnownError

from turnlog.model import limits
from turnlog.model.advice import Argument
from turnlog.model.errors import Code, TurnlogError, nearest, quoted, unknown
from turnlog.model.filters import ANY_OF, CALL_FILTERS, RUN_FILTERS, YES_NO, CallGroupBy, Filter, GroupBy

from ..redaction.redactor import storable

MIN_REPLY_CHARS = 500
MAX_IDS = 50
_SHOWN_PROBLEMS = 3

Item = TypeVar("Item")


def _as_list(value: object) -> object:
    if isinstance(value, str) and value.startswith("["):  # some hosts send a list as its JSON text
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return [value]
    items = [item for item in value if item not in (None, "")] if isinstance(value, list | tuple) else [value]
    if len(items) > MAX_IDS:  # pydantic counts only after it has made an error for each wrong item
        raise PydanticKnownError("too_long", {"field_type": "List", "max_length": MAX_IDS, "actual_length": len(items)})
    return items


def _as_storable(value: object) -> object:
    return storable(value) if isinstance(value, str) else value


Many = Annotated[tuple[Item, ...], BeforeValidator(_as_list), Field(max_length=MAX_IDS)]
"""A list, for which one value also serves."""
Text = Annotated[str, Field(max_length=4096), BeforeValidator(_as_storable)]
"""A short text that is compared with what is stored."""

Limit = Annotated[int, Field(ge=1, le=limits.MAX_PAGE_ROWS, description="Rows: default 20, 1 to 200.")]
Cursor = Annotated[Text | None, Field(description="The last reply's `nextCursor`.")]


class Arguments(BaseModel):
    """The base of every tool's arguments. Validate with `parse`."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True
    )

    max_chars: int = Field(
        limits.REPLY_CHARS,
        ge=MIN_REPLY_CHARS,
        le=limits.MAX_REPLY_CHARS,
        description="Reply size: default 12000, 500 to 100000.",
    )

    @classmethod
    def parse(cls, arguments: Mapping[str, Any] | None) -> Self:
        """Raises `invalid_request`, with a message that says what to change."""
        names = _names(cls)
        given = {}
        for name, value in (arguments or {}).items():
            if name not in names:
                raise TurnlogError(Code.INVALID_REQUEST, _unknown_argument(name, names))
            if value is not None and value != "":
                given[name] = value
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            phrases = [each for problem in error.errors()[:_SHOWN_PROBLEMS] for each in (" ", *_explained(problem))]
            raise TurnlogError(Code.INVALID_REQUEST, *phrases[1:]) from None


def _taking(filters: Mapping[str, Filter]) -> type[Arguments]:
    """The base of a tool's arguments, with one for each of these filters."""
    many: Any = Many
    fields: dict[str, Any] = {}
    for name, each in filters.items():
        item: Any = bool if each.kind is YES_NO else each.choices or Text
        kind, default = (many[item], ()) if each.kind is ANY_OF else (item | None, None)
        fields[name] = kind, Field(default, description=each.description)
    return create_model("Filters", __base__=Arguments, **fields)


if TYPE_CHECKING:  # mypy takes no base class from a call
    _RunFilters = Arguments
    _CallFilters = Arguments
else:
    _RunFilters, _CallFilters = _taking(RUN_FILTERS), _taking(CALL_FILTERS)


class ListArguments(_RunFilters):
    line: int | None = Field(None, ge=1, description="With `path`: who wrote this line.")
    order: Literal["desc", "asc"] = Field("desc", description="By creation time; default desc.")
    limit: Limit = limits.PAGE_ROWS
    cursor: Cursor = None
    group_by: GroupBy | None = Field(None, description="Sum tokens, cost and time per group instead.")

    @model_validator(mode="after")
    def _line_of_a_file(self) -> Self:
        if self.line and not getattr(self, "path", None):
            raise ValueError("`line` needs the `path` of a file.")
        return self


class GetArguments(Arguments):
    id: Text | None = Field(None, description="A run (run_), session (ses_) or tool call (call_).")
    ids: Many[Text] = Field((), description="Up to 50 runs or sessions.")
    wait_seconds: float = Field(
        0,
        ge=0,
        le=limits.WAIT_SECONDS,
        description="Wait until a run ends or needs an answer, or `output` grows: default 0, at most 45.",
    )
    part: Literal["prompt", "result", "output", "stderr", "diff", "arguments", "transcript"] | None = Field(
        None,
        description="Page through one whole text. Run: prompt, result, output (live log), stderr, diff, "
        "transcript. Session: diff, transcript. Tool call: arguments, result.",
    )
    cursor: Cursor = None

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if self.id and self.ids:
            raise ValueError("Give `id` or `ids`, not both.")
        if self.part and not self.id:
            raise ValueError("`part` needs the `id` of one run, session or tool call.")
        return self


class ListToolCallsArguments(_CallFilters):
    order: Literal["desc", "asc"] | None = Field(None, description="Default: asc with `runId`, else desc.")
    limit: Limit = limits.PAGE_ROWS
    cursor: Cursor = None
    group_by: CallGroupBy | None = Field(None, description="Count per group instead.")


@cache
def _names(kind: type[Arguments]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in kind.model_fields.items())


def _unknown_argument(name: str, names: frozenset[str]) -> str:
    message = unknown("argument", name, names)
    if "Choose from" in message or nearest(name, names):
        return message
    return f"{message} The arguments are: {', '.join(sorted(names))}."


def _explained(problem: ErrorDetails) -> tuple[str, ...]:
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:40]}" for step in problem["loc"]).lstrip(".")
    given, context = problem["input"], problem.get("ctx", {})
    match problem["type"]:
        case "value_error":
            return (Argument(where), f": {context['error']}") if where else (str(context["error"]),)
        case "missing":
            return Argument(where), " is required."
        case "extra_forbidden":
            return Argument(where), " is not a known field. Leave it out."
        case "enum" | "literal_error":
            choices = str(context["expected"]).replace(" or ", ", ").replace("'", "").split(", ")
            return (unknown(where.partition("[")[0], str(given)[:200], choices),)
        case "too_long":
            return Argument(where), f" takes at most {context['max_length']} values."
    shown = quoted(given, 40) if isinstance(given, str) else type(given).__name__
    if isinstance(given, float) or (isinstance(given, int) and given.bit_length() < 64):
        shown = json.dumps(given)
    rule = problem["msg"].removeprefix("Input ").removeprefix("String ").partition(", unable")[0]
    return Argument(where), f" {rule}; got {shown}."
