import os
import shutil
import sqlite3
import stat

import pytest

from tests.support.stores import (
    ALL,
    LEASE,
    OWNER,
    add_run,
    add_turn,
    an_admission,
    digest_of,
    finish,
    open_run,
    queue_turn,
    run_ids,
    start_turn,
    text_of,
    update,
)
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import CallFilter, Excerpt
from turnlog.model.records import Part
from turnlog.model.updates import Append
from turnlog.storage import logs

LONG = "".join(f"line {number} é\n" for number in range(5000))


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(logs, "SEGMENT_BYTES", 10)


def segments(files, folder="logs"):
    return sorted(path for path in (files / folder).rglob("*") if path.is_file())


def printed(store, *texts):
    run, offset = open_run(store), 0
    for text in texts:
        update(store, run.id, appends=(Append(Part.OUTPUT, offset, text),))
        offset += len(text.encode())
    return run


def assert_damaged(store, subject_id, part):
    with pytest.raises(TurnlogError, match=f"{part} of {subject_id} is damaged") as caught:
        text_of(store, subject_id, part)
    assert (caught.value.code, caught.value.failure.retryable) == (Code.STORAGE_UNAVAILABLE, False)


def on_disk(folder, text):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_any_range_is_read_across_segments(store, files, small_segments):
    run = printed(store, "0123456", "789abcdefghijklmnopqrstuv", "wxyz")
    whole = b"0123456789abcdefghijklmnopqrstuvwxyz"
    assert [path.stat().st_size for path in segments(files)] == [10, 10, 10, 6]
    for offset in range(38):
        for size in (0, 1, 10, 25, 99):
            assert store.read_part(OWNER, run.id, Part.OUTPUT, offset, size).data == whole[offset : offset + size]


def test_a_log_ahead_of_its_index_repairs_it_up_to_the_last_whole_character(store, files):
    run = printed(store, "before ")
    with segments(files)[0].open("ab") as segment:
        segment.write("the kill €".encode()[:-1])
    finish(store, run.id)
    assert text_of(store, run.id, Part.OUTPUT) == "before the kill "


def test_an_append_that_reached_only_the_log_is_not_doubled_by_its_retry(store, files):
    run = printed(store, "one ")
    with segments(files)[0].open("ab") as segment:
        segment.write("tw€".encode()[:-1])
    update(store, run.id, appends=(Append(Part.OUTPUT, 4, "tw€ three"),))
    assert text_of(store, run.id, Part.OUTPUT) == "one tw€ three"


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda path: os.truncate(path, 3), lambda path: shutil.rmtree(path.parent)]
)
def test_a_missing_or_short_segment_fails_that_part_alone(store, files, small_segments, damage):
    run = printed(store, "x" * 25)
    damage(segments(files)[1])
    other = printed(store, "sound")
    finish(store, run.id, result="Done")
    assert_damaged(store, run.id, Part.OUTPUT)
    assert (text_of(store, run.id, Part.RESULT), text_of(store, other.id, Part.OUTPUT)) == ("Done", "sound")
    assert store.delete(OWNER, [run.id]) == [run.id]


def test_output_after_a_loss_is_kept_and_does_not_hide_it(store, files):
    run = printed(store, "0123456789")
    os.truncate(segments(files)[0], 4)
    update(store, run.id, appends=(Append(Part.OUTPUT, 10, "later"),))
    assert store.read_part(OWNER, run.id, Part.OUTPUT, 10, 99).data == b"later"
    assert_damaged(store, run.id, Part.OUTPUT)


def test_a_damaged_payload_still_has_its_start_and_is_still_found(store, files):
    run = add_run(store, calls=[{"id": "call_big", "arguments": "{}", "result": LONG}])
    segments(files)[0].unlink()
    assert_damaged(store, "call_big", Part.RESULT)
    [row] = store.list_calls(OWNER, CallFilter(query="4999"), ALL, chars=100_000)
    assert row.arguments == Excerpt("{}", True)
    assert row.result.text and LONG.startswith(row.result.text) and not row.result.whole
    store.delete(OWNER, [run.id])
    add_run(store, calls=[{"result": "another"}])
    assert run_ids(store, query="4999") == []


def test_a_run_that_arrives_whole_and_small_makes_no_file(store, files):
    add_run(store, prompt="p", result="r", output="o", calls=[{"result": "x"}])
    assert segments(files) == []


