"""The Tasks extension, by raw requests and with the Inspector."""

import json

import anyio
import pytest
from mcp.types import ElicitRequest, ElicitResult

from tests.server.hosts.programs import run
from tests.server.hosts.wire import TASKS, messages_of, modern
from tests.support.agents import bare_environment
from tests.support.server import PATIENCE, until
from tests.support.web import rpc
from turnlog.model.access import Scope
from turnlog.model.records import Ask, AskKind, Interaction
from turnlog.server.tools.tasks import answer_in, form_of

FORMS = TASKS | {"elicitation": {}}
INVALID_PARAMS, MISSING_CAPABILITY = -32602, -32021


class TaskHost:
    def __init__(self, server, capabilities=TASKS, token=None):
        self.server, self.capabilities, self.token = server, capabilities, token or server.token(f"host-{id(self)}")

    async def send(self, method, **params):
        return messages_of(await modern(self.server.http, self.token, method, params, capabilities=self.capabilities))[
            -1
        ]

    async def ask(self, method, **params):
        reply = await self.send(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    async def session(self, operation, tool="subagent.session", **arguments):
        return await self.ask("tools/call", name=tool, arguments={"operation": operation, **arguments})

    async def start(self, prompt, **arguments):
        task = await self.session("start", target="standin", prompt=prompt, **arguments)
        assert (task["resultType"], task["status"]) == ("task", "working"), task
        return task["taskId"]

    async def settled(self, task_id):
        with anyio.fail_after(PATIENCE):
            while (task := await self.ask("tasks/get", taskId=task_id))["status"] == "working":
                wait = {"id": task_id.partition(".")[0], "waitSeconds": 45}
                await self.ask("tools/call", name="get", arguments=wait)
        return task

    async def reply(self, task_id):
        task = await self.settled(task_id)
        assert (task["status"], task["resultType"]) == ("completed", "complete"), task
        return task["result"]["structuredContent"]


@pytest.fixture
async def server(delegating):
    async with delegating() as running:
        yield running


async def test_a_task_ends_with_the_reply_that_waiting_would_have_given(server, home):
    host = TaskHost(server)
    assert "io.modelcontextprotocol/tasks" in (await host.ask("server/discover"))["capabilities"]["extensions"]
    asked = {"target": "standin", "prompt": f"WAIT {home.root}/go\nPRINT 9000", "operationId": "once", "maxChars": 3000}
    first, again = [
        (await host.session("start", tool, **asked))["taskId"] for tool in ("subagent.session", "subagent_session")
    ]
    assert (await host.ask("tasks/get", taskId=first))["status"] == "working"
    (home.root / "go").touch()
    reply = await host.reply(first)
    assert (reply["replayed"], reply["run"]["status"], (await host.reply(again))["replayed"]) == (
        False,
        "completed",
        True,
    )
    assert 2000 < len((await host.settled(first))["result"]["content"][0]["text"]) <= 3000
    plain = await host.session("start", **asked)
    assert (plain["resultType"], plain["structuredContent"]["run"]["id"]) == ("complete", reply["run"]["id"])
    failed = await host.reply(await host.start("FAIL 500"))
    assert failed["run"]["error"]["code"] == "provider_error"


async def test_only_a_modern_request_that_declares_it_gets_or_uses_a_task(server):
    host = TaskHost(server)
    task_id, plain = await host.start("HANG"), TaskHost(server, {})
    start = {"target": "standin", "prompt": "HANG", "waitSeconds": 0}
    assert (await plain.session("start", **start))["resultType"] == "complete"
    for method, more in (("get", {}), ("cancel", {}), ("update", {"inputResponses": {}})):
        assert (await plain.send(f"tasks/{method}", taskId=task_id, **more))["error"]["code"] == MISSING_CAPABILITY
    assert "error" in messages_of(await rpc(server.http, host.token, "tasks/get", {"taskId": task_id}))[-1]
    assert (await host.session("start", target="nobody", prompt="x"))["isError"]
    assert (await host.session(["start"]))["isError"]
    for wrong in ("nonsense", task_id.replace("run_", "run_0"), task_id.replace(".12000.", ".1.")):
        assert (await host.send("tasks/get", taskId=wrong))["error"]["code"] == INVALID_PARAMS


async def test_a_task_outlives_a_restart(delegating, home):
    async with delegating() as server:
        before = TaskHost(server)
        done = await before.start("SAY kept")
        await before.settled(done)
        cut = await before.start("HANG")
        await anyio.to_thread.run_sync(until, lambda: "HANG" in home.prompts())
    async with delegating() as server:
        after = TaskHost(server, token=before.token)
        assert (await after.reply(done))["run"]["result"] == "kept"
        assert (await after.reply(cut))["run"]["error"]["code"] == "interrupted"


@pytest.mark.parametrize(
    ("answer", "runs"),
    [
        ({"action": "accept", "content": {"decision": "allow"}}, True),
        ({"action": "accept", "content": {"decision": "deny", "message": "not now"}}, False),
        ({"action": "decline"}, False),
        ({"action": "cancel"}, False),
    ],
)
async def test_a_host_that_shows_forms_answers_through_the_task(server, home, answer, runs):
    host = TaskHost(server, FORMS)
    task_id = await host.start("ASK touch made")
    task = await host.settled(task_id)
    ((key, request),) = task["inputRequests"].items()
    assert (task["status"], request["method"]) == ("input_required", "elicitation/create")
    assert "touch made" in request["params"]["message"]
    for unusable in ({"action": "accept"}, {"action": "accept", "content": {"decision": "maybe"}}, {"what": 1}):
        refusal = await host.send("tasks/update", taskId=task_id, inputResponses={key: unusable})
        assert refusal["error"]["code"] == INVALID_PARAMS
    await host.ask("tasks/update", taskId=task_id, inputResponses={key: answer, "int_other": {}})
    await host.ask("tasks/update", taskId=task_id, inputResponses={key: {"action": "decline"}})
    assert (await host.reply(task_id))["run"]["status"] == "completed"
    assert (home.shop / "made").exists() == runs


def test_a_question_is_a_form_with_one_free_answer():
    ask = Ask(kind=AskKind.QUESTION, title="Which colour?", options=("red", "blue"))
    question = Interaction(id="int_1", run_id="run_1", ask=ask, created_at=0)
    schema = ElicitRequest.model_validate(form_of(question)).params.requested_schema
    assert (schema["required"], schema["properties"]["message"]["description"]) == (["message"], "Such as: red, blue")
    filled = ElicitResult(action="accept", content={"message": "green"})
    assert answer_in(filled, question) == {"decision": "allow", "message": "green"}


def test_a_form_shows_a_command_once_and_says_what_allow_session_covers():
    def form(**fields):
        ask = Ask(kind=AskKind.PERMISSION, **fields)
        params = form_of(Interaction(id="int_1", run_id="run_1", ask=ask, created_at=0))["params"]
        return params["message"].splitlines()[1:], params["requestedSchema"]["properties"]["decision"]["description"]

    for title in ("pytest -q", "Run pytest -q", "pytest"):
        lines, hint = form(title=title, command="pytest -q")
        assert lines == ["pytest -q"] and "this exact command" in hint
    assert form(title="Run the tests", command="pytest -q")[0] == ["Run the tests", "pytest -q"]
    assert "these files" in form(title="Edit", paths=("/a.py",))[1]


async def test_without_forms_the_task_ends_at_a_request_and_respond_makes_the_next(server, home):
    host = TaskHost(server)
    first = await host.start(f"WRITE note.txt allowed by policy\nASK touch made\nWAIT {home.root}/go")
    (asked,) = (await host.reply(first))["run"]["pending"]
    assert asked["command"] == "touch made"
    second = (await host.session("respond", interactionId=asked["id"], decision="allow"))["taskId"]
    await host.ask("tasks/cancel", taskId=first)
    assert [(await host.ask("tasks/get", taskId=each))["status"] for each in (first, second)] == [
        "completed",
        "working",
    ]
    (home.root / "go").touch()
    assert (await host.reply(second))["run"]["status"] == "completed"


async def test_a_cancel_stops_its_own_turn_and_no_later_one(server, home):
    host = TaskHost(server)
    first = await host.start("HANG")
    await host.ask("tasks/cancel", taskId=first)
    assert (await host.settled(first))["status"] == "cancelled"
    assert not home.processes()
    (session,) = (await host.session("list"))["structuredContent"]["sessions"]
    second = (await host.session("resume", sessionId=session["id"], prompt=f"WAIT {home.root}/go"))["taskId"]
    await host.ask("tasks/cancel", taskId=first)
    late = (await host.session("stop", sessionId=session["id"], runId=first.partition(".")[0]))["structuredContent"]
    assert (late["run"]["status"], "later turn goes on" in late["next"]) == ("cancelled", True)
    (home.root / "go").touch()
    assert (await host.reply(second))["run"]["status"] == "completed"


async def test_tasks_need_the_scopes_that_the_tools_need(server, home):
    def holding(*scopes):
        return TaskHost(server, FORMS, server.token("+".join(scopes), frozenset(scopes)))

    owner = TaskHost(server, FORMS)
    task_id = await owner.start("ASK touch made")
    (key,) = (await owner.settled(task_id))["inputRequests"]
    allow = {"inputResponses": {key: {"action": "accept", "content": {"decision": "allow"}}}}
    stranger, reader = holding(Scope.AGENTS_WRITE), holding(Scope.HISTORY_READ)
    for host, method, more in (
        (stranger, "get", {}),
        (stranger, "cancel", {}),
        (reader, "cancel", {}),
        (holding(Scope.HISTORY_READ, Scope.AGENTS_WRITE), "update", allow),
    ):
        assert (await host.send(f"tasks/{method}", taskId=task_id, **more))["error"]["data"]["code"] == "forbidden"
    assert (await reader.settled(task_id))["status"] == "input_required"
    # It could only deny, so it gets no form.
    assert (await stranger.reply(await stranger.start("ASK touch other")))["run"]["status"] == "waiting"
    assert not (home.shop / "made").exists()


@pytest.mark.real_cli
async def test_the_inspector_follows_a_task_to_its_result(server, tmp_path):
    start = {"operation": "start", "target": "standin", "prompt": "SLEEP 1\nSAY by task", "waitSeconds": 0}
    printed = await run(
        *("mcp-inspector", "--cli", f"{server.url}/mcp", "--header", f"Authorization: Bearer {server.token()}"),
        *("--protocol-era", "modern", "--format", "json", "--method", "tools/call"),
        *("--tool-name", "subagent.session", "--tool-args-json", json.dumps(start)),
        env=bare_environment(tmp_path / "inspector"),
        cwd=tmp_path,
    )
    assert json.loads(printed)["result"]["structuredContent"]["run"]["result"] == "by task"


async def test_a_task_follows_a_continuation_to_its_request_and_its_end(delegating, home):
    home.add_standin("second")
    home.save()
    async with delegating() as server:
        host = TaskHost(server, FORMS)
        task_id = await host.start("LIMIT standin\nASK true\nSAY done", onLimit="second")
        [asked] = (await host.settled(task_id))["inputRequests"]
        answer = {"action": "accept", "content": {"decision": "allow"}}
        await host.ask("tasks/update", taskId=task_id, inputResponses={asked: answer})
        run = (await host.reply(task_id))["run"]
        assert (run["provider"], run["result"]) == ("second", "done")

        waiting = await host.start("FAIL 429", onLimit="wait")
        first = await host.ask("tools/call", name="get", arguments={"id": waiting.partition(".")[0], "waitSeconds": 45})
        task = await host.ask("tasks/get", taskId=waiting)
        assert (task["status"], first["structuredContent"]["run"]["nextRunId"] in task["statusMessage"]) == (
            "working",
            True,
        )
        await host.ask("tasks/cancel", taskId=waiting)
        assert (await host.settled(waiting))["status"] == "cancelled"
