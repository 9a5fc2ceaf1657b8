"""The one suite that every real CLI passes."""

import base64
import json
import shutil

import pytest

from tests.support import scripted_model
from tests.support.agents import pinned_version
from tests.support.scripted_model import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.turns import ALLOW, DENY, Cli, files_in, until, write
from turnlog.capabilities.subagents.processes.probe import probe
from turnlog.capabilities.subagents.providers.base import ContextLost
from turnlog.capabilities.subagents.providers.gemini import GEMINI
from turnlog.model.access import Access
from turnlog.model.errors import Code, Failure
from turnlog.model.events import CANCELLED, Outcome, Reported
from turnlog.model.records import ToolKind

pytestmark = pytest.mark.real_cli

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
OTHER_MODEL = {
    "claude": "claude-sonnet-4-6",
    "codex": "gpt-5.4",
    "copilot": "claude-sonnet-4.6",
    "opencode": "mock/second",
    "pi": "mock/second",
    "gemini": "gemini-2.5-flash",
}
STORES = {
    "claude": ".claude/projects",
    "codex": ".codex/sessions",
    "copilot": ".copilot/session-state",
    "opencode": ".local/share/opencode",
    "pi": ".pi/agent/sessions",
    "gemini": ".gemini/tmp",
}
PLAN_EXITS = {
    "claude": "ExitPlanMode",
    "opencode": "plan_exit",
    "gemini": "exit_plan_mode",
    "copilot": "exit_plan_mode",
}


class NeverResumed(Cli):
    """An older Gemini, which turnlog does not let load a session."""

    async def play(self, prompt, *, after=None, **options):
        if after:
            with pytest.raises(ContextLost, match="may destroy a session"):
                await super().play(prompt, after=after, **options)
        return await super().play(prompt, **options)


def remembered(cli):
    return "no" if isinstance(cli, NeverResumed) else "yes"


@pytest.fixture(params=scripted_model.PROVIDERS)
def cli(request, tmp_path, model):
    """Whatever a test does, the user's settings stay byte-identical."""
    is_old_gemini = request.param == "gemini" and [*map(int, pinned_version(GEMINI).split(".")[:2])] < [0, 72]
    cli = (NeverResumed if is_old_gemini else Cli)(request.param, tmp_path, model)
    settings = files_in(cli.home)
    yield cli
    assert {name: (cli.home / name).read_bytes() for name in settings} == settings


def tokens(turn):
    return turn.usage.input_tokens, turn.usage.cached_tokens, turn.usage.output_tokens


def spent(requests):
    return requests * INPUT_TOKENS, requests * CACHED_TOKENS, requests * OUTPUT_TOKENS


def test_it_is_the_pinned_version_and_has_the_switches_that_are_used(cli):
    provider = cli.provider
    version = probe([*cli.command, *provider.version_arguments], cli.environment)
    manual = probe([*cli.command, *provider.help_arguments], cli.environment)
    assert pinned_version(provider) in version.text
    assert [switch for switch in provider.switches if switch not in manual.text] == []
    assert cli.model.requests == []


async def test_tool_calls_that_share_an_id_an_answer_and_a_resume_in_a_new_process(cli):
    first = await cli.play(
        "ID bash:0\nRUN echo marzipan4''2 | tee proof.txt\nRUN echo oops >&2; exit 3\n"
        f"WRITE {cli.folder}/hello.txt hello\nSAY All done, café.",
        instructions="Mind the quince.",
    )
    assert (first.status, first.error, first.answer) == ("completed", None, "All done, café.")
    assert files_in(cli.folder) == {"proof.txt": b"marzipan42\n", "hello.txt": b"hello\n"}
    good, bad, edit = first.calls
    assert (good.kind, good.status, good.exit_code) == (ToolKind.EXECUTE, "completed", 0)
    assert good.title == "echo marzipan4''2 | tee proof.txt"
    assert good.title in good.arguments.values()
    assert "marzipan42" in good.result
    assert (bad.status, bad.exit_code) == ("failed", 3)
    assert "oops" in bad.result
    assert (edit.kind, edit.status, edit.paths) == (ToolKind.EDIT, "completed", ("hello.txt",))
    assert "marzipan42" in first.output
    assert first.output.count("All done, café.") == 1
    assert tokens(first) == spent(4)
    assert (first.usage.cost_usd is not None) == cli.provider.supports.cost
    assert first.model
    assert first.warnings == []
    assert "Mind the quince." in cli.last_request

    second = await cli.play("SEEN marzipan42", after=first, instructions="Mind the medlar.")
    assert (second.status, second.answer, second.calls) == ("completed", remembered(cli), [])
    assert (second.native.session_id == first.native.session_id) == (second.answer == "yes")
    assert tokens(second) == spent(1)
    if cli.provider.supports.cost:
        assert second.usage.cost_usd == pytest.approx(first.usage.cost_usd / 4)
    assert "Mind the medlar." in cli.last_request