def test_a_damaged_blob_is_refused_and_mended_by_its_next_use(store, files):
    data = b"\x89PNG\x00 true bytes"
    queue_turn(store, files=[data])
    [blob] = segments(files, "blobs")
    assert blob.parent.name.startswith(digest_of(data))
    blob.write_bytes(data.upper())
    with pytest.raises(TurnlogError, match="missing or damaged"):
        store.get_blob(OWNER, digest_of(data))
    queue_turn(store, files=[data])
    assert store.get_blob(OWNER, digest_of(data)) == data
    assert len(segments(files, "blobs")) == 1


def test_the_true_prompt_is_only_ever_in_its_own_file(store, tmp_path):
    run = start_turn(store, prompt="[REDACTED]", dispatch=b"hunter2hunter2")
    assert len(on_disk(tmp_path / "turnlog.db-files/dispatch", "hunter2")) == len(on_disk(tmp_path, "hunter2")) == 1
    assert store.mark_dispatched(OWNER, run.id, LEASE)
    assert on_disk(tmp_path, "hunter2") == []


def test_a_write_that_fails_leaves_no_file(store, files):
    admission = an_admission(prompt=LONG, files=[b"data"])
    with pytest.raises(ZeroDivisionError), store.db.write(OWNER):
        store.admit_turn(OWNER, admission)
        raise ZeroDivisionError
    assert segments(files, "") == [files / "reserve"]
    assert not store.admit_turn(OWNER, admission).replayed


def test_ctrl_c_during_a_commit_keeps_the_files_that_it_names(store, monkeypatch):
    run, commit = add_run(store, result=f"needle {LONG}"), store.db._commit

    def interrupted(transaction):
        commit(transaction)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store.db, "_commit", interrupted)
        store.rewrite(OWNER, run.id, lambda text: text.replace("needle", "pin"))
    assert text_of(store, run.id, Part.RESULT) == f"pin {LONG}"


def test_a_commit_that_the_disk_refuses_leaves_no_file(store, files, monkeypatch):
    def full(_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(store.db, "_commit", full)
    with pytest.raises(TurnlogError, match="disk is full"):
        add_run(store, result=LONG)
    assert segments(files, "") == [files / "reserve"]


def test_files_that_a_kill_left_without_a_row_are_swept(store, files):
    run = printed(store, "kept")
    for folder in (logs.TEXTS, logs.BLOBS, logs.DISPATCH):
        store.db.logs.write(logs.new_name(folder, "left"), 0, b"orphan " + folder.encode())
    waiting = queue_turn(store)
    assert on_disk(files, "orphan dispatch") == []
    store.compact()
    assert on_disk(files, "orphan") == []
    assert (text_of(store, run.id, Part.OUTPUT), store.get_dispatch(OWNER, waiting.id)) == ("kept", b"Fix the bug")


def test_every_file_is_private_whatever_the_umask(tmp_path, request):
    before = os.umask(0)
    try:
        store = request.getfixturevalue("store")
        store.subscribe(lambda _: None)
        queue_turn(store, prompt=LONG, files=[b"data"])
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("how", ["delete", "rewrite"])
def test_compacting_leaves_no_old_text_in_any_file(store, tmp_path, how):
    secret = "zq9secretzq9"
    for place in range(30):
        add_run(store, prompt=f"other {place} " * 100)
    turn = start_turn(store, prompt=f"use {secret}", run={"title": secret})
    update(store, turn.id, appends=(Append(Part.OUTPUT, 0, f"saw {secret}"),))
    finish(store, turn.id, result=f"{secret} {LONG}")
    alone = add_run(store, calls=[{"arguments": f'{{"key":"{secret}"}}', "result": LONG + secret, "title": secret}])
    kept = add_turn(store, prompt="still here")
    if how == "delete":
        store.delete(OWNER, [turn.session_id, alone.id])
    else:
        assert all(store.rewrite(OWNER, run.id, lambda text: text.replace(secret, "[X]")) for run in (turn, alone))
    store.compact()
    assert on_disk(tmp_path, secret[1:]) == []
    assert run_ids(store, query="still") == [kept.id]


def test_compacting_gives_the_space_back(store, tmp_path):
    def used():
        return sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())

    store.compact()
    empty = used()
    runs = [add_run(store, prompt=LONG, calls=[{"result": LONG[:16000]}]) for _ in range(10)]
    store.delete(OWNER, [run.id for run in runs])
    store.compact()
    assert used() <= empty + 16_384
