"""Files as they are really found: packed, re-saved, cut, damaged, or no logs at all."""

import copy
import gzip
import json
import sqlite3
from contextlib import closing

import pytest
import zstandard
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.capabilities.history.importers.history import History, counts, problems, used
from tests.capabilities.history.importers.logs import FORMATS, Claude, Log, conversation, dumped
from tests.support.agents import TRANSCRIPTS
from tests.support.stores import fresh_store
from turnlog.model import limits

LINE_FORMATS = sorted(set(FORMATS) - {"opencode"})
FORMS = {
    "zstd": zstandard.compress,
    "zstd frames": lambda data: zstandard.compress(data[:500]) + zstandard.compress(data[500:]),
    "gzip": gzip.compress,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "no last newline": lambda data: data[:-1],
    "zeros": lambda data: data.replace(b"\n", b"\n\0\0\0"),
    "array": lambda data: json.dumps([json.loads(line) for line in data.splitlines()], indent=1).encode(),
}


def read(history, data):
    history.folder.mkdir(exist_ok=True)
    (history.folder / "notes.txt").write_bytes(data)
    return history.read()


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_a_log_read_the_same(history, form):
    summary = read(history, FORMS[form](dumped(conversation("codex").rows)))

    assert (problems(summary), history.usage()) == ([], [used(1), used(2), used(1)])


@pytest.mark.parametrize("provider", LINE_FORMATS)
def test_a_bad_line_loses_only_itself(history, provider):
    *lines, last = dumped(conversation(provider).rows).splitlines(keepends=True)
    bad = [b'{"type": "us\n', b'{"a": "\xff"}\n', b'{"type": "novelty"}\n', b"[" * 5000 + b"\n"]
    summary = read(history, b"".join([*lines[:2], *bad, *lines[2:], last, last[:30]]))

    assert history.usage()[1].input_tokens == 200
    assert [turn[:2] for turn in history.turns()] == [("first", "one"), ("second", "two"), ("third", "three")]
    assert summary.lines_skipped == 5
    assert problems(summary) == [
        (3, "a damaged line: not a JSON object"),
        (4, "a damaged line: not UTF-8"),
        (5, "unknown row type 'novelty'"),
        (len(lines) + 6, "the last line is cut short"),
    ]


@pytest.mark.parametrize("provider", LINE_FORMATS)
def test_the_answer_to_a_damaged_prompt_is_not_given_to_the_turn_before(history, provider):
    lines = dumped(conversation(provider).rows).splitlines(keepends=True)
    read(history, b"".join(line[:20] + b"\n" if b'"second"' in line else line for line in lines))

    assert [turn[:2] for turn in history.turns()] == [("first", "one"), (None, "two"), ("third", "three")]


def test_a_row_written_straight_after_half_a_row_is_kept(history):
    lines = dumped(conversation("claude").rows).splitlines(keepends=True)
    summary = read(history, b"".join([*lines[:2], lines[2][:-40], *lines[2:]]))

    assert (summary.lines_skipped, list(history.parents())) == (1, ["first", "second", "third"])


