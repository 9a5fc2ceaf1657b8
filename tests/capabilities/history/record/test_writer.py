import threading

import anyio
import anyio.to_thread
import pytest

from tests.capabilities.history.faults import FaultyStore
from tests.support.stores import OWNER, a_run, finish, open_run, run_ids, text_of
from turnlog.capabilities.history.query.signals import Signals
from turnlog.capabilities.history.record.commits import BACKLOG_BYTES, GroupCommit
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.events import Logged
from turnlog.model.records import Part
from turnlog.storage.contract import EVERYTHING


@pytest.fixture
def faulty():
    return FaultyStore()


def recording(store, commits, text, run_id=None):
    recorder = Recorder(a_run(run_id), Redactor(), store.now, opened=True)
    recorder.feed(Logged(text))
    commits.touch(OWNER, recorder)
    return recorder


async def test_many_runs_share_one_commit(faulty):
    commits = GroupCommit(faulty)
    recorders = [recording(faulty, commits, f"{count}\n") for count in range(5)]
    await commits.commit()
    assert faulty.commits == 1
    assert [text_of(faulty, each.run.id, Part.OUTPUT) for each in recorders] == [f"{count}\n" for count in range(5)]


async def test_news_is_committed_without_anyone_asking(faulty):
    commits = GroupCommit(faulty)
    recorder = recording(faulty, commits, "soon\n")
    with Signals(faulty).watch(recorder.run.id) as watch:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(commits.run)
            assert await watch.wait(30)
            tasks.cancel_scope.cancel()
    assert text_of(faulty, recorder.run.id, Part.OUTPUT) == "soon\n"


async def test_a_flush_commits_that_run_and_lets_the_others_gather(faulty, monkeypatch):
    monkeypatch.setattr("turnlog.capabilities.history.record.commits.FLUSH_SECONDS", 3600)
    monkeypatch.setattr("turnlog.capabilities.history.record.commits._PATIENCE_SECONDS", 3600)
    commits = GroupCommit(faulty)
    read, _ = recording(faulty, commits, "read\n"), recording(faulty, commits, "unread\n")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(commits.run)
        await commits.flush(read.run.id)
        tasks.cancel_scope.cancel()
    assert run_ids(faulty) == [read.run.id]


async def test_updates_wait_in_order_for_a_store_that_is_down(faulty):
    commits, faulty.down = GroupCommit(faulty), True
    recorder = recording(faulty, commits, "one\n")
    await commits.commit()
    recorder.feed(Logged("two\n"))
    commits.touch(OWNER, recorder)
    await commits.commit()
    await commits.flush(recorder.run.id)  # does not wait for a store that is known to be down
    assert commits.backlog_bytes > 0
    faulty.down = False
    await commits.commit()
    assert text_of(faulty, recorder.run.id, Part.OUTPUT) == "one\ntwo\n"
    assert commits.backlog_bytes == 0


async def test_one_refused_update_takes_no_other_with_it(faulty, caplog):
    commits, faulty.refusing = GroupCommit(faulty), {"run_b"}
    for run_id in ("run_a", "run_b", "run_c"):
        recording(faulty, commits, "a\n", run_id)
    await commits.commit()
    assert (run_ids(faulty), commits.backlog_bytes) == (["run_a", "run_c"], 0)
    assert caplog.messages == ["An update of run_b could not be recorded"]


async def test_a_released_run_gets_its_uncommitted_updates_back(faulty):
    commits, faulty.down = GroupCommit(faulty), True
    mine, other = recording(faulty, commits, "a\n"), recording(faulty, commits, "b\n")
    await commits.commit()
    assert [update.run_id for update in commits.release(mine)] == [mine.run.id]
    faulty.down = False
    await commits.commit()
    assert run_ids(faulty) == [other.run.id]


async def test_a_source_waits_for_room_until_the_backlog_is_written(faulty):
    commits, faulty.down = GroupCommit(faulty), True
    recorder = recording(faulty, commits, "a\n" * BACKLOG_BYTES)
    await commits.commit()
    assert commits.backlog_bytes > BACKLOG_BYTES
    faulty.down = False
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(commits.run)
        await commits.room(recorder)
        assert commits.backlog_bytes == 0
        tasks.cancel_scope.cancel()


async def test_a_signal_is_remembered_and_wakes_only_its_own_watchers(store):
    signals, mine, other = Signals(store), open_run(store), open_run(store)
    with signals.watch(mine.id) as watch, signals.watch() as everything:
        await anyio.to_thread.run_sync(finish, store, mine.id)
        assert await everything.wait(30)
        assert await watch.wait(30)
    signals.close()
    with signals.watch("run_quiet") as watch:
        signals.send(other.id)
        assert not await watch.wait(0.02)
        threading.Thread(target=signals.send, args=(EVERYTHING,)).start()
        assert await watch.wait(30)
    signals.close()
    assert not signals._watches
