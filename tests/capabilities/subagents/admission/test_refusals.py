"""Bad input gets its code and a message that says what to do, and leaves no run."""

import base64

import pytest

from turnlog.model import limits

START = {"operation": "start", "target": "standin", "prompt": "SAY hi"}


def attachment(size, name="a.bin"):
    return {"name": name, "mimeType": "application/octet-stream", "data": base64.b64encode(b"x" * size).decode()}


REFUSALS = [
    (START | {"target": "standim"}, "not_found", "Did you mean 'standin'"),
    (START | {"target": "claude"}, "provider_unavailable", "Install it"),
    (START | {"workspace": "/etc"}, "not_found", "Choose from: shop"),
    (START | {"prompt": ""}, "invalid_request", "needs `prompt`"),
    (START | {"prompt": " \n"}, "invalid_request", "`prompt` is empty"),
    (START | {"promt": "x"}, "invalid_request", "Did you mean 'prompt'"),
    (START | {"sessionId": "ses_1"}, "invalid_request", "does not take `sessionId`"),
    (START | {"model": "--yolo"}, "invalid_request", "`model`"),
    (START | {"access": "read"}, "unsupported", "`edit` or `full`"),
    (START | {"isolation": "worktree"}, "unsupported", "git"),
    (START | {"fromSessionId": "ses_1"}, "not_found", "no session"),
    (START | {"waitSeconds": 46}, "invalid_request", "45"),
    (START | {"prompt": "x" * (limits.PROMPT_CHARS + 1)}, "limit_exceeded", "1,000,000"),
    (START | {"attachments": attachment(limits.ATTACHMENT_BYTES + 1)}, "limit_exceeded", "8 MiB"),
    (START | {"attachments": [attachment(7 * limits.MIB)] * 2}, "limit_exceeded", "12 MiB"),
    (START | {"attachments": attachment(1) | {"data": "no!"}}, "invalid_request", "base64"),
    (START | {"attachments": attachment(1) | {"mimeType": "png"}}, "invalid_request", "image/png"),
    ({"operation": "strat"}, "invalid_request", "Did you mean 'start'"),
    ({}, "invalid_request", "`operation` is required"),
    ({"operation": "resume", "sessionId": "ses_1", "prompt": "x"}, "not_found", "no session"),
    ({"operation": "resume", "sessionId": "s", "prompt": "x", "parentRunId": "root"}, "invalid_request", "Revision"),
    ({"operation": "respond", "interactionId": "int_1", "decision": "allow"}, "not_found", "pending"),
    ({"operation": "revert", "runId": "run_1"}, "not_found", "no run"),
    ({"operation": "stop", "sessionId": "ses_1", "runId": "run_1"}, "not_found", "no run"),
    ({"operation": "list", "cursor": "damaged"}, "invalid_request", "cursor"),
    *(
        ({"operation": operation, "sessionId": "ses_1"}, "not_found", "no session")
        for operation in ("status", "stop", "apply", "discard", "delete")
    ),
]


async def test_each_refusal_names_its_cause_and_leaves_nothing(home, host):
    for arguments, code, words in REFUSALS:
        error = (await host.reply("subagent.session", **arguments))["error"]
        assert (error["code"], words in error["message"]) == (code, True), error
    assert (await host.call("list"))["runs"] == []
    assert (await host.session("list"))["sessions"] == []
    assert home.prompts() == []


async def test_nulls_and_defaults_that_a_host_fills_in_ask_for_nothing(host):
    filled = {"sessionId": None, "model": "", "interrupt": False, "limit": 20, "attachments": []}
    assert (await host.start("SAY hi", **filled))["result"] == "hi"


async def test_with_several_workspaces_one_must_be_named(home):
    (home.root / "blog").mkdir()
    home.config["workspaces"] |= {"blog": {"path": home.root / "blog"}, "gone": {"path": home.root / "gone"}}
    async with home.host() as host:
        assert "blog, gone, shop" in (await host.refusal(**START))["message"]
        assert "is gone" in (await host.refusal(**START, workspace="gone"))["message"]
        above = await host.refusal(**START, workspace="blog", access="full")
        assert (above["code"], 'max_access = "full"' in above["message"]) == ("forbidden", True)
        assert (await host.start("SAY hi", workspace="blog"))["workspace"] == "blog"


@pytest.mark.parametrize(
    ("script", "words"),
    [("#!/bin/sh\necho 0.0.1\n", "older than turnlog can drive"), (None, "Correct `command`")],
)
async def test_a_cli_that_cannot_be_driven_is_unavailable(home, script, words):
    program = home.root / "old-cli"
    if script:
        program.write_text(script)
        program.chmod(0o755)
    home.config["providers"]["claude"] = {"command": [program]}
    async with home.host() as host:
        error = await host.refusal(**START | {"target": "claude"})
        assert (error["code"], words in error["message"]) == ("provider_unavailable", True)


async def test_describe_asks_a_cli_for_its_version_once(home):
    program = home.root / "cli"
    program.write_text(f"#!/bin/sh\necho asked >> {home.root}/asked\necho 99.1.0\n")
    program.chmod(0o755)
    home.config["providers"]["claude"] = {"command": [program]}
    for _ in range(2):
        async with home.host() as host:
            described = await host.session("describe")
    providers = {provider["name"]: provider for provider in described["providers"]}
    assert (providers["claude"]["version"], providers["codex"]["available"]) == ("99.1.0", False)
    assert (home.root / "asked").read_text() == "asked\n"
    assert "truncated" not in described


async def test_a_version_is_asked_for_again_when_the_command_changes(home):
    program = home.root / "launcher"
    program.write_text('#!/bin/sh\necho "$1"\n')
    program.chmod(0o755)
    for version in ("99.1.0", "99.2.0"):
        home.config["providers"]["claude"] = {"command": [program, f"some-package@{version}"]}
        async with home.host() as host:
            providers = (await host.session("describe"))["providers"]
        assert [each["version"] for each in providers if each["name"] == "claude"] == [version]