def test_an_overlong_line_is_passed_over(history, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", limits.MIB)
    summary = history.take(Claude().user("go").call("c1", "cat").result("c1", "x" * 3 * limits.MIB).say("done"))

    assert (problems(summary), history.turns()) == ([(3, "a line of over 1 MiB")], [("go", "done", "completed")])


def test_a_cut_archive_keeps_what_comes_before(history):
    log = conversation("claude")
    summary = read(history, gzip.compress(dumped(log.rows)) + gzip.compress(dumped(log.rows))[:40])

    assert counts(summary) == {"added": 3}
    assert problems(summary) == [(9, "the file's compression or encoding is damaged from here on")]


def test_texts_are_made_storable_and_redacted(kept):
    secret = "ghp_" + "a1B2" * 9
    kept.take(Claude(folder="/x\0\ud83d").user(f"\ud83d {secret}").call("c", secret).result("c", secret).say("\0"))

    assert kept.turns() == [("\ufffd [REDACTED]", "\ufffd", "completed")]
    assert secret not in repr(kept.everything())


def test_files_that_give_nothing_are_reported_by_name_every_time(history):
    Log().add({"type": "user", "text": "some other program's"}).write(history.folder / "other.jsonl")
    Claude().row("user", message="a future form").write(history.folder / "future.jsonl")
    Log().add({"type": "summary", "summary": "Only this", "leafUuid": "x"}).write(history.folder / "fine.jsonl")
    (history.folder / "empty").touch()
    (history.folder / "image.png").write_bytes(b"\x89PNG\r\n\0\xff")
    with closing(sqlite3.connect(history.folder / "other.db")) as database:
        database.execute("CREATE TABLE t (x)")
    history.read()

    found = history.read().problems.values()
    assert {problem.file.rpartition("/")[2]: problem.reason for problem in found if problem.line is None} == {
        "other.jsonl": "not a log of any CLI that turnlog can import",
        "image.png": "not a log of any CLI that turnlog can import",
        "future.jsonl": "it has claude messages, but no turn that turnlog understands",
        "empty": "the file is empty",
        "other.db": "not a readable OpenCode database (no such table: session)",
    }


def test_linked_folders_are_followed_once(history, tmp_path):
    conversation("claude").write(tmp_path / "synced/s1.jsonl")
    history.folder.mkdir()
    (history.folder / "project").symlink_to(tmp_path / "synced")
    (tmp_path / "synced/loop").symlink_to(history.folder)

    assert counts(history.read()) == {"added": 3}


def places_in(value):
    """Every (container, key) below a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places_in(value[key])]]


def seed_rows(sample):
    if sample.endswith(".jsonl"):
        return [json.loads(line) for line in (TRANSCRIPTS / sample).read_text().splitlines()]
    log = conversation(sample)
    return [{"info": log.info, "messages": log.rows}] if sample == "opencode" else log.rows


ODD = [None, True, -1, 2**70, 1e308, "", "\0\ud800", "user", "9999-12-31T23:59:59Z", "0001-01-01", [], [[]], {}, [{}]]
PLACE = st.integers(0, 10_000)


@pytest.mark.parametrize("sample", [*FORMATS, "codex/native-session.jsonl", "gemini/native-session-patched.jsonl"])
@settings(max_examples=40)
@given(
    edits=st.lists(st.tuples(PLACE, st.sampled_from(ODD)), max_size=25),
    moves=st.lists(st.tuples(PLACE, PLACE), max_size=4),
    cut=PLACE,
)
@example(edits=[], moves=[], cut=0)
@example(edits=[(3572, None)], moves=[(0, 0), (0, 0), (8168, 0)], cut=1145)  # a late prompt also stands first
def test_no_log_breaks_an_import_or_is_imported_twice(tmp_path_factory, sample, edits, moves, cut):
    rows = copy.deepcopy(seed_rows(sample))
    places = places_in(rows)
    for place, value in edits:
        container, key = places[place % len(places)]
        container[key] = copy.deepcopy(value)
    for source, target in moves:
        rows.insert(target % len(rows), rows[source % len(rows)])
    data, folder = dumped(rows), tmp_path_factory.mktemp("fuzz")
    with fresh_store("memory", folder) as store:
        history = History(store, folder)
        read(history, data[: cut * len(data) // 10_000])
        read(history, data)
        ids = {run.id for run in history.runs()}
        history.read(reparse=True)

        runs = history.runs()
        assert {run.id for run in runs} == ids
        assert {run.parent_run_id for run in runs} <= {None, *ids}
        assert not any(run.live or run.finished_at < run.started_at for run in runs)
        assert not any(row.call.status == "running" for row in history.call_rows())
        repr(history.everything()).encode()
