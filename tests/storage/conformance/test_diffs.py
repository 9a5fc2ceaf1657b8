"""A session's latest diffs."""

import pytest

from tests.support.stores import ALL, OWNER, T0, a_session, add_run, add_turn, an_end, start_turn, update
from turnlog.model.diffs import KEPT_DIFFS, SessionDiff
from turnlog.model.queries import TreeLink
from turnlog.model.records import Part
from turnlog.model.updates import Append
from turnlog.storage.transactions.diffs import split

LINES = [f"+line {number} é\n" for number in range(20_000)]


@pytest.fixture
def run(store):
    return add_turn(store, a_session("ses_1"))


def put(store, diff_id, text, **fields):
    store.put_diff(OWNER, SessionDiff(session_id="ses_1", id=diff_id, text=text, **fields))


def ids(store):
    return [diff.id for diff in store.list_diffs(OWNER, "ses_1")]


def text_of(store, diff_id):
    chunk = store.read_diff(OWNER, "ses_1", diff_id, 0, 1 << 30)
    return chunk and chunk.data.decode()


def size(store):
    return store.footprints(OWNER, ALL)[0].size


@pytest.mark.parametrize(
    "text", ["", "no end of line", "\n" * 200_000, "x" * 200_000 + "\ny\n", "".join(LINES)], ids=len
)
def test_any_range_of_any_text_is_read_back(store, run, text):
    put(store, "a", text)
    data = text.encode()
    edge = len(next(split(text), ("", b""))[1])
    for offset, count in ((0, len(data)), (0, 0), (edge, 1), (max(0, edge - 1), 2), (7, 99_999), (len(data) + 1, 5)):
        chunk = store.read_diff(OWNER, "ses_1", "a", offset, count)
        assert (chunk.data, chunk.size) == (data[offset : offset + count], len(data))


def test_the_latest_are_kept_in_little_more_room_than_one(store, run):
    bare, lines, texts = size(store), list(LINES), []
    for number in range(KEPT_DIFFS + 5):
        lines.insert(500 * number, f"+new {number}\n")
        texts.append("".join(lines))
        put(store, str(number), texts[-1])
    assert [text_of(store, str(number)) for number in range(len(texts))] == [None] * 5 + texts[5:]
    assert len(texts[-1]) < size(store) - bare < 3 * len(texts[-1])
    for number in range(KEPT_DIFFS):
        put(store, f"empty {number}", "")
    assert size(store) == bare


def test_the_one_put_last_is_the_newest_whatever_the_clock_does(store, clock, run):
    for name in "bac":
        clock.now -= 1000
        put(store, name, name)
    put(store, "a", "worded anew", after_apply=True)
    assert ids(store) == ["a", "c", "b"] and store.list_diffs(OWNER, "ses_1")[0].after_apply
    assert text_of(store, "a") == "a"


def test_they_come_with_a_runs_end_and_go_with_their_session(store, run):
    reviewer = start_turn(store, a_session("ses_2"))
    diffs = tuple(SessionDiff(session_id=name, id="a", text=name) for name in ("ses_1", "ses_2", "ses_gone"))
    update(store, reviewer.id, diffs=diffs, end=an_end())
    assert (text_of(store, "a"), store.list_diffs(OWNER, "ses_1")[0].at) == ("ses_1", T0)
    assert store.list_diffs(OWNER, "ses_gone") == []
    store.delete(OWNER, ["ses_1"])
    add_turn(store, a_session("ses_1"))
    assert ids(store) == [] and store.read_diff(OWNER, "ses_2", "a", 0, 9).data == b"ses_2"
    put(store, "a", "ses_1")
    assert text_of(store, "a") == "ses_1"


def test_a_rewrite_reaches_every_one_and_across_pieces(store, run):
    text = "".join(LINES)
    (_, first), (_, second), *_ = split(text)
    secret = (first.splitlines(keepends=True)[-1] + second.splitlines(keepends=True)[0]).decode()
    put(store, "a", text)
    put(store, "b", text + "+more\n")
    assert store.rewrite(OWNER, run.id, lambda each: each.replace(secret, ""))
    assert (text_of(store, "a"), text_of(store, "b")) == (
        text.replace(secret, ""),
        text.replace(secret, "") + "+more\n",
    )
    assert not store.rewrite(OWNER, run.id, lambda each: each.replace(secret, ""))


def test_a_sessions_links_and_the_runs_that_may_hold_a_part(store, run):
    holding = start_turn(store, "ses_1", at=T0 + 1)
    update(store, holding.id, appends=(Append(Part.SESSION_DIFF, 0, "+a"),), end=an_end())
    called = add_run(store, at=T0 + 2, trigger="import", session_id="ses_1", caller_run_id=run.id)
    live = start_turn(store, "ses_1", at=T0 + 3)
    start_turn(store, a_session("ses_2"))
    assert [each.id for each in store.runs_with_part(OWNER, "ses_1", Part.SESSION_DIFF)] == [live.id, holding.id]
    assert store.list_links(OWNER, "ses_1") == [TreeLink.of(each) for each in (run, holding, called, live)]
    assert store.list_links(OWNER, "ses_0") == []
