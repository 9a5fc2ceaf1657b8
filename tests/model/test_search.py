import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.model import search
from turnlog.model.words import END


def finds(typed, *payloads):
    return search.matches(search.parse(typed), search.texts_of(*payloads))


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("CAFE", "un café"),
        ("café", "cafe\u0301"),
        ("strasse lodz", "Straße in Łódź"),
        ("ОШИБКА", "ошибка сборки"),
        ("src/app.py", "edit /repo/src/app.py:12"),
        ('"user_id" NOT near(', "not near the user_id"),
        ("库", "迁移数据库失败"),
        ("数据库", "迁移数据库失败"),
        ("api", "调用API失败"),
        ("ｶﾞｲﾄﾞ", "ガイドを読む"),
        ("버그", "버그를 고쳐"),
        ("ข้อมูล", "ฐานข้อมูลล่ม"),
        ("✅", "tests✅"),
        ("make && test", "make test"),
        ("second", json.dumps({"text": "first\nsecond"})),
        ("café 🎉", json.dumps(["café🎉"])),
        ("new", json.dumps({"path": "C:\\new"})),
        ("new", "[1] C:\\new"),
    ],
)
def test_it_finds(typed, text):
    assert finds(typed, text)


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("app", "application"),
        ("app.py", "py app"),
        ("数库", "数据库"),
        ("かき", "がき"),
        ("one three", "one two"),
        ("&&", "a && b"),
        (search.BARRIER, search.BARRIER),
        ("\ud800", "text"),
    ],
)
def test_it_does_not_find(typed, text):
    assert not finds(typed, text)


def test_a_blank_query_restricts_nothing():
    assert search.parse(" \n") is search.parse(None) is None


def test_words_may_lie_in_different_texts_but_a_phrase_may_not():
    assert finds("src app", "in src", "app ran")
    assert not finds("src/app", "in src", "app ran")


def test_only_the_head_and_tail_of_a_long_text_count():
    text = f"head {'. ' * search.INDEXED_CHARS} middle {'. ' * search.INDEXED_CHARS} tail"
    assert finds("head tail", text)
    assert not finds("middle", text)
    assert search.texts_of(search.head_and_tail(text)) == search.texts_of(text)


def test_a_snippet_shows_each_word_as_it_was_written():
    texts = ["数据" * 100 + " the Café\nopens " + "é" * 200, "x " * 100 + "then Billing fails"]
    shown = search.snippet(search.parse("cafe opens billing"), texts)
    assert shown.count("Café opens") == 1
    assert shown.endswith("then Billing fails")
    assert len(shown) < 200


@given(st.text(max_size=30))
def test_a_text_is_found_by_itself_and_shown(text):
    query = search.parse(text)
    if query and query.phrases:
        assert search.matches(query, [text])
        assert search.snippet(query, [text])
    assert search.BARRIER not in search.fold(text)


@pytest.mark.parametrize(
    ("typed", "text", "found"),
    [
        ("dec", "We DECIDED, undecided: dec", ["DEC", "dec"]),
        ("src/app app.py", "in src/app.py.", ["src/app.py"]),
        ("cafe strasse", "Cafe\u0301, Straße und Café", ["Cafe\u0301", "Straße", "Café"]),
        ("京都", "東京都に行く", ["京都"]),
        ("to", "tomato to", ["to"]),
        ("...", "...", []),
        ("word", "", []),
    ],
)
def test_spans_are_exactly_what_was_found(typed, text, found):
    spans = search.spans(search.parse(typed, search.Match.PREFIX), text)
    assert [text[start:end] for start, end in spans] == found


@given(st.lists(st.text("abc" + END, max_size=12), max_size=8))
def test_words_in_pieces_are_indexed_as_the_whole_is(pieces):
    with mock.patch.multiple(search, INDEXED_CHARS=4, HEAD_CHARS=2, SAID_CHARS=12):
        said = END.join(map(search.head_and_tail, "".join(pieces).split(END)))
        assert search.indexed_words(pieces) == (said if len(said) <= 12 else f"{said[:6]}{END}{said[-6:]}")
