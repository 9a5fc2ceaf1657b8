"""Which messages belong to which call."""

from contextlib import closing

import pytest

from tests.server.relay.relayed import HELLO, part_of, runs_in
from tests.support.stores import OWNER
from turnlog import open_store
from turnlog.capabilities.history.embedded import BestEffortHistory
from turnlog.capabilities.history.host_calls.paused import PausedCalls
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.retention import Retention
from turnlog.model.records import Part
from turnlog.server.relay.frames import Options
from turnlog.server.relay.naming import default_name, server_id
from turnlog.server.relay.traffic import Traffic

DONE = {"content": [{"type": "text", "text": "done"}]}
QUESTION = {"method": "elicitation/create", "params": {"message": "Sure?"}}


class Followed(Traffic):
    def __init__(self, history, name=None):
        super().__init__(history, PausedCalls(), name=name, default_name="app", server_id="s", caller_run_id="run_1")
        self.history = history

    def call(self, request_id, name="act", **params):
        self.from_client({"id": request_id, "method": "tools/call", "params": {"name": name, **params}})

    def runs(self):
        self.history.writer.flush()
        return runs_in(self.history.store)

    def answers(self, run):
        return [(each.status, each.answer.message) for each in self.history.store.list_interactions(OWNER, run.id)]


@pytest.fixture
def traffic():
    with closing(BestEffortHistory(open_store("memory://"), Redactor(), state=None, retention=Retention())) as history:
        yield Followed(history)


def test_each_reply_ends_the_call_with_its_id_and_nothing_else_does(traffic):
    for request_id in (1, "1", 2, 3, 3, 4):
        traffic.call(request_id)
    traffic.from_server({"id": 4, "method": "roots/list"})  # the server numbers its requests by itself
    traffic.from_client({"id": 4, "result": {"roots": []}})
    traffic.from_server({"method": "notifications/cancelled", "params": {"requestId": 4}})
    traffic.from_server({"id": True, "result": DONE})
    traffic.from_server({"id": "1", "error": {"code": -32000, "message": "Down."}})
    traffic.from_server({"id": 1, "result": DONE, "error": None})
    traffic.from_client({"method": "notifications/cancelled", "params": {"requestId": 2}})
    traffic.from_server({"id": 2, "result": DONE})
    traffic.from_server({"id": 3, "result": DONE | {"isError": True}})
    traffic.from_server({"id": 3, "result": DONE})
    statuses = ["completed", "failed", "cancelled", "failed", "completed", "running"]
    assert [run.status for run in traffic.runs()] == statuses
    assert {(run.trigger, run.caller_run_id) for run in traffic.runs()} == {("tool", "run_1")}


@pytest.mark.parametrize(
    "message", [{"id": [], "params": 1}, {"id": 1, "params": {"name": 1}}, {"params": {"name": "a"}}]
)
def test_what_is_no_call_is_no_run(traffic, message):
    traffic.from_client({"method": "tools/call"} | message)
    assert traffic.runs() == []


def test_names_come_from_the_handshake(traffic):
    traffic.from_client({"id": 0, "method": "initialize", "params": HELLO})
    traffic.from_server({"id": 0, "result": {"serverInfo": {"name": "shop"}}})
    traffic.call(1, _meta={"openai/session": "chat"})
    assert [(run.server, run.client, run.conversation_id) for run in traffic.runs()] == [("shop", "desk", "chat")]


@pytest.mark.parametrize(("given", "first", "last"), [(None, "app", "shop"), ("mine", "mine", "mine")])
def test_with_no_handshake_the_first_reply_names_the_server(traffic, given, first, last):
    traffic = Followed(traffic.history, given)
    traffic.call(1, _meta={"io.modelcontextprotocol/clientInfo": {"name": "phone"}})
    assert [(run.server, run.client) for run in traffic.runs()] == [(first, "phone")]
    traffic.from_server({"id": 1, "result": DONE | {"_meta": {"io.modelcontextprotocol/serverInfo": {"name": "shop"}}}})
    assert [run.server for run in traffic.runs()] == [last]


def test_questions_go_to_the_newest_call_that_has_none_open(traffic):
    traffic.call(1)
    traffic.call(2)
    traffic.from_server({"id": "a"} | QUESTION)
    assert [run.status for run in traffic.runs()] == ["running", "waiting"]
    for asked in "bcd":
        traffic.from_server({"id": asked} | QUESTION)
    traffic.from_client({"id": "a", "result": {"action": "accept", "content": {"sure": True}}})
    traffic.from_client({"id": "b", "result": {"action": "decline"}})
    traffic.from_client({"id": "c", "error": {"code": -32601}})
    traffic.from_server({"method": "notifications/cancelled", "params": {"requestId": "d"}})
    assert [traffic.answers(run) for run in traffic.runs()] == [
        [("declined", None)],
        [("accepted", '{"sure":true}'), ("failed", None), ("cancelled", None)],
    ]


def test_the_rounds_of_a_call_are_one_run(traffic):
    traffic.call(1)
    result = {"resultType": "input_required", "inputRequests": {"q": QUESTION}, "requestState": "sealed"}
    traffic.from_server({"id": 1, "result": result})
    traffic.call(2, inputResponses={"q": {"action": "accept"}}, requestState="sealed")
    traffic.from_server({"id": 2, "result": DONE})
    (run,) = traffic.runs()
    assert (run.status, traffic.answers(run)) == ("completed", [("accepted", None)])


def test_stderr_goes_to_the_calls_that_are_open(traffic):
    traffic.stderr(b"starting\n")
    traffic.call(1)
    traffic.stderr("é".encode()[:1])
    traffic.stderr("é".encode()[1:])
    traffic.call(2)
    traffic.stderr(b" both")
    traffic.from_server({"id": 1, "result": DONE})
    traffic.stderr(b" dying")
    traffic.exited(-9)
    first, second = traffic.runs()
    assert [part_of(traffic.history.store, run, Part.STDERR) for run in (first, second)] == ["é both", " both dying"]
    assert (first.status, second.status, second.error.code) == ("completed", "failed", "interrupted")
    assert "signal 9" in second.error.message


def test_after_a_gap_an_open_call_says_that_its_end_is_not_known(traffic):
    traffic.call(1)
    traffic.lost_track()
    assert "not known" in traffic.runs()[0].error.message


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @modelcontextprotocol/server-memory@1.2 /data", "server-memory"),
        ("/usr/bin/python3.12 -u servers/shop.py", "shop"),
        ("env KEY=a/b uvx mcp-server-git", "mcp-server-git"),
        ("docker run -i ghcr.example/org/files:2", "files"),
        ("node", "node"),
    ],
)
def test_a_command_names_its_server_until_that_does(command, name):
    assert default_name(command.split()) == name


def test_a_server_is_known_by_its_given_name_or_else_by_its_command_and_folder(tmp_path, monkeypatch):
    assert server_id(Options(["a"], "shop")) == server_id(Options(["b"], "shop"))
    ids = {server_id(Options(["a"], "shop")), server_id(Options(["shop"])), server_id(Options(["shop", "b"]))}
    monkeypatch.chdir(tmp_path)
    assert len(ids | {server_id(Options(["shop"]))}) == 4
