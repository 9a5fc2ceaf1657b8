"""The plain ACP adapter and the Cursor variant, on the stand-in agent."""

import base64
import json

import pytest

from tests.support import standin
from tests.support.turns import write
from turnlog.capabilities.subagents.providers.acp import driver
from turnlog.capabilities.subagents.providers.acp.driver import login_method


def attachment(name, mime_type):
    return {"name": name, "mimeType": mime_type, "data": base64.b64encode(name.encode()).decode()}


def request(method, **params):
    return f"REQUEST {method} {json.dumps(params)}"


def update(kind, **fields):
    return f"UPDATE {json.dumps({'sessionUpdate': kind, **fields})}"


async def calls_of(host, run):
    return (await host.call("listToolCalls", runId=run["id"]))["toolCalls"]


async def test_the_command_is_used_as_it_stands_and_never_at_read(home, host):
    await host.start("SAY hi")
    assert standin.journal(home.root / "standin")[0]["arguments"] == [f"--home={home.root / 'standin'}"]
    assert (await host.refusal("start", target="standin", prompt="SAY no", access="read"))["code"] == "unsupported"


@pytest.mark.parametrize(("flags", "context"), [((), "native"), (("--resume",), "native"), (("--no-load",), "digest")])
async def test_resume_takes_what_the_agent_offers_and_records_no_replayed_history(home, flags, context):
    home.add_standin("standin", *flags)
    async with home.host() as host:
        first = await host.start("USAGE 5 1 2 0.5\nSAY marzipan")
        second = await host.resume(first, "USAGE 7 3 4 0.25\nSEEN marzipan")
        output = await host.call("get", id=second["id"], part="output")
    assert (second["context"], second["result"], second["toolCallCount"]) == (context, "yes", 0)
    assert "marzipan" not in output["text"]
    assert second["usage"] == {"inputTokens": 7, "cachedTokens": 3, "outputTokens": 4, "costUsd": 0.25}


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("{")], ids=["lost", "crash"])
async def test_a_session_that_will_not_load_is_found_out_before_the_prompt(home, host, harm):
    first = await host.start("SAY marzipan")
    harm(next((home.root / "standin/sessions").iterdir()))
    second = await host.resume(first, "SEEN marzipan")
    assert (second["context"], second["result"], len(home.prompts())) == ("digest", "yes", 2)


@pytest.mark.parametrize(
    ("flag", "options", "code", "words"),
    [
        ("--logged-out", {}, "provider_auth", "not logged in"),
        ("--login=fails", {}, "provider_auth", "no stored token"),
        ("--protocol=2", {}, "provider_unavailable", "version '2' of ACP"),
        ("--exit=3", {}, "provider_error", "will not start"),
        ("--no-options", {"model": "second"}, "unsupported", "no choice of model"),
        ("--resume", {"model": "secnod"}, "invalid_request", "Did you mean 'second'"),
        ("--resume", {"thinking": "max"}, "invalid_request", "high, low"),
    ],
)
async def test_an_agent_that_cannot_take_the_turn_never_gets_the_prompt(home, flag, options, code, words):
    home.add_standin("standin", flag)
    async with home.host() as host:
        run = await host.start("SAY no", **options)
    assert (run["status"], run["error"]["code"], home.prompts()) == ("failed", code, [])
    assert words in run["error"]["message"]


@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [
        ("STOP max_tokens", "provider_error", "cut short (max_tokens)"),
        ("STOP refusal", "provider_error", "refused"),
        ("FAIL 401", "provider_auth", "scripted failure 401"),
        ("FAIL 429", "provider_rate_limited", "scripted failure 429"),
        ("EXIT 0", "provider_error", "exited with 0"),
    ],
)
async def test_a_turn_that_ends_badly_fails_and_keeps_its_text(host, ending, code, words):
    run = await host.start(f"SAY so far\n{ending}")
    assert (run["status"], run["error"]["code"], run["result"]) == ("failed", code, "so far")
    assert words in run["error"]["message"]


async def test_words_that_follow_the_turns_end_belong_to_the_answer(home, monkeypatch):
    monkeypatch.setattr(driver, "_QUIET_SECONDS", 1.0)  # so that a busy machine does not matter
    home.add_standin("standin", "--late")
    async with home.host() as host:
        run = await host.start("SAY It is safe to drop the table\nLATE 0.1  only after a backup.")
    assert (run["status"], run["result"]) == ("completed", "It is safe to drop the table only after a backup.")


