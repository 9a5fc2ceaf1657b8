"""A `Store` subclass that was written against a release keeps serving `History` and `Logbook`."""

from contextlib import closing

import pytest
from pydantic.alias_generators import to_camel

from turnlog import Code, Logbook, Store, TurnlogError

from . import replies, surface
from .releases import VERSIONS, load
from .third_party import third_party_store


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def store(version):
    with closing(third_party_store(version)) as opened:
        yield opened


async def test_the_plugin_records_in_it_and_gives_every_reply(store, version):
    assert surface.breaks(load(version, "plugin"), await replies.of_plugin(store)) == []


@pytest.mark.parametrize("has_state", [False, True])
def test_a_logbook_records_in_it_and_applies_each_released_filter(store, tmp_path, has_state):
    labels = {name: f"my-{name}" for name in ("name", "provider", "workspace", "client", "conversation_id")}
    options = {"state": tmp_path if has_state else None, "retention": "90d"}
    with Logbook(store, **options) as logbook:
        with logbook.run("other", "Something else") as other:
            other.tool_call("idle").end("failed")
            other.fail("It broke")
        with logbook.run("cron", "Back up", caller_run_id=other.id, **labels) as run:
            with run.tool_call("shell", {"command": "pg_dump"}, kind="execute", paths=["db/shop.sql"]) as call:
                call.result = "12 tables"
            run.ask("Overwrite?").answer("accepted")
            run.log("dumping\n")
            run.result = "Backed up"
            assert logbook.get(run.id, wait_seconds=0.01)["run"]["status"] == "running"

    with Logbook(store, **options) as logbook:
        shared = {"query": "pg_dump", "status": "completed", "path": "db"}
        own = {"trigger": "cron", "caller_run_id": other.id, "had_interaction": True}
        for name, value in (shared | own | labels).items():
            assert [row["id"] for row in logbook.list(**{name: value})["runs"]] == [run.id], name
        for name, value in (shared | {"run_id": run.id, "name": "shell", "kind": "execute"}).items():
            found = logbook.list_tool_calls(**{name: value})["toolCalls"]
            assert [row["result"] for row in found] == ["12 tables"], name
        for nothing in ({"since": "2999-01-01"}, {"until": "2000-01-01"}):
            assert logbook.list(**nothing)["runs"] == logbook.list_tool_calls(**nothing)["toolCalls"] == []
        assert [group["key"] for group in logbook.list(group_by="status")["groups"]] == ["completed", "failed"]
        assert logbook.get(run.id)["run"]["result"] == "Backed up"
        assert "dumping\n" in logbook.get(run.id, part="output")["text"]


def test_by_default_a_store_declares_what_the_first_release_had():
    tools = load("0.1.0", "server")
    for tool, declared in (("list", Store.run_filters), ("listToolCalls", Store.call_filters)):
        arguments = {
            item.removeprefix(f"tool {tool} input.") for item in tools if item.startswith(f"tool {tool} input.")
        }
        filters = {name for name in arguments if name.isidentifier()} - {
            "order",
            "limit",
            "cursor",
            "groupBy",
            "maxChars",
        }
        assert set(map(to_camel, declared)) == filters
    assert set(Store.groupings) == set(tools["tool list input.groupBy"]["enum"])


@pytest.mark.parametrize(
    ("declaration", "method", "asked"),
    [
        ("run_filters", "list", {"had_interaction": False}),
        ("run_filters", "list", {"provider": "codex", "group_by": "day"}),
        ("call_filters", "list_tool_calls", {"kind": "edit"}),
        ("groupings", "list", {"group_by": "model"}),
    ],
)
def test_what_it_does_not_declare_is_refused_and_never_ignored(store, declaration, method, asked):
    """A store that lacks a released filter stands for a released store that meets a later one."""
    name, value = next(iter(asked.items()))
    lacking = value if declaration == "groupings" else name
    with Logbook(store) as logbook:
        getattr(logbook, method)(**asked)
        setattr(store, declaration, set(getattr(store, declaration)) - {lacking})
        with pytest.raises(TurnlogError, match=to_camel(lacking)) as refusal:
            getattr(logbook, method)(**asked)
        assert refusal.value.code is Code.UNSUPPORTED
        assert "error" not in getattr(logbook, method)(status="failed")
