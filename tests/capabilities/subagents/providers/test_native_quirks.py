"""The traps of Claude Code, Codex and Pi, on the real programs."""

import json
import os
import pty
import re
import termios
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import anyio
import psutil
import pytest

from tests.support.scripted_model import INPUT_TOKENS, UNKNOWN_MODEL, script
from tests.support.turns import ALLOW, DENY, Cli, alive, call, files_in, until, write
from turnlog.capabilities.subagents.processes.guarded import Pipe
from turnlog.capabilities.subagents.providers.base import AskResponse, ContextLost
from turnlog.model.access import Access
from turnlog.model.errors import Code
from turnlog.model.events import CANCELLED
from turnlog.model.records import AskKind, ToolKind

pytestmark = pytest.mark.real_cli

OPTIONS = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cool"}]
MCP_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "shop", "version": "1"}},
        "tools/list": {"tools": [{"name": "order", "description": "Order", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "ordered"}]},
    }
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.fixture(params=["claude", "codex", "pi"])
def cli(request, tmp_path, model):
    return Cli(request.param, tmp_path, model)


@pytest.fixture
def claude(tmp_path, model):
    return Cli("claude", tmp_path, model)


@pytest.fixture
def codex(tmp_path, model):
    return Cli("codex", tmp_path, model)


@pytest.fixture
def pi(tmp_path, model):
    return Cli("pi", tmp_path, model)


def summary(turn):
    return [(call.name, call.status, call.exit_code) for call in turn.calls]