async def test_an_agent_that_wants_authenticate_gets_it_for_a_new_session_and_for_a_resume(home):
    home.add_standin("standin", "--login=works")
    async with home.host() as host:
        second = await host.resume(await host.start("SAY marzipan"), "SEEN marzipan")
    assert (second["context"], second["result"]) == ("native", "yes")


async def test_a_login_that_waits_for_a_person_is_given_up(home, monkeypatch):
    monkeypatch.setattr(driver, "_LOGIN_SECONDS", 0.05)
    home.add_standin("standin", "--login=hangs")
    async with home.host() as host:
        assert (await host.start("SAY no"))["error"]["code"] == "provider_auth"


@pytest.mark.parametrize(
    ("methods", "chosen"),
    [
        ([{"id": "a"}, {"id": "default"}], "default"),
        ([{"id": "a"}, {"id": "b", "type": "env_var", "vars": [{"name": "SET"}]}], "b"),
        ([{"id": "a", "type": "env_var", "vars": [{"name": "UNSET"}]}, {"id": "b"}, {"id": "c"}], "b"),
        ([{"id": "a", "type": "terminal"}, {"id": "b", "_meta": {"terminal-auth": {"command": "x"}}}, {}], None),
    ],
)
def test_the_login_method_is_one_that_needs_nobody(methods, chosen):
    assert login_method({"authMethods": methods, "_meta": {"defaultAuthMethodId": "default"}}, {"SET": "1"}) == chosen


async def test_a_cli_whose_interpreter_is_missing_is_unavailable_until_it_is_there(home):
    program = write(home.root / "bin/gemini", "#!/usr/bin/env node\n")
    program.chmod(0o755)
    home.config["providers"]["gemini"] = {"env": {"PATH": program.parent}}

    async def described():
        return next(info for info in (await host.session("describe"))["providers"] if info["name"] == "gemini")

    async with home.host() as host:
        refusal = await host.refusal("start", target="gemini", prompt="SAY no")
        assert (refusal["code"], "needs the interpreter node" in refusal["message"]) == ("provider_unavailable", True)
        assert (await described())["available"] is False
        write(program.with_name("node"), "#!/bin/sh\necho 9.9.9\n").chmod(0o755)
        assert (await described()).items() >= {"available": True, "version": "9.9.9"}.items()


async def test_nothing_unknown_fails_a_turn_or_ends_it(host):
    words = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "a sub-agent"}}
    lines = [
        update("news", tea=1),
        'RAW {"id":99,"result":{"stopReason":"end_turn"}}\\n',
        request("fs/read_text_file", path="a"),
        "RAW " + json.dumps({"method": "session/update", "params": {"sessionId": "other", "update": words}}) + "\\n",
        "SAY",
    ]
    run = await host.start("\n".join(lines))
    assert (run["status"], json.loads(run["result"])["code"]) == ("completed", -32601)


async def test_a_prompt_is_never_taken_for_a_command(home, host):
    for prompt in (" /allow-all on", "@secrets", "-h"):
        await host.start(prompt)
    assert home.prompts() == ["Task:\n /allow-all on", "Task:\n@secrets", "-h"]


@pytest.mark.parametrize(("flags", "kind"), [((), "image"), (("--no-images",), "resource_link")])
async def test_an_image_is_shown_where_it_can_be_and_other_files_are_linked(home, flags, kind):
    home.add_standin("standin", *flags)
    async with home.host() as host:
        await host.start("SAY hi", attachments=[attachment("a.png", "image/png"), attachment("b c.csv", "text/csv")])
    sent = standin.journal(home.root / "standin")[0]["attachments"]
    assert [(file["type"], file["mimeType"]) for file in sent] == [(kind, "image/png"), ("resource_link", "text/csv")]


async def test_an_approval_is_never_widened_to_always(host):
    call = {"toolCallId": "1", "kind": "execute", "rawInput": {"command": "make"}}
    options = [{"optionId": "forever", "kind": "allow_always"}]
    run = await host.start(request("session/request_permission", toolCall=call, options=options), access="full")
    assert json.loads(run["result"]) == {"outcome": {"outcome": "cancelled"}}
    assert [call["status"] for call in await calls_of(host, run)] == ["denied"]
    assert "no way to allow it just once" in " ".join(run["receipt"]["warnings"])


@pytest.fixture
async def cursor(home):
    """A host whose `cursor` is a stand-in with Cursor's modes."""
    home.config["providers"]["cursor"] = {"command": standin.command(home.root / "cursor", "--modes=agent,plan,ask")}
    async with home.host() as host:
        yield host