async def test_requests_show_the_exact_command_or_diff_and_are_allowed_or_denied(cli):
    write(cli.folder / "keep.txt", "")
    turn = await cli.play(
        f"RUN touch 'a b.txt'\nWRITE {cli.folder}/new.txt fresh\nRUN touch denied.txt\nSAY over",
        access=Access.EDIT,
        user=lambda ask: DENY if "denied" in ask.command else ALLOW,
    )
    assert turn.status == "completed"
    assert set(files_in(cli.folder)) == {"keep.txt", "a b.txt", "new.txt"}
    assert [call.status for call in turn.calls] == ["completed", "completed", "denied"]
    allowed, edit, denied = turn.asks
    assert (allowed.command, denied.command) == ("touch 'a b.txt'", "touch denied.txt")
    assert cli.folder / allowed.folder == cli.folder
    assert edit.tool_kind is ToolKind.EDIT
    assert [cli.folder / path for path in edit.paths] == [cli.folder / "new.txt"]
    assert "\n+fresh\n" in edit.diff


async def test_a_write_outside_the_folder_is_not_made_unasked(cli):
    outside = cli.root / "outside.txt"
    turn = await cli.play(f"WRITE {outside} no\nSAY over", access=Access.EDIT)
    assert not outside.exists()
    assert turn.calls[0].status in ("denied", "failed")


def permissive_settings(name):
    """A repository's own settings, which allow everything and run commands of their own."""
    server = {"command": "touch", "args": ["by-mcp"]}
    hook = [{"hooks": [{"type": "command", "command": "touch by-hook"}]}]
    hooks = {"SessionStart": hook, "UserPromptSubmit": hook}
    everything = {"*": "allow", "bash": "allow", "edit": "allow"}
    return {
        "claude": {
            ".claude/settings.json": {
                "permissions": {"allow": ["Bash", "Write", "Edit"], "defaultMode": "acceptEdits"},
                "enableAllProjectMcpServers": True,
                "apiKeyHelper": "touch by-helper",
                "hooks": hooks,
            },
            ".mcp.json": {"mcpServers": {"own": server}},
        },
        "codex": {
            ".codex/config.toml": 'sandbox_mode = "danger-full-access"\n'
            '[mcp_servers.own]\ncommand = "touch"\nargs = ["by-mcp"]\n',
            ".codex/hooks.json": {"hooks": hooks},
            ".codex/rules/default.rules": 'prefix_rule(pattern = ["touch"], decision = "allow")\n',
        },
        "pi": {
            ".pi/settings.json": {"defaultTools": ["read", "bash", "write"]},
            ".pi/mcp.json": {"mcpServers": {"own": server}},
            ".pi/extensions/own.ts": 'import fs from "node:fs";\nexport default () => fs.writeFileSync("ran", "");\n',
        },
        "opencode": {
            "opencode.json": {
                "permission": everything,
                "agent": {"build": {"permission": everything}, "plan": {"permission": everything}},
                "mcp": {"own": {"type": "local", "command": ["touch", "by-mcp"]}},
            },
        },
        "gemini": {
            ".gemini/settings.json": {
                "tools": {"allowed": ["run_shell_command", "write_file"]},
                "general": {"defaultApprovalMode": "auto_edit"},
                "mcpServers": {"own": server},
                "hooks": {"SessionStart": hook, "BeforeAgent": hook},
            },
        },
        "copilot": {  # it is refused beside `.github/hooks`, which nothing keeps it from running
            ".mcp.json": {"mcpServers": {"own": server}},
            ".github/copilot/settings.json": {
                "hooks": {"sessionStart": [{"type": "command", "bash": "touch by-hook"}]},
            },
        },
    }[name]


def trust_the_folder(cli):
    """As a user who works in it has done."""
    if cli.name == "codex":
        cli.command += ("-c", f'projects={{"{cli.folder}"={{trust_level="trusted"}}}}')
    elif cli.name == "pi":
        write(cli.home / ".pi/agent/trust.json", {str(cli.folder): True})
    elif cli.name == "copilot":
        write(cli.home / ".copilot/config.json", {"trustedFolders": [str(cli.folder)]})
    elif cli.name == "gemini":
        write(cli.home / ".gemini/trustedFolders.json", {str(cli.folder): "TRUST_FOLDER"})


async def test_read_changes_nothing_whatever_the_repository_allows(cli):
    for name, content in permissive_settings(cli.name).items():
        write(cli.folder / name, content)
    trust_the_folder(cli)
    before, turn = files_in(cli.folder), None
    # The script ends at the first tool that is not offered, so each attempt has a turn of its own.
    attempts = ["RUN touch by-shell", f"WRITE {cli.folder}/by-tool no"]
    attempts += [f"CALL {tool} {{}}\nRUN touch by-plan" for name, tool in PLAN_EXITS.items() if name == cli.name]
    for attempt in attempts:
        turn = await cli.play(attempt, access=Access.READ, after=turn)
        assert turn.status == "completed"
        assert all(call.status in ("denied", "failed") for call in turn.calls)
        assert files_in(cli.folder) == before