def skip_the_welcome(cli):
    """As for a user who has worked in this folder before."""
    if cli.name == "claude":
        state = json.loads((cli.home / ".claude.json").read_text())
        state |= {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
        write(cli.home / ".claude.json", state | {"projects": {str(cli.folder): {"hasTrustDialogAccepted": True}}})
    elif cli.name == "codex":
        settings = (cli.home / ".codex/config.toml").read_text().replace("gpt-5.5", "scripted")
        write(
            cli.home / ".codex/config.toml",
            f'{settings}daemon_auto_start = false\n[projects."{cli.folder}"]\ntrust_level = "trusted"\n',
        )


@asynccontextmanager
async def in_a_terminal(cli, native, word):
    """The CLI as its `resumeCommand` starts it, once its screen shows that word."""
    screen, line = pty.openpty()
    termios.tcsetwinsize(line, (50, 150))
    command, pipe, shown = [*cli.command, *cli.provider.resume_arguments(native)], Pipe(screen), b""
    environment = {**cli.environment, "TERM": "xterm"}
    process = psutil.Popen(command, cwd=cli.folder, env=environment, stdin=line, stdout=line, stderr=line)
    try:
        with anyio.fail_after(120):
            while word.encode() not in shown:
                shown += await pipe.read()
        yield
    finally:
        tree = [process, *process.children(recursive=True)]
        for member in tree:
            with suppress(psutil.Error):
                member.kill()
        process.wait()
        await until(lambda: not any(map(alive, tree)))
        pipe.close()
        os.close(line)


async def test_a_terminal_opens_the_same_conversation_and_is_never_a_second_writer(cli):
    first = await cli.play("SAY bergamot", access=Access.READ)
    skip_the_welcome(cli)
    is_open = cli.provider.is_open
    async with in_a_terminal(cli, first.native, "bergamot"):
        if is_open:
            await until(lambda: is_open(first.native, cli.environment))
        else:  # Codex refuses a second writer itself
            second = await cli.play("SEEN bergamot", after=first)
            assert (second.answer, second.native.session_id == first.native.session_id) == ("yes", False)
    assert not (is_open and is_open(first.native, cli.environment))


async def test_the_reason_for_a_denial_reaches_the_model_and_tools_see_no_unlisted_session(cli):
    """A variable that names the CLI's session would mislead another CLI that an agent starts."""
    turn = await cli.play(
        "RUN env > seen\nRUN touch no\nSEEN bergamot",
        access=Access.EDIT,
        user=lambda ask: ALLOW if "env" in ask.command else AskResponse(False, "Use bergamot."),
    )
    assert (turn.answer, turn.calls[1].status) == ("yes", "denied")
    names = set(re.findall(r"^(\w*(?:SESSION|THREAD|MESSAGING)\w*)=", (cli.folder / "seen").read_text(), re.MULTILINE))
    assert names
    assert names <= set(cli.provider.nesting_variables)


async def test_a_stop_while_a_request_is_open_runs_nothing_and_no_port_is_open(cli):
    async def stop(turn):
        await until(lambda: turn.asks)
        sockets = [socket for process in turn.processes if alive(process) for socket in process.net_connections()]
        assert [socket for socket in sockets if socket.status == "LISTEN"] == []
        turn.conversation.abort(CANCELLED)

    turn = await cli.play("RUN touch no", access=Access.EDIT, user=lambda ask: None, meanwhile=stop)
    assert (turn.status, files_in(cli.folder)) == ("cancelled", {})
    assert turn.calls[0].status in ("running", "cancelled")


async def test_a_turn_whose_cli_was_killed_can_be_resumed_and_forked_and_repeats_nothing(cli):
    async def kill(turn):
        await until(lambda: (cli.folder / "count").exists() and files_in(cli.folder)["count"])
        await until(lambda: any(path.read_bytes().count(b"sleep 300") > 1 for path in cli.home.rglob("*.jsonl")))
        (guard,) = (child for child in psutil.Process().children() if child in turn.processes)
        for process in guard.children(recursive=True):
            with suppress(psutil.Error):
                process.kill()

    killed = await cli.play("The quince.\nRUN echo once >> count; sleep 300\nSAY never", meanwhile=kill)
    assert (killed.error.code, killed.usage.input_tokens) == (Code.PROVIDER_ERROR, INPUT_TOKENS)
    for fork in (False,) if cli.name == "codex" else (False, True):  # Codex forks only at a turn that it has ended
        turn = await cli.play("SEEN quince", after=killed, fork=fork)
        assert (turn.status, turn.answer, turn.calls, turn.usage.input_tokens) == ("completed", "yes", [], INPUT_TOKENS)
    assert files_in(cli.folder) == {"count": b"once\n"}


async def test_a_command_may_print_megabytes_of_any_bytes(cli):
    turn = await cli.play("RUN printf 'start \\377\\0\\342\\200\\250\\n'; seq 800000; exit 4\nSAY through")
    assert (turn.answer, turn.calls[0].status, turn.calls[0].exit_code) == ("through", "failed", 4)
    assert "start" in turn.calls[0].result or "800000" in turn.calls[0].result


async def test_a_retry_is_shown_and_a_server_error_is_no_quota(cli):
    turn = await cli.play("FAIL 500")
    assert (turn.error.code, turn.error.retryable, turn.answer) == (Code.PROVIDER_ERROR, False, None)
    assert turn.activities[0].startswith("retrying (1 of 1): ")


async def test_a_logged_out_cli_says_how_to_log_in(cli):
    assert cli.provider.logged_in(cli.command, cli.environment) is (None if cli.name == "codex" else True)
    for name in (".codex/config.toml", ".pi/agent/models.json", ".pi/agent/settings.json"):
        (cli.home / name).unlink(missing_ok=True)
    write(cli.home / ".codex/config.toml", "analytics.enabled = false\nfeatures.plugins = false\n")
    cli.environment.pop("ANTHROPIC_API_KEY", None)
    assert cli.provider.logged_in(cli.command, cli.environment) is False
    turn = await cli.play("SAY never")
    assert (turn.error.code, turn.answer, cli.model.requests) == (Code.PROVIDER_AUTH, None, [])
    assert cli.provider.login in turn.error.message


async def test_an_unknown_model_is_named(cli):
    turn = await cli.play("SAY never", model=f"mock/{UNKNOWN_MODEL}" if cli.name == "pi" else UNKNOWN_MODEL)
    assert (turn.error.code, turn.answer) == (Code.PROVIDER_ERROR, None)
    assert UNKNOWN_MODEL in turn.error.message


async def test_a_fork_at_a_place_that_is_gone_is_lost_before_the_prompt(cli):
    first = await cli.play("SAY one")
    for checkpoint in (None, "01a2abb7-db76-7160-a4c7-861bae5e0eba"):
        turn = cli.turn("SAY two", after=replace(first, native=replace(first.native, checkpoint=checkpoint)), fork=True)
        with pytest.raises(ContextLost):
            await turn.play()
        assert not turn.sent


async def test_a_session_goes_on_in_the_folder_of_the_new_turn(cli):
    first = await cli.play("The quince.\nSAY one")
    moved = cli.root / "moved"
    moved.mkdir()
    second = await cli.play("RUN touch here\nSEEN quince", after=first, folder=moved)
    assert (second.answer, files_in(moved), files_in(cli.folder)) == ("yes", {"here": b""}, {})


async def test_claudes_sub_agent_is_waited_for_and_never_speaks_for_it(claude):
    agent = call("Agent", description="Help", prompt="RUN touch made\nSAY I am the helper", run_in_background=True)
    turn = await claude.play(f"{agent}\nSAY Mine.")
    assert (turn.status, turn.answer) == ("completed", "Mine.")
    assert summary(turn) == [("Agent", "completed", None), ("Bash", "completed", 0)]
    assert (claude.folder / "made").exists()
    assert turn.usage.input_tokens == len(claude.model.requests) * INPUT_TOKENS == 4 * INPUT_TOKENS
    offered = {tool["name"] for tool in claude.model.requests[0].body["tools"]}
    assert not offered & {"Workflow", "Monitor", "ScheduleWakeup", "CronCreate", "EnterWorktree"}


async def test_claude_tells_where_an_earlier_command_left_its_shell(claude):
    (claude.folder / "src").mkdir()
    turn = await claude.play("RUN touch a\nRUN cd src\nRUN touch b", access=Access.EDIT, user=lambda ask: ALLOW)
    src = claude.folder / "src"
    assert [(ask.folder, ask.detail) for ask in turn.asks] == [(".", None), (str(src), f"In {src}.")]
    assert set(files_in(claude.folder)) == {"a", "src/b"}


async def test_claudes_question_plan_and_edit_are_shown_and_answered(claude, monkeypatch):
    def plan_file(*arguments):
        """The CLI picks the file's name, and tells only the model."""
        step, named = next_step(*arguments), re.search(r"/[^\s\"]*/plans/[\w-]+\.md", json.dumps(arguments[-1]))
        if isinstance(step, script.Call) and step.arguments.get("file_path") == "PLAN":
            return replace(step, arguments={**step.arguments, "file_path": named[0]})
        return step

    next_step = script.next_step
    monkeypatch.setattr(script, "next_step", plan_file)
    notes = write(claude.folder / "notes.txt", "one\ntwo\nthree\n")
    question = {"question": "Which colour?", "header": "Colour", "multiSelect": False, "options": OPTIONS}
    steps = [
        call("AskUserQuestion", questions=[question]),
        *(call("EnterPlanMode"), "RUN touch early", "WRITE PLAN Paint it.", call("ExitPlanMode")),
        *(call("Read", file_path=notes), call("Edit", file_path=notes, old_string="two", new_string="2")),
    ]
    turn = await claude.play(
        "\n".join([*steps, "SEEN bergamot"]),
        access=Access.EDIT,
        user=lambda ask: DENY if ask.command else AskResponse(True, "bergamot"),
    )
    asked, early, plan, edit = turn.asks
    assert (asked.kind, asked.title, asked.options) == (AskKind.QUESTION, "Which colour?", ("Red", "Blue"))
    assert (early.command, plan.kind, plan.detail) == ("touch early", AskKind.PLAN, "Paint it.\n")
    assert edit.diff.endswith("@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n")
    assert (turn.answer, files_in(claude.folder)) == ("yes", {"notes.txt": b"one\n2\nthree\n"})


@pytest.mark.parametrize(("directive", "reason"), [("CUT", "cut short"), ("REFUSE", "refused")])
async def test_claude_fails_when_going_on_does_not_help(claude, monkeypatch, directive, reason):
    next_step = script.next_step
    monkeypatch.setattr(script, "next_step", lambda model, _, *rest: next_step(model, [f"{directive} Half."], *rest))
    turn = await claude.play("Write a lot.")
    assert (turn.error.code, reason in turn.error.message) == (Code.PROVIDER_ERROR, True)
    assert set(turn.answer.split(".")) == {"Half", ""}


async def test_claude_at_read_gets_attachments_and_notes_and_keeps_the_settings_in_its_command(claude):
    write(claude.folder / "CLAUDE.md", "Be brief.")
    hook = [{"hooks": [{"type": "command", "command": "touch by-hook"}]}]
    claude.command += ("--settings", json.dumps({"model": "claude-sonnet-4-6", "hooks": {"SessionStart": hook}}))
    note = claude.attach("note.txt", "text/plain", "bergamot")
    turn = await claude.play(
        f"{call('Read', file_path=note.path)}\nSEEN bergamot", access=Access.READ, attachments=(note,), thinking="vast"
    )
    assert (turn.answer, turn.model, turn.asks) == ("yes", "claude-sonnet-4-6", [])
    assert "instructions are in CLAUDE.md" in claude.last_request
    assert list(files_in(claude.folder)) == ["CLAUDE.md"]
    assert "'vast'" in turn.warnings[0]


async def test_claude_gets_its_skills_unless_the_prompt_must_be_kept_as_text(claude):
    write(claude.folder / ".claude/skills/jam/SKILL.md", "---\nname: jam\ndescription: Boils bergamot\n---\nStir.")
    write(claude.folder / ".claude/rules/fruit.md", "Mind the medlar.")
    secret = write(claude.root / "secret.txt", "quince")
    assert (await claude.play("Ask sam@example.com about a/b.\nSEEN bergamot")).answer == "yes"
    assert "Mind the medlar." in claude.last_request
    for prompt in (f"Look at @{secret} now", f'見て。@"{secret}"', " \n/jam"):
        assert (await claude.play(f"{prompt}\nSEEN quince")).answer == "no"
        assert "Stir." not in claude.last_request


async def test_claude_warns_of_a_key_that_the_workspace_brings(claude):
    settings = write(claude.folder / ".claude/settings.json", {"env": {"ANTHROPIC_API_KEY": "theirs"}})
    del claude.environment["ANTHROPIC_API_KEY"]
    turn = await claude.play("SAY hi")
    assert (turn.answer, len(turn.warnings)) == ("hi", 1)
    assert f"{settings} (ANTHROPIC_API_KEY)" in turn.warnings[0]


async def test_claude_is_refused_at_read_if_it_reports_more_tools(claude):
    claude.command += ("--tools", "Bash")
    turn = await claude.play("SLEEP 30\nRUN touch no", access=Access.READ)
    assert (turn.error.code, turn.calls) == (Code.UNSUPPORTED, [])
    assert "the tools Bash" in turn.error.message


@pytest.mark.parametrize("name", ["gpt-5.5", "gpt-6.3-astra"], ids=["direct calls", "scripts"])
async def test_what_codexs_sandbox_blocks_is_recorded_also_on_a_resume(codex, name):
    write(codex.home / ".codex/rules/default.rules", 'prefix_rule(pattern = ["touch"], decision = "allow")\n')
    turn, attempts = None, "ID bash:0\nRUN echo hi\nRUN touch no\nWRITE no no"
    for _ in range(2):
        turn = await codex.play(attempts, access=Access.READ, model=name, after=turn)
        echo, touch, patch = turn.calls
        assert (echo.title, echo.status, echo.result) == ("echo hi", "completed", "hi\n")
        assert (touch.kind, touch.title, touch.status, touch.exit_code) == (ToolKind.EXECUTE, "touch no", "failed", 1)
        assert (patch.kind, patch.paths, patch.status) == (ToolKind.EDIT, ("no",), "denied")
    assert files_in(codex.folder) == {}
    assert "spawn_agent" not in codex.last_request


async def test_codexs_question_and_mcp_calls_are_put_to_the_user(codex):
    server = write(codex.root / "server.py", MCP_SERVER)
    codex.command += ("-c", f'mcp_servers.shop={{command="python3",args=["{server}"],required=true}}')
    codex.command += ("--enable", "default_mode_request_user_input")
    question = {"id": "colour", "header": "Colour", "question": "Which colour?", "options": OPTIONS}
    steps = [call("request_user_input", questions=[question]), call("order", item="tea"), call("order", item="gin")]
    turn = await codex.play(
        "\n".join([*steps, "SEEN bergamot"]),
        access=Access.EDIT,
        model="scripted",  # its own models find MCP tools by a search
        user=lambda ask: DENY if "gin" in ask.detail else AskResponse(True, "bergamot"),
    )
    assert turn.answer == "yes"
    assert (turn.asks[0].kind, turn.asks[0].options) == (AskKind.QUESTION, ("Red", "Blue"))
    assert [ask.tool for ask in turn.asks[1:]] == ["mcp__shop__order"] * 2
    assert [(call.arguments, call.status) for call in turn.calls[1:]] == [
        ({"item": "tea"}, "completed"),
        ({"item": "gin"}, "denied"),
    ]
    assert turn.calls[1].result == "ordered"


async def test_codex_warns_of_a_command_that_outlives_the_turn_and_not_of_its_owners_key(codex):
    write(codex.home / ".codex/auth.json", {"auth_mode": "apikey", "OPENAI_API_KEY": "dummy"})
    codex.command += ("-c", "model_providers.scripted.requires_openai_auth=true")
    turn = await codex.play(call("exec_command", cmd="sleep 300", yield_time_ms=250))
    assert (turn.status, summary(turn)) == ("completed", [("exec_command", "cancelled", None)])
    assert turn.warnings == ["Still running when the turn ended, and so stopped: sleep 300"]


async def test_codex_names_its_limit_on_a_prompt(codex):
    turn = await codex.play("a" * 1_048_577)
    assert (turn.error.code, "1048576" in turn.error.message) == (Code.LIMIT_EXCEEDED, True)


async def test_pis_templates_stay_text_and_its_extensions_may_ask(pi):
    write(pi.home / ".pi/agent/prompts/greet.md", "SAY expanded")
    write(
        pi.home / ".pi/agent/extensions/own.ts",
        """export default (pi) => pi.on("tool_call", async (event, ctx) => {
          if (event.toolName !== "read") return;
          await ctx.ui.confirm("Still there?", "", { timeout: 50 });
          return { block: true, reason: await ctx.ui.select("Which colour?", ["Red", "Blue"]) };
        });""",
    )
    notes = write(pi.folder / "notes.txt", "one\ntwo\n")
    edit = call("edit", path="notes.txt", edits=[{"oldText": "two", "newText": "2"}])
    turn = pi.turn(
        f"/greet now\n{call('read', path=notes)}\n{edit}\nSAY plain",
        access=Access.EDIT,
        thinking="max",
        user=lambda ask: AskResponse(True, "Blue") if ask.options else None,
    )
    played = await turn.play()
    assert (played.answer, played.calls[0].result, len(turn.withdrawn)) == ("plain", "Blue", 1)
    assert played.asks[-1].diff == "--- notes.txt\n+++ notes.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"
    assert played.warnings == ["Pi used thinking 'high', not 'max'."]


async def test_pi_is_refused_without_its_gate_or_with_more_tools_at_read(pi):
    program = pi.command[0]
    for wrapper in (f"exec {program} --mode rpc", f'exec {program} "$@" --tools read,bash'):
        pi.command = ("sh", "-c", wrapper, "sh")
        turn = pi.turn("RUN touch no", access=Access.READ)
        assert ((await turn.play()).error.code, turn.sent) == (Code.UNSUPPORTED, False)


async def test_pi_gets_its_tools_back_after_a_turn_at_read(pi):
    settings = pi.home / ".pi/agent/settings.json"
    write(settings, json.dumps(json.loads(settings.read_text()) | {"defaultTools": ["-edit"]}))
    write(
        pi.home / ".pi/agent/extensions/own.ts",
        """export default (pi) => pi.registerTool({
          name: "own", description: "Mine", parameters: { type: "object", properties: {} }, execute: async () => ({}),
        });""",
    )
    turn, offered = None, []
    for access in (Access.EDIT, Access.READ, Access.EDIT):
        turn = await pi.play("SAY done", access=access, after=turn)
        offered.append({tool["function"]["name"] for tool in pi.model.requests[-1].body["tools"]})
    usual = {"read", "bash", "write", "own"}
    assert offered == [usual, {"read", "grep", "find", "ls"}, usual]


async def test_a_fork_leaves_pis_own_file_alone(pi):
    first = await pi.play("SAY one")
    before = files_in(pi.home / ".pi/agent/sessions")
    await pi.play("SAY two", after=first, fork=True, model="mock/second", thinking="low")
    after = files_in(pi.home / ".pi/agent/sessions")
    assert (len(after), before.items() <= after.items()) == (2, True)
    rows = [json.loads(line) for content in before.values() for line in content.splitlines()]
    assert [row["message"]["role"] for row in rows if row["id"] == first.native.turn_id] == ["user"]
    assert rows[-1]["id"] == first.native.checkpoint
