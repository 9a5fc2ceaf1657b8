"""`get` with `file`, and what `describe` says of a workspace."""

import base64
import json

import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh
from turnlog.capabilities.subagents.operations.reading import GetFileArguments
from turnlog.model.access import LOCAL_OWNER, Caller, MissingScope, Scope

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def home(home):
    sh(home.shop, REPOSITORY)
    return home


async def pages(host, **arguments):
    found = [await host.call("get", **arguments)]
    while cursor := found[-1].get("nextCursor"):
        found.append(await host.call("get", cursor=cursor, **arguments))
    return found


async def text(host, **arguments):
    return "".join(page["text"] for page in await pages(host, **arguments))


async def code(host, **arguments):
    return (await host.reply("get", **arguments)).get("error", {}).get("code")


async def test_a_session_shows_its_worktree_also_while_it_works_and_a_workspace_shows_itself(home):
    (home.shop / "shot.png").write_bytes(PNG)
    async with home.host() as host:
        run = await host.begin("WRITE notes.txt new\nSAY written\nHANG", isolation="worktree")
        await host.output_shows(run, "written")
        session = run["sessionId"]
        assert await text(host, id=session, file="notes.txt") == "new\n"
        assert await text(host, id=session, file=".") == ".gitignore\nnotes.txt\nsrc/\n"
        assert await text(host, workspace="shop", file="notes.txt") == "notes\n"
        assert await text(host, file=str(home.shop / "src/../notes.txt")) == "notes\n"
        assert await text(host, file="src/") == "app.py\n"
        assert (await host.call("get", workspace="shop"))["mimeType"] == "inode/directory"

        result = await host.client.call_tool("get", {"file": "shot.png", "maxChars": 500})
        assert result.structured_content == {"mimeType": "image/png", "totalBytes": len(PNG)}
        assert (result.content[1].mime_type, base64.b64decode(result.content[1].data)) == ("image/png", PNG)

        for wrong in ({"id": run["id"]}, {"id": session, "part": "diff"}, {"id": session, "workspace": "shop"}):
            assert await code(host, file="notes.txt", **wrong) == "invalid_request"
        await host.session("stop", sessionId=session)
        await host.session("discard", sessionId=session)
        assert "was discarded" in (await host.reply("get", id=session, file="."))["error"]["message"]


async def test_pages_fit_join_up_and_hold_no_part_of_a_secret(home):
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEowIBAAKCAQEA7bq9" * 60 + "\n-----END RSA PRIVATE KEY-----"
    lines = [f'{number} "é€😀"\t{TOKEN}\n' for number in range(40)]
    (home.shop / "long.txt").write_text("".join(lines) + key + "\nend\n")
    (home.shop / "latin.txt").write_bytes(b"caf\xe9 " + b"\x80" * 400 + b"\npassword=hunter2\xe9hunter3\n")
    async with home.host() as host:
        found = await pages(host, file="long.txt", maxChars=500)
        assert len(found) > 3
        assert all(len(json.dumps(page, ensure_ascii=False, separators=(",", ":"))) <= 500 for page in found)
        joined = "".join(page["text"] for page in found)
        assert joined == await text(host, file="long.txt")
        assert joined.startswith("".join(lines).replace(TOKEN, "[REDACTED]")) and joined.endswith("\nend\n")
        assert "MIIE" not in joined
        latin = await text(host, file="latin.txt", maxChars=500)
        assert latin == "caf\ufffd " + "\ufffd" * 400 + "\npassword=[REDACTED]\n"

        cursor = found[0]["nextCursor"]
        assert await code(host, file="notes.txt", cursor=cursor) == "invalid_request"
        (home.shop / "long.txt").write_text("short")
        assert "has changed" in (await host.call("get", file="long.txt", cursor=cursor))["next"]


