"""The public surface as data, and which changes to it break a program.

A surface maps each item, such as `flag turnlog runs --limit`, to the facts about it. It holds no descriptions.
"""

import ast
import dataclasses
import enum
import inspect
import os
import pkgutil
import re
from typing import TypeVar, get_args
from unittest import mock

import click

import turnlog
import turnlog.model
from tests.support import web
from turnlog import TurnlogError

from . import internals

# Each fact that restricts a caller, and whether its new value admits all that the old one did.
_RESTRICTIONS = {
    "enum": lambda old, new: set(new) >= set(old),
    "required": lambda old, new: set(new) <= set(old),
    "abstract": lambda old, new: set(new) <= set(old),
    **dict.fromkeys(("minimum", "exclusiveMinimum"), lambda old, new: new <= old),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems"), lambda old, new: new >= old),
}
_ORDERED = ("positional", "arguments")
_SPECIAL_METHODS = ("__enter__", "__exit__")


def breaks(released, current):
    """A line for each thing that `released` promises and `current` does not."""
    found = []
    for item, old in released.items():
        if (new := current.get(item)) is None:
            found.append(f"{item} is gone")
        else:
            changed = (fact for fact in old | new if not _is_kept(fact, old, new))
            found += [f"{item}: {fact} was {old.get(fact)!r}, and is {new.get(fact)!r}" for fact in changed]
    return found


def _is_kept(fact, old, new):
    if fact in _RESTRICTIONS:
        return fact not in new or (fact in old and _RESTRICTIONS[fact](old[fact], new[fact]))
    if fact not in old or fact not in new:
        return fact not in old
    if fact in _ORDERED:
        return new[fact][: len(old[fact])] == old[fact]
    return set(new[fact]) >= set(old[fact]) if isinstance(old[fact], list) else new[fact] == old[fact]


def _is_plain(value):
    return isinstance(value, bool | int | float | str)


def _schema(item, schema, definitions):
    """The items of a JSON schema: itself, its properties and its elements."""
    schema = next((each for each in schema.get("anyOf", ()) if each.get("type") != "null"), {}) | schema
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
    facts = {fact: schema[fact] for fact in ("type", *_RESTRICTIONS) if fact in schema}
    facts |= {"enum": [schema["const"]]} if "const" in schema else {}
    facts |= {"default": schema["default"]} if _is_plain(schema.get("default")) else {}
    found = {item: facts}
    for name, inner in schema.get("properties", {}).items():
        found |= _schema(f"{item}.{name}", inner, definitions)
    return found | (_schema(f"{item}[]", schema["items"], definitions) if "items" in schema else {})


async def tools(client):
    found = {}
    for tool in (await client.list_tools()).tools:
        found |= _schema(f"tool {tool.name} input", tool.input_schema, tool.input_schema.get("$defs", {}))
        found |= _schema(f"tool {tool.name} output", tool.output_schema, tool.output_schema.get("$defs", {}))
    return found


def commands(context=None):
    context = context or click.Context(internals.main, info_name="turnlog", **internals.main.context_settings)
    command, path = context.command, context.command_path
    parameters = command.get_params(context)
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    names = {each: [str(arguments.index(each) + 1)] if each in arguments else each.opts for each in parameters}
    required = [names[each][0] for each in parameters if each.required]
    found = {f"command {path}": {"required": required, "arguments": [each.nargs for each in arguments]}}
    for parameter in parameters:
        for name in (*names[parameter], *parameter.secondary_opts):
            found[f"{'argument' if parameter in arguments else 'flag'} {path} {name}"] = _parameter(parameter)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        found |= commands(click.Context(command.get_command(context, name), context, info_name=name))
    return found


def _parameter(parameter):
    kind = parameter.type.to_info_dict()
    facts = {
        "takesValue": not getattr(parameter, "is_flag", False),
        "repeats": parameter.multiple or None,
        "default": parameter.default if _is_plain(parameter.default) else None,
        "enum": kind.get("choices") and list(kind["choices"]),
        "minimum": kind.get("min"),
        "maximum": kind.get("max"),
    }
    return {fact: value for fact, value in facts.items() if value is not None}