async def test_cursor_is_marked_untested_and_takes_its_mode_from_the_access(home, cursor):
    (described,) = [info for info in (await cursor.session("describe"))["providers"] if info["name"] == "cursor"]
    assert described["untested"] is True
    first = await cursor.start("WRITE a.txt no\nSAY hi", "cursor", access="read")
    second = await cursor.resume(first, "SEEN hi", access="edit", model="second")
    assert (second["result"], second["context"], list(home.shop.iterdir())) == ("yes", "native", [])
    turns = [(entry["mode"], entry["model"], entry["arguments"][2:]) for entry in standin.journal(home.root / "cursor")]
    assert turns == [("ask", "standin", ["acp"]), ("agent", "second", ["--trust", "acp"])]


async def test_cursor_is_refused_at_read_without_its_read_only_mode(home):
    home.config["providers"]["cursor"] = {"command": standin.command(home.root / "cursor", "--modes=agent")}
    async with home.host() as host:
        run = await host.start("SAY no", "cursor", access="read")
    assert (run["error"]["code"], home.prompts("cursor")) == ("unsupported", [])


async def test_cursor_may_not_leave_its_read_only_mode(cursor):
    run = await cursor.start(update("current_mode_update", currentModeId="agent") + "\nHANG", "cursor", access="read")
    assert run["error"]["code"] == "unsupported"


def chunk(text):
    return update("agent_message_chunk", content={"type": "text", "text": text})


async def test_cursors_failures_are_told_from_its_answers(cursor):
    for said, code in {
        "Error: RetriableError: Connection stalled": "provider_error",
        "Error: NonRetriableError: [internal] x": "provider_error",
        "Error: ActionRequiredError: You have hit your usage limit": "provider_rate_limited",
        "Please sign in to continue": "provider_auth",
        "Upgrade your plan to continue": "provider_rate_limited",
        "Add a payment method to continue": "provider_rate_limited",
        "Check your settings to continue": "provider_error",
    }.items():
        run = await cursor.start("SAY So far\n" + chunk(f"\n\n{said}"), "cursor")
        assert (run["status"], run["error"]["code"], run["result"]) == ("failed", code, "So far")
        assert said in run["error"]["message"]
        assert run["error"]["retryable"] is (" RetriableError" in said or code == "provider_rate_limited")
    for before in ("So far.", "So far. ", "So far", 'It is "done"', "So far:\n"):
        run = await cursor.start(chunk(before) + "\n" + chunk("Upgrade your plan to continue"), "cursor")
        assert (run["status"], run["result"].strip()) == ("failed", before.strip())
    run = await cursor.start(chunk("It shows **") + "\n" + chunk("Please sign in to continue"), "cursor")
    assert run["status"] == "completed"
    quoted = ["It logs:", "\n\nError: RetriableError: x", " and then shows ", "Please sign in to continue"]
    run = await cursor.start("\n".join(map(chunk, quoted)), "cursor")
    assert (run["status"], run["result"]) == ("completed", "".join(quoted))
    assert "resumeCommand" not in json.dumps(await cursor.call("get", id=run["sessionId"]))


async def test_cursors_plan_can_be_accepted_or_rejected(cursor):
    script = request("cursor/create_plan", name="Tidy up", plan="1. Sweep")
    waiting = await cursor.start(script, "cursor")
    assert "1. Sweep" in json.dumps(waiting["pending"])
    assert json.loads((await cursor.respond(waiting, "allow"))["result"]) == {"outcome": {"outcome": "accepted"}}
    rejected = await cursor.respond(await cursor.resume(waiting, script), "deny", message="Mop instead")
    assert json.loads(rejected["result"]) == {"outcome": {"outcome": "rejected", "reason": "Mop instead"}}


@pytest.mark.parametrize(
    ("message", "outcome"),
    [
        ("blue", {"outcome": "answered", "answers": [{"questionId": "q", "selectedOptionIds": ["2"]}]}),
        ("Neither", {"outcome": "skipped", "reason": "Neither"}),
    ],
)
async def test_cursors_question_can_be_answered(cursor, message, outcome):
    question = {"id": "q", "prompt": "Which?", "options": [{"id": "1", "label": "Red"}, {"id": "2", "label": "Blue"}]}
    waiting = await cursor.start(request("cursor/ask_question", questions=[question]), "cursor")
    assert waiting["pending"][0]["options"] == ["Red", "Blue"]
    assert json.loads((await cursor.respond(waiting, "allow", message=message))["result"]) == {"outcome": outcome}