@pytest.mark.parametrize("repository", [True, False])
async def test_what_is_private_or_outside_is_neither_read_nor_listed(home, repository):
    sh(
        home.shop,
        """
        echo out > ../outside; echo build/ >> .gitignore; mkdir build lib; echo x > build/x
        for name in .env .env.local src/.ENV .env.example a.log '[k]ept.log' kept.log ':(top)x'
        do echo x > "$name"; done
        git add -f kept.log
        ln -s ../outside out; ln -s .. up; ln -s .env settings; ln -s .git git; ln -s a.log log; ln -s src inside
        ln -s loop loop; mkfifo pipe; printf 'a\\0b' > blob; echo x > "$(printf 'two\\nlines')"
        cd lib; git init -q --template=; echo own > .gitignore; echo x > own; echo x > open
        """,
    )
    if not repository:
        sh(home.shop, "rm -rf .git")
    hidden = [".env", ".env.local", "src/.ENV", "settings", ".git", ".git/config", "git/config", "lib/.git/HEAD"]
    hidden += ["a.log", "absent.log", "[k]ept.log", "log", "build", "build/x", "lib/own"]
    hidden += ["../outside", "../absent", str(home.root / "outside"), "out", "up", "up/outside"]
    shown = [".env.example", "inside/app.py", "up/shop/notes.txt", "lib/open", ":(top)x"]
    expected = dict.fromkeys(hidden, "forbidden") | dict.fromkeys(shown)
    expected |= {"kept.log": None if repository else "forbidden", "absent": "not_found", "notes.txt/x": "not_found"}
    expected |= {"pipe": "unsupported", "blob": "unsupported", "loop": "invalid_request"}
    async with home.host() as host:
        assert {path: await code(host, file=path) for path in expected} == expected
        listed = (await text(host, file=".")).splitlines()
        assert not {*hidden, "build/", ".git/"}.difference(["settings", "log", "out", "up"]).intersection(listed)
        assert {"src/", "notes.txt", '"two\\nlines"'} <= {*listed} and ("kept.log" in listed) is repository
        assert await text(host, file="lib") == ".gitignore\nopen\n"


async def test_neither_the_state_folder_nor_a_session_outside_the_workspaces_is_read(home):
    home.config["workspaces"]["all"] = {"path": home.root}
    async with home.host() as host:
        run = await host.start("SAY ok", workspace="shop")
        assert await code(host, workspace="all", file="turnlog/config.toml") == "forbidden"
        assert "turnlog/" not in await text(host, workspace="all")
        assert await code(host, file=".") == "invalid_request"
        host.runtime.store.move_session(LOCAL_OWNER, run["sessionId"], str(home.root / "home"), None)
    del home.config["workspaces"]["all"]
    async with home.host() as host:
        assert await code(host, id=run["sessionId"], file=".") == "forbidden"


async def test_files_need_agents_read_and_another_clients_session_also_history(home):
    async with home.host() as host:
        session = (await host.start("SAY ok"))["sessionId"]

        async def lacking(*scopes, **arguments):
            caller = Caller("other", "other", scopes=frozenset(scopes))
            try:
                await host.runtime.file_reader.read(caller, GetFileArguments.parse({"file": "notes.txt"} | arguments))
            except MissingScope as refusal:
                return refusal.scope
            return None

        assert await lacking(Scope.HISTORY_READ) is Scope.AGENTS_READ
        assert await lacking(Scope.HISTORY_READ, id=session) is Scope.AGENTS_READ
        assert await lacking(Scope.AGENTS_READ) is None
        assert await lacking(Scope.AGENTS_READ, id=session) is Scope.HISTORY_READ
        assert await lacking(Scope.AGENTS_READ, Scope.HISTORY_READ, id=session) is None


async def test_describe_gives_branch_changes_checks_and_patterns(home):
    (home.root / "plain").mkdir()
    home.config["workspaces"]["plain"] = {"path": home.root / "plain"}
    home.config["workspaces"]["shop"] |= {"checks": {"tests": "true"}, "allow": ["pytest *", f"login {TOKEN}"]}
    async with home.host() as host:
        shop, plain = (await host.session("describe"))["workspaces"]
        assert (shop["branch"], shop["dirty"], shop["checks"]) == ("main", False, ["tests"])
        assert shop["allow"] == ["pytest *", "login [REDACTED]"]
        assert set(plain) == {"name", "path", "maxAccess"}
        sh(home.shop, "git switch -qc fix; echo x > new")
        assert (await host.call("get"))["workspaces"][0] == shop | {"branch": "fix", "dirty": True}
    assert "fix (dirty)" in home.command("agents", "describe").stdout


def test_the_command_prints_a_file_safely_or_exactly_and_an_image(home):
    content = "a\x1b[2Jb\n" * 30_000
    (home.shop / "long.txt").write_text(content)
    (home.shop / "shot.png").write_bytes(PNG)
    assert home.command("show", "--file", "long.txt", "--raw").stdout == content
    safe = home.command("show", "--workspace", "shop", "--file", "long.txt")
    assert "\x1b" not in safe.stdout and safe.stdout.count("\n") == 30_000 and "--raw" in safe.stderr
    assert home.command("show", "--file", "shot.png", text=False).stdout == PNG
