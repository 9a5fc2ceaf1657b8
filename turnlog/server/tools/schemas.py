"""Flat, compact JSON schemas: no references, no unions and no titles, since every host sends them to its model."""

from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from turnlog.capabilities.history.query.arguments import Arguments
from turnlog.capabilities.history.query.replies.shapes import ToolReply
from turnlog.model.records import Json

_KEPT = ("type", "enum", "description", "minimum", "maximum", "required")
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean", list: "array"}


def input_schema(arguments: type[Arguments]) -> Json:
    schema = arguments.model_json_schema(by_alias=True)
    flat = _flattened(schema, schema.get("$defs", {}))
    flat.pop("description", None)
    flat["properties"]["maxChars"] = flat["properties"].pop("maxChars")  # inherited, so it would come first
    return flat


@cache
def positive_numbers(arguments: type[Arguments]) -> frozenset[str]:
    """The arguments whose bounds rule out 0."""
    properties = arguments.model_json_schema(by_alias=True)["properties"]
    return frozenset(
        name
        for name, schema in properties.items()
        for each in (schema, *schema.get("anyOf", ()))
        if each.get("minimum", 0) > 0 or each.get("exclusiveMinimum", -1) >= 0
    )


def output_schema(fields: Mapping[str, str]) -> Json:
    """From the JSON type of each top-level field. None is required, so that a failure is admitted too."""
    return {
        "type": "object",
        "properties": {name: {"type": kind} for name, kind in {**fields, **fields_of(ToolReply)}.items()},
    }


def fields_of(reply: type[ToolReply]) -> dict[str, str]:
    """The JSON type of each top-level field."""
    return {name: _json_type(kind) for name, kind in get_type_hints(reply).items()}


def _json_type(kind: Any) -> str:
    if isinstance(kind, UnionType):  # `X | None`, and null is never sent
        kind = get_args(kind)[0]
    return "object" if is_typeddict(kind) else _JSON_TYPES[get_origin(kind) or kind]


def _flattened(schema: Json, definitions: Json) -> Json:
    if "anyOf" in schema:  # `X | None`, and null means absent
        schema = next(each for each in schema["anyOf"] if each.get("type") != "null") | schema
    if "$ref" in schema:  # a class's docstring is for its maintainers
        target = definitions[schema["$ref"].rpartition("/")[2]]
        schema = {name: value for name, value in target.items() if name != "description"} | schema
    flat = {name: schema[name] for name in _KEPT if name in schema}
    if "items" in schema:
        flat["items"] = _flattened(schema["items"], definitions)
    if "properties" in schema:
        flat["properties"] = {name: _flattened(each, definitions) for name, each in schema["properties"].items()}
    return flat
