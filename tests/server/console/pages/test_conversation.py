"""A session's page as a conversation, its forms and its diffs, without JavaScript."""

import re
import shutil

import pytest

from tests.capabilities.history.importers.history import History
from tests.capabilities.history.importers.logs import SAMPLES
from tests.capabilities.subagents.files.publishing.project import URL, Project
from tests.server.console.owner import Page, make_repository, press, serving, settled, start, visit, with_every_button
from tests.support import stores
from turnlog.capabilities.history.query.texts.diff_pages import DiffLine, FileDiff
from turnlog.model.limits import KIB, MCP_REQUEST_BYTES
from turnlog.model.records import Change, FileChange, Receipt
from turnlog.server.console.highlighting import highlighted


@pytest.fixture
def home(home):
    home.add_standin("other")
    return home


async def conversation(server, run, query=""):
    return await visit(server, f"/sessions/{run['sessionId']}{query}")


async def follow(server, page, prompt, **fields):
    return await settled(server, await press(server, page, "resume", prompt=prompt, **fields))


def operations(page):
    return [form["operation"] for form in page.forms if "operation" in form]


async def test_a_turn_is_told_in_its_order_and_a_queued_one_is_cancelled_there(server, home):
    first = await start(server, "SAY I will **look**.\nRUN echo one\nRUN exit 3\nSAY Next:\nASK touch made\nSAY Done")
    page = await conversation(server, first)
    page = await press(server, page, "resume", prompt="SAY never", queue="true")
    queued = page.run_id
    assert (page.ids("run_"), page.form("stop")["runId"]) == ([first["id"], queued], queued)
    page = await press(server, page, "stop")
    assert "Cancelled" in page.text and page.form("stop")["runId"] == first["id"]
    await press(server, page, "respond", decision="allow")
    await settled(server, await visit(server, f"/runs/{first['id']}"))

    html = (await conversation(server, first)).reply.text.partition('id="agent-')[2]
    told = [
        "<strong>look</strong>",
        "2 tool calls",
        "1 failed",
        "Next:",
        "Allowed by console",
        "Done",
        "1 file changed",
    ]
    places = [html.index(each) for each in (*told, "SAY never", 'id="follow-up"')]
    assert places == sorted(places) and len(home.prompts()) == 1


async def test_a_long_session_and_a_long_turn_are_paged_and_lose_nothing(server):
    ids = [stores.add_turn(server.store, stores.a_session("ses_1")).id]
    ids += [stores.add_turn(server.store, "ses_1", at=stores.T0 + number).id for number in range(1, 24)]
    live = stores.start_turn(server.store, "ses_1", at=stores.T0 + 99).id
    calls = [stores.a_call(live, at=stores.T0 + number) for number in range(250)]
    stores.update(server.store, live, calls=tuple(calls))

    pages = [await visit(server, "/sessions/ses_1")]
    while earlier := pages[0].link("prev"):
        pages.insert(0, await visit(server, earlier))
    assert [each for page in pages for each in page.ids("run_")] == [*ids, live]
    assert pages[0].form("stop")["runId"] == live
    assert (await visit(server, pages[0].link("next"))).ids("run_") == ids[5:15]

    page, seen = pages[-1], pages[-1].ids("call_")
    while earlier := page.all(r'href="([^"]*)">\d+ earlier step'):
        page = await visit(server, earlier[0])
        seen = page.ids("call_") + seen
    assert list(dict.fromkeys(seen)) == [each.call.id for each in calls] and "150 later steps" in page.text

    run = await visit(server, f"/runs/{ids[3]}")
    assert (run.link("prev"), run.link("next")) == (f"/runs/{ids[2]}", f"/runs/{ids[4]}")
    (back,) = run.all(r'class="back" href="(.*?)"')
    assert back.endswith(f"#{ids[3]}") and (await visit(server, back)).ids("run_")[0] == ids[3]
    assert back in (await visit(server, "/")).all(r'href="(.*?)"')
    await visit(server, "/sessions/ses_1?turn=run_0", 404)


