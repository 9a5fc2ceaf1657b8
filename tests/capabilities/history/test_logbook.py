import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.capabilities.history.asking import refused
from tests.capabilities.history.faults import FaultyStore, eventually
from tests.support.stores import OWNER, T0, SetClock, add_run, open_run, run_ids, update
from turnlog import Logbook, Usage
from turnlog.capabilities.history import embedded
from turnlog.capabilities.history.logbook import CallQuery, GetQuery, RunQuery
from turnlog.capabilities.history.query.arguments import GetArguments, ListArguments, ListToolCallsArguments
from turnlog.capabilities.history.record.orphans import VANISHED_AFTER, Vanished
from turnlog.model.errors import Code, TurnlogError

ROOT = Path(__file__).parents[3]

DOOMED = """
import sys
from turnlog import Logbook
from turnlog.storage import crashpoints

logbook = Logbook(sys.argv[1])
cut_off, ended = logbook.run("cron", name="cut off"), logbook.run("cron", name="ended")
cut_off.tool_call("done").end()
cut_off.tool_call("running")
cut_off.ask("Go on?")
logbook.flush()

def hang(point):
    print(point, flush=True)
    sys.stdin.read()

crashpoints.reached = hang
ended.result = "kept"
ended.complete()
"""


def test_a_program_records_a_run_and_reads_it_back(store):
    with Logbook(store, secrets=["hunter2"]) as logbook:
        with logbook.run("cron", "Ship it", name="deploy", client="ci", meta={"key": "hunter2"}) as run:
            with run.tool_call("shell", {"command": "make"}, kind="execute", paths=["out/app"]) as call:
                call.result, call.exit_code = "no rule", 2
            question = run.ask("Ship anyway?", options=["yes", "no"])
            assert logbook.get(run.id)["run"]["pending"][0]["options"] == ["yes", "no"]
            question.answer("accepted", "yes", by="ann")
            run.log("shipping\n")
            run.report(model="m", usage=Usage(input_tokens=7))
            run.result = {"shipped": True}
        reply = logbook.get(run.id)
        shown = reply["run"]
        assert (shown["status"], shown["title"], shown["result"]) == ("completed", "Ship it", '{"shipped":true}')
        assert (shown["usage"], shown["triggerMeta"]) == ({"inputTokens": 7}, {"key": "[REDACTED]"})
        assert [(each["message"], each["decidedBy"]) for each in reply["interactions"]] == [("yes", "ann")]
        assert logbook.list(trigger="cron", had_interaction=True, query="rule")["total"] == 1
        assert logbook.list_tool_calls(status="failed", path="out")["toolCalls"][0]["exitCode"] == 2
        assert logbook.get(run.id, part="output")["text"] == "shipping\n"
    assert run_ids(store) == [run.id]


def test_its_queries_take_all_of_the_tools_arguments():
    for query, arguments in ((RunQuery, ListArguments), (CallQuery, ListToolCallsArguments), (GetQuery, GetArguments)):
        assert query.__optional_keys__ == arguments.model_fields.keys() - {"id"}


@pytest.mark.parametrize(("error", "status"), [(OSError("disk"), "failed"), (KeyboardInterrupt(), "cancelled")])
def test_an_exception_ends_call_and_run_truly_and_goes_on_its_way(error, status):
    with Logbook("memory://") as logbook:
        with pytest.raises(type(error)), logbook.run("cron") as run, run.tool_call("copy"):
            raise error
        run.complete()
        reply = logbook.get(run.id)
    assert reply["run"]["status"] == reply["toolCalls"][0]["status"] == status
    assert reply["run"].get("error", {}).get("message") == ("OSError: disk" if status == "failed" else None)


def test_closing_interrupts_what_is_open_and_refuses_more():
    store = FaultyStore()
    with Logbook(store) as logbook:
        run = logbook.run("cron")
        with refused("invalid_request", "trigger"):
            logbook.run("subagent")
    logbook.close()
    assert store.get_run(OWNER, run.id).error.code == "interrupted"
    with refused("storage_unavailable", "closed"):
        logbook.run("cron")
    assert run_ids(store) == [run.id]


def test_get_waits_for_another_thread():
    with Logbook("memory://") as logbook:
        run = logbook.run("cron")
        threading.Timer(0.05, run.fail, ["No luck"]).start()
        assert logbook.get(run.id, wait_seconds=45)["run"]["error"]["message"] == "No luck"


