"""A `Store` subclass that was written against a release keeps serving `History` and `Logbook`."""

from contextlib import closing

import pytest

from turnlog import Logbook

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
