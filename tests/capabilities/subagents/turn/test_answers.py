"""`resultSchema` and `resultJson`."""

import json
import re
from functools import partial

import pytest

from tests.capabilities.subagents.checks.conftest import rounds
from tests.capabilities.subagents.machines.fleet import make_repository
from tests.support.turns import call
from turnlog.model.access import LOCAL_OWNER

SECRET = "ghp_" + "a1B2" * 9
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": ["integer", "null"]}},
    "required": ["n"],
    "additionalProperties": False,
}


async def test_a_valid_answer_is_the_result_json_and_the_schema_is_not_inherited(home, host):
    run = await host.start('SAY thinking\nSAY {"n": null}', resultSchema=json.dumps(SCHEMA))
    assert (run["status"], run["result"], run["resultJson"]) == ("completed", '{"n": null}', {"n": None})
    assert (await host.call("get", id=run["id"]))["run"]["resultJson"] == {"n": None}
    assert run["prompt"] == 'SAY thinking\nSAY {"n": null}'
    assert home.prompts()[0].endswith(f"{json.dumps(SCHEMA, separators=(',', ':'))}\n\nTask:\n{run['prompt']}")
    plain = await host.resume(run, 'SAY {"n": 1}', resultSchema={})
    assert ("resultJson" in plain, home.prompts()[1]) == (False, 'SAY {"n": 1}')
    error = await host.refusal("start", target="standin", prompt="x", resultSchema={"type": "thing"})
    assert (error["code"], len(home.prompts())) == ("invalid_request", 2)


async def test_result_json_is_redacted_and_whole_or_absent(host):
    run = await host.start(f"SAY {json.dumps([SECRET, *range(600)])}", resultSchema={"type": "array"})
    assert (SECRET in json.dumps(run), run["resultJson"][1:]) == (False, [*range(600)])
    assert "A secret" in run["receipt"]["warnings"][0]
    shown = [(await host.call("get", id=run["id"], maxChars=most))["run"] for most in range(500, 9000, 250)]
    assert all(each.get("resultJson") == run["resultJson"] or each["truncated"] for each in shown)
    assert {len(each.get("resultJson", ())) for each in shown} == {0, 601}
    assert any("resultJson" in each and each["result"] != run["result"] for each in shown)


async def test_an_invalid_answer_fails_its_run_keeps_its_text_and_holds_back_what_depends_on_it(host):
    run = await host.start('SAY {"n": "one"}', resultSchema=SCHEMA)
    assert (run["status"], run["error"]["code"], run["result"]) == ("failed", "provider_error", '{"n": "one"}')
    assert ("$.n: 'one' is not" in run["error"]["message"], {"resultJson", "nextRunId"} & set(run)) == (True, set())
    cut_off = await host.start('SAY {"n": 1}\nSTOP max_tokens', resultSchema=SCHEMA, fixRounds=1)
    assert ("cut short" in cut_off["error"]["message"], {"resultJson", "nextRunId"} & set(cut_off)) == (True, set())


async def test_an_invalid_answer_uses_a_fix_round_which_what_depends_on_it_waits_for(home, host):
    """The stand-in answers a round with `ok`, which is no JSON."""
    first = await host.begin(f"WAIT {home.root}/go\nSAY 1", resultSchema=SCHEMA, fixRounds=5)
    dependant = await host.begin("SAY after", dependsOn=first["id"])
    (home.root / "go").touch()
    chain = await rounds(host, await host.settled(first))
    assert [(run["status"], run["result"]) for run in chain] == [("failed", "1"), ("failed", "ok"), ("failed", "ok")]
    assert chain[-1]["receipt"]["fixRoundsStopped"] == "no_change"
    assert "1 is not of type 'object'" in home.prompts()[1] and '"additionalProperties"' in home.prompts()[1]
    assert chain[-1]["id"] in (await host.settled(dependant))["error"]["message"]