def test_an_end_that_the_store_cannot_take_is_readable_at_once_and_published_later(tmp_path):
    store = FaultyStore()
    with Logbook(store, state=tmp_path) as logbook:
        run = logbook.run("cron")
        store.down = True
        with run:
            run.tool_call("step").end()
            run.result = "done"
        assert logbook.list(status="completed")["total"] == 1
        assert logbook.get(run.id, part="result")["text"] == "done"
        with refused("storage_unavailable"):
            logbook.run("cron")
    store.down = False
    with Logbook(store, state=tmp_path) as logbook:
        logbook.list()
    assert (store.get_run(OWNER, run.id).status, store.get_run(OWNER, run.id).tool_call_count) == ("completed", 1)


def test_after_a_sigkill_ended_runs_are_published_and_the_others_interrupted(tmp_path):
    url, pipe = f"sqlite:///{tmp_path}/history.db", subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", DOOMED, url], stdin=pipe, stdout=pipe, text=True) as doomed:
        try:
            assert doomed.stdout.readline() == "outbox\n"
        finally:
            doomed.kill()
    with Logbook(url) as logbook:
        runs = {row["name"]: logbook.get(row["id"]) for row in logbook.list()["runs"]}
    assert (runs["ended"]["run"]["status"], runs["ended"]["run"]["result"]) == ("completed", "kept")
    assert runs["cut off"]["run"]["error"]["code"] == "interrupted"
    assert [call["status"] for call in runs["cut off"]["toolCalls"]] == ["completed", "cancelled"]
    assert runs["cut off"]["interactions"][0]["status"] == "cancelled"
    assert not [*tmp_path.glob("*.state/outbox/*"), *tmp_path.glob("*.state/leases/*")]


def test_a_second_logbook_leaves_the_runs_of_a_live_one_alone(tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"
    with Logbook(url) as first, first.run("cron") as run, Logbook(url) as second, Logbook(url, owner="x") as other:
        assert second.get(run.id)["run"]["status"] == "running"
        assert other.list()["total"] == 0


def test_retention_prunes_in_the_background():
    store = FaultyStore()
    add_run(store)
    recent = add_run(store, at=store.now())
    with Logbook(store, retention="30d"):
        eventually(lambda: run_ids(store) == [recent.id])


def test_a_silent_run_still_shows_a_heartbeat(monkeypatch):
    monkeypatch.setattr(embedded, "HEARTBEAT_SECONDS", 0.01)
    clock = SetClock()
    store = FaultyStore(clock)
    with Logbook(store) as logbook, logbook.run("cron") as run:
        clock.now += VANISHED_AFTER
        eventually(lambda: store.get_run(OWNER, run.id).last_activity_at == clock.now)


def test_only_a_plugin_run_that_two_sweeps_find_silent_is_ended(monkeypatch):
    clock = SetClock()
    store = FaultyStore(clock)
    gone, back = (open_run(store, owner="ann", machine_id="mac_far", lease_id="lease_1.plugin") for _ in range(2))
    open_run(store, machine_id="mac_far", lease_id="lease_2.serve")
    open_run(store, machine_id="mac_here", lease_id="lease_3.plugin")
    vanished = Vanished(store, "mac_here")
    vanished.sweep()
    clock.now += VANISHED_AFTER + 1
    vanished.sweep()

    def outage(**_):
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, "down")

    with monkeypatch.context() as patch, refused("storage_unavailable"):
        patch.setattr(store, "owners", outage)
        vanished.sweep()
    vanished.sweep()
    assert len(store.live_runs("ann")) == 2
    update(store, back.id, owner="ann", at=clock.now)
    vanished.sweep()
    ended = store.get_run("ann", gone.id)
    assert (ended.status, ended.error.code, ended.finished_at) == ("failed", "interrupted", T0)
    assert [run.id for run in store.live_runs("ann")] == [back.id]
    assert len(store.live_runs(OWNER)) == 2


def test_the_example_runs(tmp_path):
    printed = subprocess.run([sys.executable, ROOT / "examples/nightly.py"], cwd=tmp_path, stdout=subprocess.PIPE)
    assert json.loads(printed.stdout)["run"]["result"].startswith("Found Python 3.")


def test_a_run_with_no_folder_keeps_its_paths_as_given():
    with Logbook("memory://") as logbook, logbook.run("cron") as run:
        run.tool_call("write", paths=["None/report.txt", "/srv/report.txt"]).end()
        assert logbook.list_tool_calls()["toolCalls"][0]["paths"] == ["None/report.txt", "/srv/report.txt"]
