"""`get` of a session's diff, from the store alone."""

import pytest

from tests.capabilities.history.asking import Asker, refused
from tests.support.stores import OWNER, T0, a_session, add_turn, an_end, finish, start_turn, update
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.model.diffs import KEPT_DIFFS, SessionDiff
from turnlog.model.errors import Code
from turnlog.model.records import Part, Worktree
from turnlog.model.updates import Append, RunUpdate
from turnlog.storage.memory import MemoryStore
from turnlog.storage.outbox import Ending, Outbox

DIFF = {"id": "ses_1", "part": "diff"}


@pytest.fixture
def store():
    store = MemoryStore(lambda: T0)
    add_turn(store, a_session("ses_1"))
    return store


def a_diff(name, text):
    return SessionDiff(session_id="ses_1", id=name * 32, text=text)


async def test_a_cursor_keeps_its_diff_until_that_is_dropped(store):
    ask = Asker(store)
    store.put_diff(OWNER, a_diff("a", "a" * 600))
    first = await ask.get(**DIFF, maxChars=500)
    for count in range(KEPT_DIFFS):
        rest = await ask.get(**DIFF, cursor=first["nextCursor"])
        assert (first["text"] + rest["text"], rest["diffId"]) == ("a" * 600, first["diffId"])
        store.put_diff(OWNER, a_diff(chr(ord("b") + count), "newer"))
    with refused(Code.CONFLICT, "from its start"):
        await ask.get(**DIFF, cursor=first["nextCursor"])


async def test_a_worktree_is_looked_at_for_the_first_page_alone_and_else_the_diff_is_marked(store):
    store.set_worktree(OWNER, "ses_1", Worktree("/w", "b", "c"))
    assert (await Asker(store).get(**DIFF))["lastKnown"]
    looks = []

    def look(session, recent):
        looks.append(session.id)
        store.put_diff(OWNER, a_diff("a", "a" * 900))

    ask = Asker(store, refresh_diff=look)
    pages = await ask.pages(ask.get, **DIFF, maxChars=500)
    assert (len(pages) > 1, looks, "lastKnown" in pages[0]) == (True, ["ses_1"], False)
    for ask in (Asker(store), Asker(store, refresh_diff=lambda *_: "It is far away. " * 99)):
        pages = await ask.pages(ask.get, **DIFF, maxChars=500)
        assert pages[0]["lastKnown"] and pages[0]["next"].startswith("This is the last known diff, of 2025-06-15")
        assert "".join(page["text"] for page in pages) == "a" * 900


async def test_one_in_the_outbox_comes_before_one_that_the_first_release_stored(store, tmp_path):
    old = start_turn(store, "ses_1")
    update(store, old.id, appends=(Append(Part.SESSION_DIFF, 0, "old"),))
    finish(store, old.id)
    ask = Asker(store, publisher=Publisher(store, outbox := Outbox(tmp_path)))
    assert await ask.text(**DIFF) == "old"
    last = RunUpdate(run_id=start_turn(store, "ses_1").id, at=T0, diffs=(a_diff("a", "new"),), end=an_end())
    outbox.write(Ending(OWNER, (last,)))
    assert (await ask.get(**DIFF))["text"] == "new"
