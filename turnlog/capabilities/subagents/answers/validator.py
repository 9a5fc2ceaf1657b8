"""A program that validates a JSON Schema, and any answer by it. Only a process can be ended in the middle of a pattern.

It reads an object with `schema`, `seconds` and perhaps `answer` (as JSON text), and writes a list of problems. The
kernel ends it with SIGPROF once it has used that much processor time, so it cannot outlive its parent by more.
"""

import json
import signal
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

_PROBLEMS = 10
_VALUE_CHARS = 100


def _described(error: ValidationError | SchemaError) -> str:
    """Without a long value, which would crowd out the rule that it breaks."""
    value = repr(error.instance)
    text = error.message.replace(value, "the value", 1) if len(value) > _VALUE_CHARS else error.message
    return f"{error.json_path}: {text}"


def _loose_references(resource: Resource[Any], resolver: Any, kind: Any) -> Iterator[str]:
    fields = resource.contents if isinstance(resource.contents, dict) else {}
    for reference in filter(None, map(fields.get, ("$ref", "$dynamicRef"))):
        try:
            kind.check_schema(resolver.lookup(reference).contents)
        except (Unresolvable, SchemaError, ValueError):
            yield f"the reference {reference!r} leads to no schema within it, and nothing is fetched"
    for inner in resource.subresources():
        yield from _loose_references(inner, resolver.in_subresource(inner), kind)


def _problems(request: dict[str, Any]) -> Iterator[str]:
    schema, nothing = request["schema"], Registry[Any]()
    draft = schema.get("$schema", Draft202012Validator.META_SCHEMA["$id"])
    kind = isinstance(draft, str) and validators.validator_for({"$schema": draft}, default=None)
    if not kind:
        yield f"its $schema, {draft!r}, is no known draft"
    elif "answer" in request:
        yield from map(_described, kind(schema, registry=nothing).iter_errors(json.loads(request["answer"])))
    else:
        kind.check_schema(schema)
        root = specification_with(draft).create_resource(schema)
        yield from _loose_references(root, nothing.resolver_with_root(root), kind)


def main() -> None:
    request = json.load(sys.stdin.buffer)
    signal.setitimer(signal.ITIMER_PROF, request["seconds"])
    try:
        problems = list(islice(_problems(request), _PROBLEMS))
    except SchemaError as error:
        problems = [_described(error)]
    json.dump(problems, sys.stdout)


if __name__ == "__main__":
    main()
