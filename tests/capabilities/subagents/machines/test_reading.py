"""Files and git's status, asked of another machine."""

import base64
from dataclasses import replace

import anyio.to_thread
import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, sh
from tests.capabilities.subagents.files.reading.test_reading import PNG, TOKEN, code, text
from turnlog.capabilities.subagents.machines.inspection import Inspector
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.errors import TurnlogError
from turnlog.model.folders import FileRequest
from turnlog.model.turns import JobKind


async def test_files_come_from_their_machine_which_shows_only_its_own_workspaces(fleet):
    box = fleet.box
    sh(box.shop, REPOSITORY)
    (box.shop / "shot.png").write_bytes(PNG)
    (box.shop / "long.txt").write_text(f"{TOKEN}\n" * 60)
    async with fleet.desk.host() as host:
        with box.serve():
            (shop,) = (await host.session("describe"))["workspaces"]
            assert (shop["machine"], shop["branch"], shop["dirty"]) == ("box", "main", True)
            assert await text(host, workspace="shop", file="long.txt", maxChars=500) == "[REDACTED]\n" * 60
            image = (await host.client.call_tool("get", {"file": "shot.png"})).content[1]
            assert base64.b64decode(image.data) == PNG
            run = await host.start("WRITE notes.txt new", isolation="worktree")
            assert await text(host, id=run["sessionId"], file="notes.txt") == "new\n"
            assert await code(host, id=run["sessionId"], file=".git") == "forbidden"

            store = host.runtime.store
            there = next(each.id for each in store.list_machines(LOCAL_OWNER) if each.name == "box")
            inspector = Inspector(store, LOCAL_OWNER, None, None)
            job = replace(inspector.job(JobKind.FILE, there), file=FileRequest(path=".", room=500))
            with pytest.raises(TurnlogError, match="lies in no workspace"):
                await anyio.to_thread.run_sync(inspector.ask, replace(job, workspaces=(str(box.root),)))
        assert "box is offline" in (await host.reply("get", file="notes.txt"))["error"]["message"]
        assert "dirty" not in (await host.session("describe"))["workspaces"][0]
