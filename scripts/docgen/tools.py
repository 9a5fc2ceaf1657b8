"""The argument reference of docs/reference/tools.md, from the schemas that hosts get."""

from types import SimpleNamespace

from pydantic.alias_generators import to_camel

from turnlog.capabilities.history.query.replies.shapes import ToolReply
from turnlog.capabilities.subagents.admission.arguments import ARGUMENTS
from turnlog.server.mcp import with_files
from turnlog.server.tools.history import history_tools
from turnlog.server.tools.schemas import input_schema
from turnlog.server.tools.session import DOTTED_NAME, session_tool


def names(words) -> str:
    return ", ".join(f"`{word}`" for word in words)


def kind(schema) -> str:
    if "items" in schema:
        return f"list of {kind(schema['items'])}"
    if "properties" in schema:
        return f"{{{names(schema['properties'])}}}"
    return names(schema["enum"]) if "enum" in schema else schema["type"]


def operations() -> list[str]:
    lines = ["| `operation` | Needs | Also takes |", "|---|---|---|"]
    for operation, (needed, optional) in ARGUMENTS.items():
        lines.append(f"| `{operation}` | {names(map(to_camel, needed))} | {names(map(to_camel, optional))} |")
    return lines


def section(tool) -> str:
    about = operations() if tool.name == DOTTED_NAME else [tool.description]
    lines = [f"### `{tool.name}`", "", *about, "", "| Argument | Type | Meaning |", "|---|---|---|"]
    for name, schema in input_schema(tool.arguments)["properties"].items():
        lines.append(f"| `{name}` | {kind(schema)} | {schema.get('description', '')} |")
    own = [name for name in tool.output_fields if name not in ToolReply.__annotations__]
    return "\n".join([*lines, "", f"Its reply may hold: {names(own)}."])


def render() -> str:
    listing, get, calls = history_tools(lambda: None, "")
    tools = [listing, with_files(get, None), calls, session_tool(SimpleNamespace(perform=None))]
    return "\n\n".join(map(section, tools))