def settings(folder):
    found = {}
    for prefix, table in internals.SETTINGS_TABLES.items():
        schema = table.model_json_schema()
        keys = [field.alias or key for key, field in table.model_fields.items() if not field.exclude]
        found[f"settings {prefix}*"] = {"required": [key for key in keys if key in schema.get("required", ())]}
        for key in keys:
            found |= _schema(f"setting {prefix}{key}", schema["properties"][key], schema.get("$defs", {}))
    variables = ["TURNLOG_HOME", *(f"TURNLOG_{key.upper()}" for key in internals.SETTINGS_TABLES[""].model_fields)]
    return found | {f"variable {name}": {} for name in variables if _is_read(name, folder)}


def _is_read(variable, folder):
    """Whether a value in it changes the settings, or is refused by the variable's name."""

    def loaded(**environment):
        read = internals.load_settings(environment={"TURNLOG_HOME": str(folder)} | environment)
        return read.model_dump(), read.store_url

    try:
        return loaded(**{variable: str(folder / "other")}) != loaded()
    except TurnlogError as error:
        return variable in error.message


async def routes(folder):
    with mock.patch.dict(os.environ, TURNLOG_HOME=str(folder)):
        async with web.served(database_url="memory://") as served:
            open_paths, owner_routes = internals.route_table(served)
            found = [(method, route.path) for route in owner_routes for method in route.methods]
            for path in open_paths:
                for method in ("GET", "POST"):
                    if (await served.http.request(method, path)).status_code not in (404, 405):
                        found.append((method, path))
    return {f"route {method} {re.sub('{.*?}', '{}', path)}": {} for method, path in found}


def python_names():
    """What a release promises, as `module:name`: what it exports, and all that the model and the contract define."""
    names = {"turnlog:__version__"}
    for name in turnlog.__all__:
        homes = ("turnlog", internals.home_of(name), getattr(turnlog, name).__module__)
        names |= {f"{home}:{name}" for home in homes}
    model = (each.name for each in pkgutil.walk_packages(turnlog.model.__path__, "turnlog.model."))
    for module in (*model, "turnlog.storage.contract"):
        names |= {f"{module}:{name}" for name in _defined_in(pkgutil.resolve_name(module)) if not name.startswith("_")}
    return sorted(names)


def _defined_in(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
            yield from (each.id for each in names if not isinstance(getattr(module, each.id, None), TypeVar))


def python(names):
    """Those of `names` that can be imported, with their members. It does not matter where they are defined now."""
    found = {"python turnlog.__all__": {"names": turnlog.__all__}}
    for store in (turnlog.Store, internals.AuthStore, internals.ImportStore):
        found[f"subclass of {store.__name__}"] = {"abstract": sorted(store.__abstractmethods__)}
    for name in names:
        try:
            value = pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            continue
        exported = any(value is getattr(turnlog, each) for each in turnlog.__all__)
        if exported and not name.startswith("turnlog:"):
            found[f"python {name}"] = {"exported": True}
        elif inspect.isclass(value):
            found |= _class(f"python {name}", value)
        else:
            found[f"python {name}"] = _signature(value) if inspect.isfunction(inspect.unwrap(value)) else {}
    return found


def _class(item, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("turnlog.")]
    found = {item: _signature(kind) if any(inspect.isfunction(vars(base).get("__init__")) for base in ours) else {}}
    if inspect.isabstract(kind):
        found[item]["abstract"] = sorted(kind.__abstractmethods__)
    if dataclasses.is_dataclass(kind):
        found[item]["fields"] = [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, enum.Enum):
        found |= {f"{item}.{name}": {"value": member.value} for name, member in kind.__members__.items()}
    for name in {name for base in ours for name in vars(base) if not name.startswith("_") or name in _SPECIAL_METHODS}:
        if inspect.isroutine(member := getattr(kind, name)):
            found[f"{item}.{name}"] = _signature(member)
        elif isinstance(member, property):
            found[f"{item}.{name}"] = {}
    return found


def _signature(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    keywords = [each.name for each in named if each.kind is not each.POSITIONAL_ONLY]
    for each in parameters:
        if each.kind is each.VAR_KEYWORD:  # `Unpack[SomeTypedDict]` names what it takes
            keywords += [name for typed in get_args(each.annotation) for name in getattr(typed, "__annotations__", ())]
    return {
        "async": inspect.iscoroutinefunction(function),
        "positional": [each.name for each in named if each.kind is not each.KEYWORD_ONLY],
        "keywords": keywords,
        "required": [each.name for each in named if each.default is each.empty],
    } | {f"default of {each.name}": each.default for each in named if _is_plain(each.default)}