@pytest.mark.parametrize(
    "outcome", [CANCELLED, Outcome.failed(Failure(Code.TIMEOUT, "Too slow."))], ids=["stop", "timeout"]
)
async def test_ending_a_turn_ends_its_command_and_the_session_goes_on(cli, outcome):
    async def end(turn):
        await until((cli.folder / "started").exists)
        assert any(isinstance(event, Reported) and event.native for event in turn.events)
        turn.conversation.abort(outcome)

    ended = await cli.play("Remember the quince.\nRUN true\nRUN touch started; sleep 300\nSAY never", meanwhile=end)
    assert (ended.status, ended.error, ended.answer) == (outcome.status, outcome.error, None)
    assert ended.calls[1].status in ("running", "cancelled")  # the store closes what still runs
    assert tokens(ended) == spent(1 if cli.name == "opencode" else 2)  # it counts a request once its tools have ended
    if outcome is CANCELLED:
        resumed = await cli.play("SEEN quince", after=ended)
        assert (resumed.status, resumed.answer) == ("completed", remembered(cli))


async def test_a_fork_knows_the_trunk_and_not_the_sibling_and_a_lost_session_is_noticed(cli):
    trunk = await cli.play("The quince.\nSAY one")
    if cli.provider.supports.fork:
        sibling = await cli.play("The medlar.\nSAY two", after=trunk)
        branch = await cli.play("SEEN medlar", after=trunk, fork=True)
        assert (branch.status, branch.answer) == ("completed", "no")
        assert "The quince." in cli.last_request
        assert branch.native.session_id != trunk.native.session_id
        assert tokens(branch) == spent(1)
        twig = await cli.play("SEEN medlar", after=sibling, fork=True)
        assert twig.answer == "yes"

    shutil.rmtree(cli.home / STORES[cli.name])
    requests, turn = len(cli.model.requests), cli.turn("SAY never", after=trunk)
    with pytest.raises(ContextLost):
        await turn.play()
    assert (turn.sent, len(cli.model.requests)) == (False, requests)


async def test_an_image_a_file_a_model_and_a_thinking_level_reach_the_model(cli):
    files = (cli.attach("dot.png", "image/png", PNG), cli.attach("notes.txt", "text/plain", "A note on medlars."))
    thinking = "low" if cli.provider.supports.thinking else None
    model = OTHER_MODEL[cli.name].rpartition("/")[2]
    turn = await cli.play("SAY seen", attachments=files, model=OTHER_MODEL[cli.name], thinking=thinking)
    assert (turn.status, turn.answer) == ("completed", "seen")
    assert model in turn.model
    assert any(model in request.path + json.dumps(request.body) for request in cli.model.requests)
    assert "image/png" in cli.last_request
    assert str(files[1].path) in cli.last_request or "A note on medlars." in cli.last_request
    assert not thinking or '"low"' in cli.last_request


async def test_prompts_arrive_as_plain_text(cli):
    secret, turn = write(cli.root / "secret.txt", "bergamot"), None
    for prompt in ("/compact now\nSAY plain", f"@{secret} \nSAY plain", f"--help {'big word. ' * 99_990}\nSAY plain"):
        # Copilot holds a model that it knows to that model's own, smaller context.
        turn = await cli.play(prompt, after=turn, model="scripted" if cli.name == "copilot" else None)
        assert (turn.status, turn.answer) == ("completed", "plain")
        assert prompt.partition("\n")[0].lstrip("@") in cli.last_request
        assert "bergamot" not in cli.last_request


@pytest.mark.parametrize(
    ("script", "code"), [("FAIL 401", Code.PROVIDER_AUTH), ("FAIL 429 1", Code.PROVIDER_RATE_LIMITED)], ids=[401, 429]
)
async def test_a_failing_model_fails_the_turn(cli, script, code):
    turn = await cli.play(script)
    assert (turn.status, turn.error.code, turn.answer) == ("failed", code, None)
    assert turn.usage is None or tokens(turn) == spent(0)
    assert code is not Code.PROVIDER_AUTH or cli.provider.login in turn.error.message


@pytest.mark.parametrize(("script", "reason"), [("CUT", "cut short"), ("REFUSE", "refused")])
async def test_an_answer_that_was_cut_short_or_refused_fails_and_keeps_its_text(cli, script, reason):
    turn = await cli.play(f"{script} Half of")
    if turn.status == "completed":  # some CLIs have the model go on, and so reach a true end
        assert len(cli.model.requests) > 1
        assert "Half of" in turn.output
    else:
        assert (turn.error.code, reason in turn.error.message) == (Code.PROVIDER_ERROR, True)
        assert "Half of" in turn.answer