async def test_a_form_goes_to_the_agent_that_it_names_and_branches_are_a_switch(server):
    first = await start(server, "SAY one")
    left_open = await visit(server, f"/runs/{first['id']}")
    second = await follow(server, await conversation(server, first), "SAY two", target="other")
    page = await conversation(server, first)
    assert "Handed over from standin" in page.text and "Continue with other" in page.text
    branching = await visit(server, page.all(r'href="([^"]*)">Branch from here')[0])
    assert "Continue with standin" in left_open.text and "Continue with standin" in branching.text
    third = await follow(server, left_open, "SAY three")
    assert (third["provider"], third["parentRunId"]) == ("standin", second["id"])
    await follow(server, await conversation(server, first), "SAY four", target="other")

    stale = await press(server, branching, "resume", prompt="SAY five")
    (why,) = stale.all(r'role="alert">(.*?)</p>')
    assert (stale.reply.status_code, "has gone on since" in why, "revision" in why) == (409, True, False)
    branch = await follow(server, stale, "SAY five")
    assert (branch["provider"], branch["parentRunId"]) == ("standin", first["id"])

    page = await conversation(server, first)
    assert page.ids("run_") == [first["id"], branch["id"]]
    side = await visit(server, page.all(r'class="segments">\s*<a href="(.*?)"')[0])
    assert side.ids("run_")[:3] == [first["id"], second["id"], third["id"]]
    assert (side.form("resume")["parentRunId"], "Continue with other" in side.text) == (side.ids("run_")[-1], True)


async def test_an_imported_subagent_is_read_apart_and_is_no_branch(server):
    history = History(server.store, None)
    history.read(SAMPLES / "claude-hooks.jsonl")
    with with_every_button():
        page = await visit(server, f"/sessions/{history.sessions()[0].id}")
        inner = await visit(server, page.all(r'Its subagent: <a href="(.*?)"')[0])
    assert inner.ids("run_") == [inner.run_id] and "parentRunId" not in inner.form("resume")
    assert not re.search("branches|Branch from", inner.text) and "branches" not in page.text
    assert (await visit(server, inner.all(r'href="([^"]*)">this turn')[0])).ids("run_") == page.ids("run_")


async def test_a_follow_up_takes_access_a_model_and_attachments_as_large_as_the_tools(server):
    page = await conversation(server, await start(server, "SAY one"))
    data = page.form("resume") | {"prompt": "SAY two", "access": "full", "model": "second"}

    async def send(size, **more):
        files = [("attachments", ("shot.png", b"\x89" * size, "image/png")), ("attachments", ("a.txt", b"a"))]
        return await server.http.post(page.reply.url, data=data | more, files=files, follow_redirects=True)

    refused = Page(await send(9 * KIB * KIB))
    assert all(each in refused.text for each in ("over the limit of 8 MiB", "Attach them again", "SAY two"))
    assert (await send(200 * KIB, csrf="0" * 64)).status_code == 403
    run = await settled(server, sent := Page(await send(200 * KIB)))
    assert (run["access"], run["model"], run["triggerMeta"]["attachments"]) == ("full", "second", ["shot.png", "a.txt"])
    assert "shot.png" in sent.text
    assert (await send(MCP_REQUEST_BYTES)).status_code == 413


async def test_a_diff_lists_its_files_with_counts_marks_and_colours(server, home):
    for name, text in {"old.txt": "moved\n", "tool.sh": "true\n", "a.py": "x = 1\n"}.items():
        (home.shop / name).write_text(text)
    make_repository(home)
    script = (
        "mv old.txt new.txt; chmod +x tool.sh; ln -s /etc/hosts link; echo hi > ' lead.txt'; echo 'def f(): 1' > a.py"
    )
    run = await start(server, f"RUN {script}", isolation="worktree")
    page = await conversation(server, run)
    (outline,) = page.all(r'class="card receipt outline".*?<ul>(.*?)</ul>')
    assert [" ".join(re.sub("<.*?>", " ", row).split()) for row in outline.split("<li>")[1:]] == [
        "A lead.txt +1",
        "M a.py +1 −1",
        "A link symlink +1",
        "R old.txt → new.txt",
        "M tool.sh mode 644 → 755",
    ]
    assert '<span class="k">def</span> <span class="f">f</span>' in page.reply.text
    spaced = await visit(server, page.all(r'href="([^"]*\?file=[^"]*lead[^"]*)"')[0])
    assert spaced.all(r'data-path="(.*?)"')[0] == " lead.txt"
    assert (await visit(server, f"/runs/{run['id']}/diff?file=link+")).all(r'data-path="(.*?)"')[0] == "link"


