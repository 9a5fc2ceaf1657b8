"""Which JSON Schemas a CLI can be given. It would refuse or misread others, so those reach the agent in words alone."""

from collections.abc import Iterator

from turnlog.model.dialects.fields import as_list, as_object
from turnlog.model.records import Json

# These mean the same in every draft from 6 on, and to every vendor.
_PORTABLE = frozenset(
    (
        *("type", "title", "description", "enum", "anyOf", "$defs", "$ref", "properties", "required"),
        *("additionalProperties", "items", "minItems", "maxItems", "minimum", "maximum"),
    )
)
_STRICT_DEPTH = 10
_STRICT_CHARS = 15_000  # OpenAI bounds the number and the length of names and values


def portable(schema: Json | None) -> Json | None:
    """The schema without its `$schema`, if it describes an object and has only common keywords."""
    plain = {key: value for key, value in (schema or {}).items() if key != "$schema"}
    if plain.get("type") != "object" or plain.keys() & {"anyOf", "enum", "$ref"}:
        return None
    targets = {f"#/$defs/{name}" for name in as_object(plain.get("$defs")) if name.isidentifier()}
    for node, _ in _nodes(plain):
        if not (isinstance(node, dict) and node.keys() <= _PORTABLE):
            return None
        if "$ref" in node and (len(node) > 1 or node["$ref"] not in targets):
            return None
    return plain


def strict(schema: Json | None) -> Json | None:
    """A portable schema, if it also gives every value a type, requires every property, and allows no other."""
    plain = portable(schema)
    fits = plain and len(str(plain)) <= _STRICT_CHARS
    return plain if fits and all(depth <= _STRICT_DEPTH and _is_strict(node) for node, depth in _nodes(plain)) else None


def _is_strict(node: object) -> bool:
    fields = as_object(node)
    types = as_list(fields.get("type")) or [fields.get("type")]
    if "object" in types:
        all_required = set(as_list(fields.get("required"))) == set(as_object(fields.get("properties")))
        return all_required and "properties" in fields and fields.get("additionalProperties") is False
    return "items" in fields if "array" in types else bool(fields.keys() & {"type", "anyOf", "$ref"})


def _nodes(node: object, depth: int = 1) -> Iterator[tuple[object, int]]:
    """A schema and all those within it."""
    yield node, depth
    fields = as_object(node)
    inner = [*as_object(fields.get("properties")).values(), *as_object(fields.get("$defs")).values()]
    inner += as_list(fields.get("anyOf"))
    inner += (fields[key] for key in ("items", "additionalProperties") if not isinstance(fields.get(key, False), bool))
    for each in inner:
        yield from _nodes(each, depth + 1)
