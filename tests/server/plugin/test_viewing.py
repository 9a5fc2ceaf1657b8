"""`turnlog serve --database`."""

from contextlib import closing, suppress

import pytest
from mcp.shared.exceptions import MCPError

from tests.server.console.owner import Page
from tests.server.plugin.hosts import connected, host
from tests.support import web
from tests.support.server import PASSWORD
from tests.support.stores import OWNER, a_session, open_run, start_turn
from turnlog import open_store
from turnlog.storage.folders import StateFolder
from turnlog.storage.leases import is_served


async def crash(url, owner):
    async with connected(host(url, owner=owner, tracebacks=True)[0]) as client:
        with suppress(MCPError):
            await client.call_tool("fail", {"how": "crash", "key": f"{owner}s-key"})


async def test_it_shows_one_owners_history_and_leaves_both_databases_as_they_were(home):
    url = f"sqlite:///{home.root}/history.db"
    for owner in ("ann", "bob"):
        await crash(url, owner)
    with closing(open_store(url)) as plugins, closing(open_store(home.settings().store_url)) as own:
        dead = {"machine_id": StateFolder(home.root / "history.db.state").machine_id(), "lease_id": "lease_0.plugin"}
        orphan = open_run(plugins, owner="ann", **dead)
        turn = start_turn(own, a_session(machine_id=StateFolder(home.state).machine_id()))
        token = home.token()
        with home.serve("--database", "history.db", "--owner", "ann") as served:
            assert not is_served(home.state / "leases")  # or a stdio server would leave its turns to it
            async with served.host(token) as client, web.http_client(served.base_url) as http:
                tools = (await client.client.list_tools()).tools
                assert [tool.name for tool in tools] == ["list", "get", "listToolCalls"]
                crashed, interrupted = (await client.call("list", status="failed"))["runs"]
                assert (interrupted["id"], (await client.call("list"))["total"]) == (orphan.id, 2)
                assert (await client.call("get", id=crashed["id"], part="stderr"))["text"] == ""

                path = f"/runs/{crashed['id']}"
                assert (await http.get(path)).status_code == 303
                await web.submit(http, await http.get("/login"), password=PASSWORD)
                pages = {each: await http.get(each) for each in (path, f"{path}/text/stderr", "/", "/usage", "/status")}
                assert [each for each, reply in pages.items() if reply.is_error or '"/new"' in reply.text] == []
                assert "KeyError: 'anns-key'" in Page(pages[path]).text and "bobs-key" not in pages["/"].text
                assert (await http.get("/new")).status_code == 404
        assert own.get_run(OWNER, turn.id).live and plugins.auth.connections() == plugins.list_machines(OWNER) == []
    shown = home.command("show", crashed["id"], "--database", url, "--owner", "ann", "--part", "stderr")
    assert shown.stdout.endswith("KeyError: 'anns-key'\n")
    shown = home.command("show", crashed["id"], "--database", url, "--owner", "ann")
    assert "\nStderr\n" in shown.stdout and "  KeyError: 'anns-key'\n" in shown.stdout
    has_password = [b"$argon2" in path.read_bytes() for path in (home.root / "history.db", home.state / "turnlog.db")]
    assert has_password == [False, True]


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (("--database", "absent.db"), "there is no file"),
        (("--owner", "ann"), "Name that with --database"),
        (("--database", "memory://", "--workspace", "shop"), "leave --workspace out"),
    ],
)
def test_flags_that_make_no_sense_are_refused(home, arguments, saying):
    done = home.command("serve", "--port", 0, *arguments)
    assert done.returncode and saying in done.stderr
