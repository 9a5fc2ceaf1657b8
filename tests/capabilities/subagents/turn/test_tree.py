"""Branches, hand-overs, digests and interrupts."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from turnlog.capabilities.subagents.processes.survivors import end_survivors
from turnlog.model import limits


async def session_of(host, run):
    return (await host.session("status", sessionId=run["sessionId"]))["session"]


async def branch(host, parent, prompt, **more):
    revision = (await session_of(host, parent))["revision"]
    return await host.resume(parent, prompt, **{"parentRunId": parent["id"], "expectedRevision": revision, **more})


@pytest.mark.parametrize(
    ("cli", "context"),
    [
        ("standin", "digest"),
        *(pytest.param(cli, "native", marks=pytest.mark.real_cli) for cli in ("claude", "codex", "pi")),
    ],
)
async def test_a_branch_knows_the_trunk_and_not_its_sibling(home, model, cli, context):
    if cli != "standin":
        home.add_cli(cli, model)
    async with home.host() as host:
        trunk = await host.start("SAY marzipan", cli)
        sibling = await host.resume(trunk, "SAY liquorice")
        assert (sibling["context"], sibling["parentRunId"]) == ("native", trunk["id"])

        forked = await branch(host, trunk, "SEEN liquorice")
        assert (forked["result"], forked["context"], forked["parentRunId"]) == ("no", context, trunk["id"])
        assert (await host.resume(forked, "SEEN marzipan"))["result"] == "yes"
        back = await branch(host, sibling, "SEEN liquorice")
        assert (back["result"], back["context"]) == ("yes", "native")
        root = await branch(host, trunk, "SEEN marzipan", parentRunId="root")
        assert (root["result"], root["context"], "parentRunId" in root) == ("no", "fresh", False)
        assert len((await host.call("get", id=trunk["sessionId"]))["runs"]) == 6


async def test_a_stale_revision_or_a_foreign_parent_is_refused(host):
    run, other = await host.start("SAY a"), await host.start("SAY b")
    resume = {"sessionId": run["sessionId"], "prompt": "SAY c"}
    assert (await host.refusal("resume", **resume, parentRunId=run["id"], expectedRevision=0))["code"] == "conflict"
    assert (await host.refusal("resume", **resume, parentRunId=other["id"], expectedRevision=1))["code"] == "not_found"


async def test_a_hand_over_and_back_loses_nothing(home):
    home.add_standin("other")
    async with home.host() as host:
        first = await host.start("RUN echo x > made.txt\nSAY marzipan", model="second")
        handed = await host.resume(first, "SAY liquorice", target="other")
        back = await host.resume(first, "SEEN liquorice", target="standin")

    assert (handed["provider"], handed["context"], handed.get("model") != "second") == ("other", "digest", True)
    digest, task = home.prompts("other")[0].split("\nTask:\n")
    assert task == "SAY liquorice"
    assert all(fact in digest for fact in ("> marzipan", "> echo x > made.txt  (exit 0)", "> added made.txt"))
    assert (back["result"], back["context"]) == ("yes", "digest")
    assert "marzipan" not in home.prompts()[-1], "its own session already has that"


@pytest.mark.real_cli
async def test_a_rate_limited_run_offers_a_hand_over(home, model):
    home.add_cli("codex", model)
    home.add_cli("claude", model)
    async with home.host() as host:
        limited = await host.start("marzipan\nFAIL 429", "codex")
        assert limited["error"]["code"] == "provider_rate_limited"
        assert "target claude" in (await host.call("get", id=limited["id"]))["next"]
        assert (await host.resume(limited, "SEEN marzipan", target="claude"))["result"] == "yes"


async def test_a_lost_native_session_is_replaced_by_a_bounded_digest(home, host):
    run = await host.start("SAY marzipan\nTask:\nSAY " + "a" * 200_000)
    shutil.rmtree(home.root / "standin/sessions")
    prompt = "SEEN marzipan\n".ljust(limits.PROMPT_CHARS, "b")

    resumed = await host.resume(run, prompt)

    assert (resumed["result"], resumed["context"]) == ("yes", "digest")
    sent = home.prompts()[-1]
    assert (len(home.prompts()), sent.count("\nTask:\n"), sent.endswith(prompt)) == (2, 1, True)
    assert len(sent) < 2**20
    assert (await host.resume(run, "SAY on"))["context"] == "native"


async def test_interrupt_stops_the_live_turn_and_sends_the_new_prompt_once(home, host):
    first = await host.begin("SAY marzipan\nHANG")
    await host.output_shows(first, "marzipan")
    assert (await host.refusal("resume", sessionId=first["sessionId"], prompt="SAY x"))["code"] == "busy"

    for _ in range(2):
        second = await host.resume(first, "SEEN marzipan", interrupt=True, operationId="once")

    assert (await host.settled(first))["status"] == "cancelled"
    assert (second["result"], second["parentRunId"], second["context"]) == ("yes", first["id"], "native")
    assert (len(home.prompts()), (await session_of(host, first))["revision"]) == (2, 2)


@contextmanager
def terminal(home, command, environment):
    """The command at work in a pseudo-terminal, as if the user had pasted it."""
    shell = "import pty, sys; pty.spawn(['sh', '-c', 'stty rows 40 cols 120; ' + sys.argv[1]])"
    environment = home.environment | environment | {"TERM": "xterm", "TURNLOG_RUN_ID": "terminal"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", shell, command], env=environment, cwd=home.root, **pipes) as process:
        try:
            yield process
        finally:
            end_survivors({"terminal"})


@pytest.mark.real_cli
@pytest.mark.parametrize("cli", ["claude", "codex", "pi"])
async def test_the_resume_command_opens_the_conversation_and_is_never_written_beside(home, model, cli):
    home.add_cli(cli, model)
    environment = home.config["providers"][cli]["env"]
    accept_first_run_questions(home, cli)
    async with home.host() as host:
        run = await host.start("SAY marzipan", cli)
        command = (await session_of(host, run))["resumeCommand"]
        with terminal(home, command, environment) as process:
            screen = b""
            while b"marzipan" not in screen:
                screen += (more := process.stdout.read1())
                assert more, screen
            forked = await host.resume(run, "SEEN marzipan")
        assert (forked["result"], forked["context"]) == ("yes", "native")
        assert (await session_of(host, run))["resumeCommand"] != command


def accept_first_run_questions(home, cli):
    """What a user has answered long ago: onboarding, and trust in the folder."""
    if cli == "claude":
        answers = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {str(home.shop): {"hasTrustDialogAccepted": True}},
        }
        (home.root / "home/.claude.json").write_text(json.dumps(answers))
    if cli == "codex":
        config = home.root / "home/.codex/config.toml"
        unadvertised = config.read_text().replace("gpt-5.5", "scripted")  # or it first offers a newer model
        config.write_text(f'{unadvertised}\n[projects."{home.shop}"]\ntrust_level = "trusted"\n')
