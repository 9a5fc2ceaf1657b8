"""What a release stored opens whole, and work goes on in it."""

import json
from contextlib import closing
from itertools import product
from pathlib import Path

import pytest

from tests.support import standin, web
from turnlog import Logbook, open_store
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.filters import ANY_OF, RUN_FILTERS
from turnlog.model.queries import RunFilter, Window

from . import archives, state
from .releases import DATA, VERSIONS
from .usage import git, plugin_host


@pytest.fixture(params=archives.BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(params=VERSIONS)
def home(request, backend, tmp_path):
    with state.empty_home(tmp_path, backend) as home:
        archives.unpack(DATA / request.param / f"{backend}.tar.gz", home)
        yield home


@pytest.fixture
def notes(home):
    return json.loads((home.root / "notes.json").read_text())


def cut_to(old, new):
    """`new` without the fields that were added since `old`, and with the old advice, which may be reworded."""
    if isinstance(old, dict) and isinstance(new, dict):
        kept = {name: cut_to(old[name], new[name]) for name in old if name in new}
        return kept | ({"next": old["next"]} if "next" in old else {})
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(cut_to, old, new))
    return new


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_a_filter_finds_its_stored_runs_beside_a_search_too(home):
    """That takes a tag in the search index, which a stored run lacks if the filter is newer than its field."""
    with closing(open_store(state.database_of(home))) as store:
        runs = [
            row.run for row in store.list_runs(LOCAL_OWNER, RunFilter(trigger=("subagent",)), Window(limit=99)).rows
        ]
        assert runs
        for run, (name, declared) in product(runs, RUN_FILTERS.items()):
            if declared.field and (value := getattr(run, declared.field)) is not None:
                where = RunFilter(query=run.title.split()[0], **{name: (value,) if declared.kind is ANY_OF else value})
                assert run.id in [row.run.id for row in store.list_runs(LOCAL_OWNER, where, Window(limit=99)).rows], (
                    name
                )


async def test_it_reads_as_it_did_and_an_import_adds_nothing(home, notes):
    again = state.import_logs(home)
    assert (again["added"], again["updated"]) == (0, 0)
    async with home.host() as host:
        for tool, arguments, reply in notes["replies"]:
            assert cut_to(reply, await host.call(tool, **arguments)) == reply, (tool, arguments)


async def test_a_session_is_reverted_resumed_and_deleted(home, notes):
    first = notes["first"]
    async with home.host() as host:
        retried = await host.session("start", target="standin", **notes["firstRequest"])
        assert (retried["replayed"], retried["run"]["id"]) == (True, first["id"])

        for run in (notes["last"], first):
            await host.session("revert", runId=run["id"])
        before = {"draft.txt": "not committed\n", "notes.txt": "one\ntwo\n", "src/app.py": "print('shop')\n"}
        assert texts(home.shop) == before

        # The command was allowed for the whole session, so it is not asked about again.
        run = await host.resume(first, "ASK echo asked\nRUN echo later > later.txt\nSEEN walrus")
        assert (run["status"], run["context"], run["result"]) == ("completed", "native", "yes")
        assert [file["path"] for file in run["receipt"]["files"]] == ["later.txt"]

        await host.session("delete", sessionId=first["sessionId"])
        assert (await host.call("list", query="walrus"))["runs"] == []


async def test_a_worktree_is_resumed_applied_and_discarded(home, notes):
    session, before = notes["isolated"]["sessionId"], texts(home.shop)
    async with home.host() as host:
        worktree = (await host.call("get", id=session))["session"]["worktree"]
        heir = await host.start("RUN test -f apart.txt", dependsOn=notes["isolated"]["id"], isolation="worktree")
        assert heir["receipt"]["lastCommands"][0]["exitCode"] == 0
        await host.session("discard", sessionId=heir["sessionId"])
        run = await host.resume(notes["isolated"], "RUN echo later >> apart.txt")
        assert (run["status"], run["context"]) == ("completed", "native")
        assert standin.journal(home.root / "standin")[-1]["cwd"] == worktree["path"]
        await host.session("apply", sessionId=session)
        assert texts(home.shop) == before | {"apart.txt": "apart\nmore\nlater\n"}
        await host.session("discard", sessionId=session)
    assert not Path(worktree["path"]).exists()
    assert git(home, "branch", "--format=%(refname:short)").stdout == "main\n"


async def test_clients_and_the_owner_are_still_signed_in(home, notes):
    tokens = notes["oauth"]["tokens"]
    async with state.served(home) as server:
        assert await server.accepts(notes["token"]) and await server.accepts(tokens["access_token"])
        client = web.OAuthHost(server.http, notes["oauth"]["clientId"])
        for fresh in ((await client.refresh(tokens)).raise_for_status().json(), await client.sign_in()):
            assert await server.accepts(fresh["access_token"])


async def test_the_plugin_and_a_logbook_go_on(home):
    async with plugin_host(state.database_of(home)) as host:
        await host.client.call_tool("order", {"item": "more apples"})
        assert (await host.call("history_list", query="apples", name="order"))["total"] == 2
    with Logbook(state.database_of(home), state=home.root / "logbook") as logbook:
        logbook.run("cron", "Back up again").complete()
        assert logbook.list(trigger="cron", status="completed")["total"] == 2