@pytest.mark.parametrize("name", ["a.py", "a.html", "a.json", "a.php", "a.yaml", "Makefile", "a.tsx", "a.rb"])
def test_colours_change_no_text(name):
    texts = ['"""<script>', "\ta: /* ${x} \\", "", "<<EOF `'", "é \u202e */ </span>"]
    lines = [DiffLine(kind, text) for kind in ("same", "removed", "added") for text in texts]
    (shown,) = highlighted([FileDiff(name, lines=lines)])
    assert [re.sub("</?span.*?>", "", each) for each in shown] == [
        re.sub("</?span.*?>", "", each) for each in highlighted([FileDiff("plain", lines=lines)])[0]
    ]


async def test_what_was_done_leaves_a_mark_and_takes_its_button_away(server, home):
    make_repository(home)
    first = await start(server, "WRITE a.txt one", isolation="worktree")
    await follow(server, await conversation(server, first), "WRITE b.txt two")
    page = await press(server, await conversation(server, first), "revert")
    assert "Revert: WRITE b.txt two" in page.text and page.all(r'<a class="tag"[^>]*>(\w+)') == ["Reverted"]
    assert [form["runId"] for form in page.forms if form.get("operation") == "revert"] == [first["id"], page.run_id]
    page = await press(server, page, "apply")
    assert not {"apply", "publish"} & set(operations(page)) and "applied" in page.all(r'class="tag landed[^>]*>(.*?)<')
    page = await press(server, page, "discard")
    assert (operations(page), len(page.ids("run_")), "branches" in page.text) == (["resume", "delete"], 5, False)
    assert operations(await visit(server, f"/runs/{first['id']}")) == ["resume"]
    assert re.search(r"last known diff, of \w+ \d+, \d{4}, \d\d:\d\d ", page.text)

    stores.add_run(server.store, trigger="revert", title=f"Revert {first['id']}")
    assert "Revert run_" not in (await visit(server, "/")).text


async def test_what_could_only_be_refused_is_not_offered(server, home):
    run = await start(server, "WRITE a.txt one")
    assert operations(await conversation(server, run)) == ["revert", "resume", "delete"]
    catalog = server.app.web.runtime.catalog
    assert [each.may_be_in_git for each in catalog.this_machine().workspaces] == [False]
    make_repository(home)
    assert "commit" in operations(await conversation(server, run))
    assert [each.may_be_in_git for each in catalog.this_machine().workspaces] == [True]

    host = await start(server, "WRITE b.txt two", isolation="worktree")
    form = await visit(server, f"/new?fromSessionId={host['sessionId']}")
    guest = await settled(server, await press(server, form, prompt="SAY fine", target="other"))
    left_open = await conversation(server, guest)
    await press(server, await conversation(server, host), "discard")
    assert operations(await conversation(server, guest)) == ["delete"]
    refused = await press(server, left_open, "resume", prompt="A long thought")
    assert "which is gone" in refused.text and "A long thought" in refused.text

    history = History(server.store, None)
    history.configure(machine_id=catalog.machine_id)
    history.read(SAMPLES / "claude-goal.jsonl")
    imported = history.runs(trigger=("import",))[0]
    page = await visit(server, f"/sessions/{imported.session_id}")
    assert operations(page) == ["delete"] and "lies in no workspace" in page.text
    assert not re.search("Follow up|Branch from|Browse its files|reviewed", page.text)
    assert operations(await visit(server, f"/runs/{imported.id}")) == []


