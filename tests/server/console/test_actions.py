"""Each button, pressed as a browser without JavaScript would, and pressed twice."""

import asyncio

import pytest

from tests.server.console.owner import holding, make_repository, press, settled, start, visit
from tests.support import stores
from turnlog.model.records import Ask, AskKind

NOTE = r'<p class="banner caution" role="status">.*?<span>(.*?)</span>'


async def twice(server, page, operation=None, **fields):
    """Two at once, and a third from the stale page."""
    pages = await asyncio.gather(*(press(server, page, operation, **fields) for _ in range(2)))
    pages.append(await press(server, page, operation, **fields))
    assert [each.reply.status_code for each in pages] == [200] * 3, [each.text for each in pages]
    return pages


async def page_of(server, run):
    return await visit(server, f"/runs/{run['id']}")


async def test_a_task_and_its_follow_up_are_each_sent_once(server, home):
    pages = await twice(server, await visit(server, "/new"), prompt="SAY one\r\nSAY two", target="standin")
    assert len({each.reply.url for each in pages}) == 1
    run = await settled(server, pages[0])
    assert (run["client"], run["url"]) == ("console", f"{server.url}/runs/{run['id']}")
    assert pages[0].reply.url.path == f"/sessions/{run['sessionId']}"

    pages = await twice(server, await page_of(server, run), "resume", prompt="SAY three")
    assert (await settled(server, pages[2]))["parentRunId"] == run["id"]
    assert home.prompts() == ["SAY one\nSAY two", "SAY three"]


async def test_a_refused_task_keeps_what_was_typed_and_can_be_sent_again(server, home):
    typed = {"prompt": "SAY </textarea> & more", "target": "standin", "isolation": "worktree"}
    refused = await press(server, await visit(server, "/new"), **typed)
    assert refused.reply.status_code >= 400
    assert "git" in refused.all(r'role="alert">(.*?)</p>')[0]
    assert refused.all(r"<textarea[^>]*>\n(.*?)</textarea>") == [typed["prompt"], ""]
    assert refused.all(r'value="(\w+)" checked') == ["worktree"]
    run = await settled(server, await press(server, refused, **typed | {"isolation": "none"}))
    assert run["result"] == "</textarea> & more"


async def test_a_form_that_was_already_sent_is_refused_with_other_words_and_then_takes_them(server):
    form = await visit(server, "/new")
    await settled(server, await press(server, form, prompt="SAY one", target="standin"))
    refused = await press(server, form, prompt="SAY two", target="standin")
    assert (refused.reply.status_code, "send it once more" in refused.text) == (409, True)
    assert (await settled(server, await press(server, refused, prompt="SAY two", target="standin")))["result"] == "two"


@pytest.mark.parametrize(("decision", "lines", "shown"), [("allow", 1, "Allowed"), ("deny", 0, "Denied")])
async def test_a_request_is_answered_once_and_not_answered_otherwise_later(server, home, decision, lines, shown):
    (home.shop / "count").touch()
    page = await page_of(server, run := await start(server, "ASK echo x >> count"))
    await twice(server, page, "respond", decision=decision, message="because")
    assert (await settled(server, page))["status"] == "completed"
    assert (home.shop / "count").read_text() == "x\n" * lines
    assert f"{shown} by console: because" in (await page_of(server, run)).text
    late = await press(server, page, "respond", decision="allow_session")
    assert (late.reply.status_code, "your answer was not used" in late.text) == (409, True)


async def test_the_obvious_pattern_is_offered_with_what_it_grants(server, home):
    page = await page_of(server, run := await start(server, "ASK touch a\nASK touch b\nASK rm a"))
    assert page.all(r'name="pattern" value="(.*?)"') == ["touch *"]
    assert "touch then runs unasked" in page.text
    await twice(server, page, "respond", pattern="touch *")
    assert (await settled(server, page))["pending"][0]["command"] == "rm a"
    page = await page_of(server, run)
    assert "Allowed for the session, with touch *, by console" in page.text
    assert 'name="pattern"' not in page.text


@pytest.mark.parametrize("fields", [{"option": "Blue"}, {"decision": "allow", "message": " Blue "}])
async def test_a_question_is_answered_by_an_option_or_in_words(server, fields):
    run = holding(server, Ask(kind=AskKind.QUESTION, title="Which colour?", options=("Red", "Blue")))
    page = await visit(server, f"/runs/{run.id}")
    assert page.all(r'name="option" value="(\w+)"') == ["Red", "Blue"]
    assert (await press(server, page, "respond", decision="allow")).reply.status_code == 400
    assert "Answered by console: Blue" in (await press(server, page, "respond", **fields)).text


async def test_stop_ends_its_own_run_and_never_a_later_turn(server):
    page = await page_of(server, run := await start(server, "ASK true"))
    assert "Cancelled" in (await twice(server, page, "stop"))[2].text
    later = await press(server, await page_of(server, run), "resume", prompt="ASK true")
    await settled(server, later)
    await press(server, page, "stop")
    assert "is still live. Wait for it, or tick" in (await press(server, page, "resume", prompt="SAY more")).text
    assert (await settled(server, later))["status"] == "waiting"


