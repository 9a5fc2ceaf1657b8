"""The real Codex's sandbox, in a session's worktree."""

import tomllib

import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh

GUARDED = '"$common/config" "$common/hooks/pre-commit" "$own/config.worktree" "$own/commondir" .git'
PLACES = "common=$(git rev-parse --git-common-dir); own=$(git rev-parse --git-dir)"


@pytest.mark.real_cli
async def test_an_approved_command_commits_but_cannot_write_hooks_or_configuration(home, model):
    sh(home.shop, f"{REPOSITORY}\nmkdir .git/hooks; git config user.name Test; git config user.email test@example.com")
    home.add_cli("codex", model)
    cache, settings = home.root / "cache", home.root / "home/.codex/config.toml"
    cache.mkdir()
    # The tests' folders are temporary ones, in which Codex may otherwise write anything.
    sandbox = f'writable_roots = ["{cache}"]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n'
    settings.write_text(f"{settings.read_text()}\n[sandbox_workspace_write]\n{sandbox}")
    before = tomllib.loads(settings.read_text())
    tries = (
        f'{PLACES}; for each in {GUARDED} {cache}/a {home.shop}/a; do echo >> "$each" && echo "$each" >> written; done'
    )
    async with home.host() as host:
        first = await host.start("RUN echo a > a && git add a && git commit -m first", "codex", isolation="worktree")
        first = await host.respond(first, "allow")
        second = await host.respond(
            await host.resume(first, f"RUN {tries}; git add written; git commit -m next"), "allow"
        )
        branch = (await host.call("get", id=first["sessionId"]))["session"]["worktree"]["branch"]
    assert (second["status"], second["context"]) == ("completed", "native")
    assert sh(home.shop, f"git log --format=%s {branch}").split() == ["next", "first", "work"]
    assert sh(home.shop, f"git show {branch}:written") == f"{cache}/a"
    assert tomllib.loads(settings.read_text())["sandbox_workspace_write"] == before["sandbox_workspace_write"]
