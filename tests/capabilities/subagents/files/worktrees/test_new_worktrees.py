"""What a new worktree gets beyond git's files, and what a reviewer gets when it is resumed."""

import stat
from pathlib import Path

import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh
from turnlog.model.errors import TurnlogError


@pytest.fixture
def shop(home):
    """The workspace's settings."""
    sh(home.shop, REPOSITORY)
    return home.config["workspaces"]["shop"]


async def test_copied_files_are_there_for_setup_and_are_no_work(home, shop):
    sh(home.shop, "printf '.env\\n.venv\\n' >> .gitignore; git commit -qam ignore")
    sh(home.shop, "mkdir -p certs .venv; echo mine > notes.txt")
    sh(home.shop, "echo A=1 > ../real; chmod 600 ../real; ln -sf ../real .env; echo pem > certs/a.pem")
    shop |= {"copy": [".env", "certs/*.pem", "notes.txt", "absent", ".venv"], "setup": ["cat", ".env"]}
    async with home.host() as host:
        run = await host.start("RUN echo B=2 >> .env", isolation="worktree")
        session = (await host.call("get", id=run["sessionId"]))["session"]
        tree = Path(session["worktree"]["path"])
        assert (await host.call("get", id=run["id"]))["toolCalls"][0]["result"] == "A=1\n"
        assert ((tree / ".env").read_text(), (home.shop / ".env").read_text()) == ("A=1\nB=2\n", "A=1\n")
        assert stat.S_IMODE((tree / ".env").lstat().st_mode) == 0o600
        assert (tree / "certs/a.pem").read_text() == "pem\n"
        assert (tree / "notes.txt").read_text() != "mine\n" and not (tree / ".venv").exists()
        assert (await host.call("get", id=session["id"], part="diff"))["text"] == ""
        absent, folder = [each for each in run["receipt"]["warnings"] if "`copy`" in each]
        assert "names 'absent', but it has no such file" in absent.replace('"', "'") and "use `setup`" in folder
        await host.session("delete", sessionId=session["id"])


@pytest.mark.parametrize("path", ["../.env", "/etc/hosts", "~/.env", ".git/config", "."])
def test_copy_takes_only_paths_of_the_workspace(home, path):
    home.config["workspaces"]["shop"]["copy"] = path
    with pytest.raises(TurnlogError, match=r"workspaces\.shop\.copy.*is no file of the workspace"):
        home.settings()


@pytest.mark.parametrize(
    ("settings", "prompt", "isolation", "advised"),
    [
        ({}, "RUN .venv/bin/pytest", "worktree", True),
        ({"checks": {"tests": ".venv/bin/pytest"}}, "WRITE a b", "worktree", True),
        ({}, "RUN exit 1", "worktree", False),
        ({}, "RUN .venv/bin/pytest", "none", False),
        ({"setup": ["true"]}, "RUN .venv/bin/pytest", "worktree", False),
    ],
)
async def test_a_command_that_a_bare_worktree_lacks_names_setup(home, shop, settings, prompt, isolation, advised):
    shop |= settings
    async with home.host() as host:
        run = await host.start(prompt, isolation=isolation)
    assert any("`setup`" in warning for warning in run["receipt"]["warnings"]) is advised


@pytest.mark.parametrize("isolation", ["worktree", "none"])
async def test_a_resumed_reviewer_gets_what_is_new_and_only_then(home, shop, isolation):
    home.add_standin("reviewer")
    async with home.host() as host:
        author = await host.start("WRITE a.txt first-try", isolation=isolation)
        review = await host.start("SAY wrong", "reviewer", fromSessionId=author["sessionId"])

        async def told():
            await host.resume(review, "SAY again", operationId=str(len(home.prompts("reviewer"))))
            return home.prompts("reviewer")[-1]

        assert await told() == "SAY again"
        fix = await host.resume(author, "WRITE a.txt second-try\nSAY mended")
        news = await told()
        assert "> +second-try" in news and "> mended" in news and "first-try" not in news
        assert await told() == "SAY again"
        await host.session("revert", runId=fix["id"])
        news = await told()
        assert "> +first-try" in news and "mended" not in news