async def test_nothing_is_offered_that_needs_a_folder_or_a_machine_that_is_gone(server, home):
    async def offered(run):
        page = await conversation(server, run)
        return operations(page), operations(await visit(server, f"/runs/{run['id']}")), page.text

    make_repository(home)
    isolated = await start(server, "WRITE a.txt one", isolation="worktree")
    in_place = await start(server, "WRITE b.txt two")
    assert (await offered(isolated))[:2] == (
        ["revert", "apply", "commit", "discard", "resume", "delete"],
        ["revert", "resume"],
    )
    shutil.rmtree(server.store.get_session(stores.OWNER, isolated["sessionId"]).worktree.path)
    of_session, of_run, text = await offered(isolated)
    assert (of_session, of_run) == (["discard", "delete"], []) and "removed outside turnlog" in text

    home.shop.rename(away := home.root / "away")
    of_session, of_run, text = await offered(in_place)
    assert (of_session, of_run) == (["delete"], []) and f"{home.shop} is gone" in text
    away.rename(home.shop)
    assert (await offered(in_place))[0] == ["revert", "commit", "resume", "delete"]

    run = stores.start_turn(server.store)
    stores.finish(server.store, run.id, receipt=Receipt(files=(FileChange("a.py", Change.ADDED),)))
    of_session, of_run, text = await offered({"id": run.id, "sessionId": run.session_id})
    assert (of_session, of_run) == (["delete"], []) and "is not known here" in text


async def test_sessions_with_the_same_task_stand_side_by_side(server, home):
    make_repository(home)
    task = f"WRITE a.txt one\nSAY **Done**\n{'Mind the tests. ' * 30}"
    first = await start(server, task, isolation="worktree")
    await start(server, f"{task} And more.", isolation="worktree")
    alone = await conversation(server, first, "/compare")
    assert "No other session" in alone.text
    form = await visit(server, alone.all(r'href="(/new\?like=.*?)"')[0])
    typed = form.all(r'name="prompt"[^>]*>\n(.*?)</textarea>')[0]
    second = await settled(server, await press(server, form, prompt=typed, target="other", isolation="worktree"))
    page = await conversation(server, first, "/compare")
    assert page.ids("ses_") == [first["sessionId"], second["sessionId"]]
    assert (page.all("<strong>(.*?)<"), page.all(r'class="path"[^>]*>(.*?)<')) == (["Done"] * 2, ["a.txt"] * 2)

    form = await visit(server, f"/new?fromSessionId={first['sessionId']}")
    review = await settled(server, await press(server, form, prompt="SEEN a.txt", target="other"))
    assert (review["triggerMeta"]["fromSessionId"], review["result"]) == (first["sessionId"], "yes")


async def test_a_recorded_call_names_its_server(server, home):
    run = stores.add_run(server.store, server="postbox", name="send")
    for path in ("/", f"/runs/{run.id}"):
        assert "postbox" in (await visit(server, path)).all(r'<p class="meta">(.*?)</p>')[0]
    assert re.search(r"Server +postbox", home.command("show", run.id).stdout)


async def test_work_is_committed_and_published_from_beside_its_diff(home):
    project = Project(home)
    async with serving(home) as server:
        run = await start(server, "WRITE new.txt one", isolation="worktree", branch="fix/one", base="main")
        page = await conversation(server, run)
        assert operations(page) == ["revert", "apply", "commit", "publish", "discard", "resume", "delete"]
        (home.state / "worktrees" / run["sessionId"] / "unseen").touch()
        refused = await press(server, page, "commit", message="Add <one>")
        assert (refused.reply.status_code, "Add <one>" in refused.text) == (409, True)
        page = await press(server, refused, "commit", message="Add <one>")
        assert "Committed 2 files" in page.text and "commit" not in operations(page)
        page = await press(server, page, "publish", message="Add <one>")
        assert URL in page.all(r'href="(.*?)"') and "publish" not in operations(page)
        assert project.there("git log -1 --format=%s fix/one").strip() == "Add <one>"
        await follow(server, page, "WRITE new.txt two")
        assert {"commit", "publish"} <= set(operations(await conversation(server, run)))

        page = await conversation(server, await start(server, "WRITE here.txt one"))
        assert operations(page) == ["revert", "commit", "resume", "delete"]
        assert "Committed 1 file" in (await press(server, page, "commit", message="Here")).text