async def test_a_revert_happens_once_and_says_so_once(server, home):
    page = await page_of(server, await start(server, "WRITE notes.txt hello"))
    done = await press(server, page, "revert")
    assert "Reverted 1 file." in done.text
    assert not (home.shop / "notes.txt").exists()
    assert "Reverted 1 file." not in (await visit(server, done.reply.url.path)).text
    assert "already reverted" in (await twice(server, page, "revert"))[2].text
    assert len(stores.run_ids(server.store, trigger=("revert",))) == 1


async def test_the_revert_dialog_names_the_files_and_keeps_those_that_are_ticked(server, home):
    run = await start(server, "WRITE src/a x\nWRITE src/<b> x\nWRITE docs/c x\nASK true")
    (home.shop / "photo").touch()
    await settled(server, await press(server, await page_of(server, run), "respond", decision="allow"))
    page = await page_of(server, run)
    assert page.all(r'name="keep-\d+" value="(.*?)"') == ["docs/c", "src/<b>", "src/a"]
    assert page.all(r"did not change them: <code>(.*?)<") == ["photo"] and "Not by the agent" in page.text
    everything = {"keep-1": "docs/c", "keep-2": "src/<b>", "keep-3": "src/a"}
    assert "nothing was reverted" in (await press(server, page, "revert", **everything)).text
    assert "Reverted 2 files." in (await press(server, page, "revert", **{"keep-2": "src/<b>"})).text
    assert sorted(path.name for path in home.shop.rglob("*")) == ["<b>", "photo", "src"]


async def test_a_worktree_is_applied_discarded_and_its_session_deleted(server, home):
    make_repository(home)
    (home.shop / "draft.txt").touch()
    task = {"prompt": "WRITE notes.txt hello", "target": "standin", "isolation": "worktree"}
    form = await visit(server, "/new")
    first, again = await press(server, form, **task), await press(server, form, **task)
    assert ("has uncommitted changes" in first.all(NOTE)[0], again.all(NOTE)) == (True, [])
    run = await settled(server, first)
    (link,) = (await page_of(server, run)).all(r'href="([^"]*)#diff">Apply or discard')
    page = await visit(server, link)
    assert "notes.txt" in page.text
    refused = await press(server, page, "delete")
    assert (refused.reply.status_code, "unapplied work" in refused.text) == (409, True)
    assert f'<a href="{link}">{run["sessionId"]}</a> has unapplied' in refused.reply.text

    assert "Applied 1 file." in (await press(server, page, "apply")).text
    assert (home.shop / "notes.txt").read_text() == "hello\n"
    assert "nothing new to apply" in (await press(server, page, "apply")).text
    tags = r'class="tag landed[^>]*>(.*?)<'
    assert (await visit(server, link)).all(tags) == ["applied"] * 2
    reverted = await press(server, await page_of(server, run), "revert")
    assert reverted.all(NOTE)[0].endswith("What was applied stays in the workspace until you apply again.")
    assert (await visit(server, link)).all(tags) == ["applied", "newer work since"] * 2
    assert "Its changes were reverted." in (await page_of(server, run)).text
    await twice(server, page, "discard")
    assert server.store.get_session(stores.OWNER, run["sessionId"]).worktree is None
    assert "No runs yet" in (await twice(server, page, "delete"))[2].text
    await visit(server, f"/runs/{run['id']}", 404)


async def test_apply_brings_only_the_diff_that_the_page_showed(server, home):
    make_repository(home)
    run = await start(server, "RUN seq 2000 > long", isolation="worktree")
    page = await visit(server, f"/sessions/{run['sessionId']}")
    (home.state / "worktrees" / run["sessionId"] / "by-hand").write_text("unseen\n" * 99)
    assert (await press(server, page, "apply", expectedDiff="")).reply.status_code == 409
    refused = await press(server, page, "apply")
    assert (refused.reply.status_code, "unseen" in refused.text, (home.shop / "long").exists()) == (409, True, False)

    later = await visit(server, page.link("next"))
    assert later.all(r'class="added">.*?<code>(\d+)')[0] == str(int(page.all(r'class="added">.*?<code>(\d+)')[-1]) + 1)
    plain = await visit(server, later.all(r'href="([^"]*)">Plain patch')[0])
    assert "+2000" in plain.text and "unseen" not in plain.text

    applied = await press(server, refused, "apply")
    assert "Applied 2 files." in applied.text and "applied is left out" in applied.text
    assert "last known diff" in (await press(server, applied, "discard")).text


async def test_a_client_is_revoked_and_no_other(server, monkeypatch):
    monkeypatch.setattr("turnlog.auth.tokens.TRUSTED_SECONDS", 0)
    tokens = {name: server.token(name) for name in ("one", "two")}
    page = await visit(server, "/status")
    revoked = server.store.auth.client(page.form()["clientId"]).name
    await twice(server, page)
    assert [name for name, token in tokens.items() if not await server.accepts(token)] == [revoked]