async def test_one_round_mends_a_check_and_an_answer_together(home):
    make_repository(home)
    home.config["workspaces"]["shop"]["checks"] = {"tests": ["test", "-e", "made"]}
    script = "SAY not yet\nROUND 1 WRITE made yes\nROUND 1 SAY null"
    async with home.host() as host:
        first, second = await rounds(host, await host.start(script, resultSchema={"type": "null"}, fixRounds=3))
    assert (first["status"], first["verdict"], "resultJson" in first) == ("failed", "failed", False)
    assert "- tests: failed" in second["prompt"] and "it is not JSON" in second["prompt"]
    assert (second["verdict"], second["resultJson"], second["receipt"]["fixRoundsStopped"]) == (
        "passed",
        None,
        "passed",
    )


async def test_a_schema_is_bounded_and_keeps_no_secret(home, host):
    deep = {}
    for _ in range(100):
        deep = {"not": deep}
    for schema, code in ((deep, "limit_exceeded"), ("[]", "invalid_request"), ({"$ref": "a.json"}, "invalid_request")):
        assert (await host.refusal("start", target="standin", prompt="x", resultSchema=schema))["code"] == code
    reply = await host.session("start", target="standin", prompt="SAY 1", resultSchema={"title": SECRET})
    run = await host.settled(reply["run"])
    assert ("replaced in the schema" in reply["next"], run["resultJson"]) == (True, 1)
    assert host.runtime.store.get_turn(LOCAL_OWNER, run["id"]).result_schema == {"title": "[REDACTED]"}


@pytest.mark.parametrize("database", [None, "memory://"])
async def test_a_later_redaction_leaves_json(home, database):
    home.config |= {"database_url": database} if database else {}
    async with home.host() as host:
        run = await host.start('SAY {"a":"x-1","b":2}', resultSchema={"type": "object", "title": "x-2"})
        store, redact = host.runtime.store, partial(re.compile(r"x-\S+").sub, "gone")
        assert store.rewrite(LOCAL_OWNER, run["id"], redact) and store.rewrite_requests(LOCAL_OWNER, redact)
        assert (await host.call("get", id=run["id"]))["run"]["resultJson"] == {"a": "gone", "b": 2}
        assert store.get_turn(LOCAL_OWNER, run["id"]).result_schema["title"] == "gone"


def test_the_command_prints_only_json(home):
    make_repository(home)
    (home.root / "schema.json").write_text('{"type": "array"}')
    done = home.command("agents", "run", "standin", 'SAY ["\x9b"]', "--result-schema", "schema.json")
    assert (done.returncode, json.loads(done.stdout), "\x9b" in done.stdout) == (0, ["\x9b"], False)
    for given, says in (("missing.json", "missing.json"), ("{no", "--result-schema"), ('{"type": 1}', "$.type")):
        refused = home.command("agents", "run", "standin", "x", "--result-schema", given)
        assert (refused.returncode > 0, says in refused.stderr) == (True, True), refused.stderr


@pytest.mark.real_cli
async def test_claude_and_codex_get_the_schema_themselves_at_read(home, model):
    for name in ("claude", "codex"):
        home.add_cli(name, model)
    options = {"access": "read", "resultSchema": SCHEMA}
    async with home.host() as host:
        by_tool = await host.start(
            f"{call('StructuredOutput', n='x')}\n{call('StructuredOutput', n=1)}", "claude", **options
        )
        assert (by_tool["resultJson"], by_tool["toolCallCount"]) == ({"n": 1}, 2)
        no_tool = await host.resume(by_tool, "SAY I would rather not", **options)
        assert (no_tool["status"], no_tool["result"]) == ("failed", "I would rather not")
        codex = await host.start('SAY {"n": 2}', "codex", **options)
    assert (codex["resultJson"], model.requests[-1].body["text"]["format"]["schema"]) == ({"n": 2}, SCHEMA)
