"""What a user's hooks and a workspace's own API keys do to a turn."""

import json

import pytest

from tests.support.turns import Cli, write
from turnlog.capabilities.subagents.providers.base import TurnSpec
from turnlog.capabilities.subagents.providers.gemini.driver import key_warning
from turnlog.model.access import Access
from turnlog.model.dialects.failures import blocked_by_hook

REASON = "No secrets, please"
BLOCK = f"""echo '{{"decision":"block","reason":"{REASON}"}}'"""
CODEX_HOOK_HASH = "sha256:132ec43f82c6474910392eb415afdfbf44f7909d01fa99fdbba9649106dd6d46"
"""Codex runs only a hook that the user has trusted. Its `hooks/list` gives this for `BLOCK`."""
PI_HOOK = f"""export default (pi) => pi.on("input", (event, ctx) => {{
  ctx.ui.notify("{REASON}");
  return {{ action: "handled" }};
}});"""


def add_blocking_hook(cli):
    hook = [{"hooks": [{"type": "command", "command": BLOCK}]}]
    if cli.name in ("claude", "gemini"):
        path = cli.home / f".{cli.name}/settings.json"
        event = "UserPromptSubmit" if cli.name == "claude" else "BeforeAgent"
        write(path, json.loads(path.read_text()) | {"hooks": {event: hook}})
    elif cli.name == "codex":
        path = write(cli.home / ".codex/hooks.json", {"hooks": {"UserPromptSubmit": hook}})
        with (cli.home / ".codex/config.toml").open("a") as settings:
            settings.write(f'[hooks.state."{path}:user_prompt_submit:0:0"]\ntrusted_hash = "{CODEX_HOOK_HASH}"\n')
    elif cli.name == "copilot":
        hooks = {"userPromptSubmitted": [{"type": "command", "bash": BLOCK}]}
        write(cli.home / ".copilot/hooks/own.json", {"version": 1, "hooks": hooks})
    else:
        write(cli.home / ".pi/agent/extensions/own.ts", PI_HOOK)


@pytest.mark.real_cli
@pytest.mark.parametrize("name", ["claude", "codex", "copilot", "gemini", "pi"])
async def test_a_prompt_that_a_hook_blocks_fails_with_the_hooks_reason(tmp_path, model, name):
    cli = Cli(name, tmp_path, model)
    add_blocking_hook(cli)
    turn = await cli.play("SAY never")
    assert (turn.status, turn.error, turn.answer, model.requests) == ("failed", blocked_by_hook(REASON), None, [])


@pytest.mark.real_cli
async def test_a_session_goes_on_as_if_a_blocked_prompt_had_not_been_sent(home, model):
    home.add_cli("claude", model)
    hook = [{"hooks": [{"type": "command", "command": "if grep -q hunter2; then exit 2; fi"}]}]
    write(home.shop / ".claude/settings.json", {"hooks": {"UserPromptSubmit": hook}})
    async with home.host() as host:
        runs = [await host.start("Use hunter2", "claude")]
        for prompt in ("SAY marzipan", "Use hunter2", "SEEN marzipan"):
            runs.append(await host.resume(runs[0], prompt))
        handed_over = await host.resume(runs[0], "SEEN hunter2", target="standin")
    assert [run["status"] for run in runs] == ["failed", "completed"] * 2
    assert (runs[1]["context"], runs[3]["context"], runs[3]["result"]) == ("fresh", "native", "yes")
    assert (handed_over["context"], handed_over["result"]) == ("digest", "no")


@pytest.mark.real_cli
async def test_gemini_warns_of_the_key_in_the_workspaces_env_file_and_a_hook_may_let_a_prompt_pass(tmp_path, model):
    cli = Cli("gemini", tmp_path, model)
    file = write(cli.folder / ".env", f"GEMINI_API_KEY={cli.environment.pop('GEMINI_API_KEY')}\n")
    settings, hook = cli.home / ".gemini/settings.json", [{"hooks": [{"type": "command", "command": "true"}]}]
    write(settings, json.loads(settings.read_text()) | {"hooks": {"BeforeAgent": hook}})
    turn = await cli.play("SAY hi", access=Access.READ)
    assert (turn.status, turn.answer, len(turn.warnings)) == ("completed", "hi", 1)
    assert f"{file} (GEMINI_API_KEY)" in turn.warnings[0]


KEY = "GEMINI_API_KEY=secret"


@pytest.mark.parametrize(
    ("files", "changes", "source"),
    [
        ({"work/.env": 'export GEMINI_API_KEY = "secret"'}, {}, "work/.env"),
        ({"work/.env": KEY, "work/shop/.env": "PORT=1"}, {}, None),
        ({"work/shop/.env": f"# {KEY}\nGEMINI_API_KEY=\nMY_{KEY}"}, {}, None),
        ({".env": KEY}, {}, None),
        ({".gemini/.env": KEY}, {"access": Access.FULL}, None),
        ({"work/shop/.env": KEY}, {"variables": {"GEMINI_API_KEY": "own"}}, None),
        ({"work/shop/.env": KEY}, {"settings": {"security": {"auth": {"selectedType": "oauth-personal"}}}}, None),
        ({"work/shop/.env": KEY}, {"settings": {"advanced": {"ignoreLocalEnv": True}}}, None),
        ({"work/shop/.gemini/.env": KEY}, {}, None),
        ({"work/shop/.gemini/.env": KEY}, {"access": Access.FULL}, "work/shop/.gemini/.env"),
        ({"work/shop/.gemini/.env": KEY}, {"trust": {"work": "TRUST_FOLDER"}}, "work/shop/.gemini/.env"),
        ({"work/shop/.gemini/.env": KEY}, {"trust": {"work": "TRUST_FOLDER", "work/shop": "DO_NOT_TRUST"}}, None),
    ],
)
def test_only_a_key_that_gemini_takes_from_the_workspace_is_warned_of(tmp_path, files, changes, source):
    for name, text in files.items():
        write(tmp_path / name, text)
    trust = {str(tmp_path / name): level for name, level in changes.get("trust", {}).items()}
    write(tmp_path / ".gemini/trustedFolders.json", trust)
    spec = TurnSpec(
        run_id="run",
        command=("gemini",),
        environment={"HOME": str(tmp_path), **changes.get("variables", {})},
        folder=tmp_path / "work/shop",
        scratch=tmp_path,
        prompt="",
        access=changes.get("access", Access.EDIT),
    )
    warning = key_warning(spec, tmp_path / ".gemini", changes.get("settings", {}), {})
    assert (warning is None) == (source is None)
    assert source is None or (str(tmp_path / source) in warning.text and "secret" not in warning.text)
