import json
import subprocess
import sys

import jsonschema
import pytest
from mcp import Client
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

from tests.capabilities.history.asking import TESTER, Asker
from tests.server.plugin.hosts import ERAS, call
from tests.support.stores import finish, open_run
from turnlog import History
from turnlog.capabilities.history.query.arguments import Arguments
from turnlog.server.tools.base import Tool
from turnlog.storage.memory import MemoryStore


class Greeting(Arguments):
    word: str | None = None


async def greet(caller, arguments):
    if arguments.word == "bug":
        raise RuntimeError("an inner secret")
    return {"text": f"{arguments.word}\udcff, {caller.client}"}


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def server(store):
    """As turnlog's own server mounts it."""
    hints = ToolAnnotations(read_only_hint=True)
    extra = Tool("say.hello", "Hello", "Greets.", Greeting, {"text": "string"}, hints, greet, aliases=("say_hello",))
    history = History(Asker(store).reader, prefix="", caller=lambda request: TESTER, tools=[extra])
    return MCPServer("turnlog", extensions=[history])


@pytest.mark.parametrize("mode", ERAS)
async def test_schemas_are_flat_and_small_and_say_their_bounds_in_words(server, mode):
    async with Client(server, mode=mode) as client:
        tools = (await client.list_tools()).tools
        failure = await call(client, "get", id="run_none")
    assert [tool.name for tool in tools] == ["list", "get", "listToolCalls", "say.hello"]
    listed = "".join(tool.model_dump_json(by_alias=True, exclude_none=True) for tool in tools[:3])
    assert len(listed) < 7000
    assert not [word for word in ("$ref", "anyOf", "oneOf", "allOf") if word in listed]
    for tool in tools:
        assert tool.annotations.read_only_hint
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        jsonschema.validate(failure, tool.output_schema)
        for field in tool.input_schema["properties"].values():
            assert field["type"]
            if "maximum" in field:
                assert str(field["maximum"]) in field["description"] and "default" in field["description"]


async def test_a_mounted_tool_answers_to_its_alias_and_nothing_is_recorded(server):
    async with Client(server) as client:
        for name in ("say.hello", "say_hello"):
            assert await call(client, name, word="[1]") == {"text": "[1]�, tester"}
        assert (await call(client, "say.hello", word="x" * 900, maxChars=500))["truncated"]
        await client.call_tool("nothing", {})
        assert (await call(client, "list", status=None, query=""))["total"] == 0


async def test_failures_have_a_code_and_no_traceback(server):
    async with Client(server) as client:
        assert (await call(client, "list", limt=1))["error"] == {
            "code": "invalid_request",
            "message": "Unknown argument 'limt'. Did you mean 'limit'?",
            "retryable": False,
        }
        bug = (await call(client, "say.hello", word="bug"))["error"]
        assert bug["code"] == "internal_error" and "secret" not in bug["message"]
        long = await client.call_tool("list", {"\x01" * 500: 1, "maxChars": 500})
        assert len(long.content[0].text) <= 500 and long.structured_content["error"]["code"] == "invalid_request"


@pytest.mark.parametrize("mode", ERAS)
async def test_a_waiting_call_reports_progress(server, store, mode):
    run, news = open_run(store), []

    async def progress(waited, total, message):
        news.append((total, message))
        finish(store, run.id)

    async with Client(server, mode=mode) as client:
        result = await client.call_tool("get", {"id": run.id, "waitSeconds": 45}, progress_callback=progress)
    assert result.structured_content["run"]["status"] == "completed"
    assert news[0] == (45, f"{run.id} is running; tool calls so far: 0")


def test_the_package_loads_nothing_until_asked_and_the_plugin_only_its_own_code(tmp_path):
    program = f"""
import json, sys, turnlog
bare = list(sys.modules)
from turnlog import *
from mcp.server import MCPServer
MCPServer("shop", extensions=[History("sqlite:///{tmp_path}/history.db")])
History("memory://").attach(MCPServer("shop"))
Logbook("sqlite:///{tmp_path}/history.db").close()
print(json.dumps([bare, list(sys.modules)]))
"""
    bare, plugin = json.loads(subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE).stdout)
    assert [name for name in bare if name.startswith(("turnlog", "pydantic", "mcp"))] == ["turnlog"]
    ours = ("auth", "cli", "capabilities.subagents", "server.http", "server.console", "server.settings")
    foreign = ("authlib", "argon2", "jinja2", "psutil", "fastmcp", *(f"turnlog.{name}" for name in ours))
    assert [name for name in plugin if name.startswith(foreign)] == []
