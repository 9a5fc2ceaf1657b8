from contextlib import closing

import anyio
import pytest

from tests.capabilities.history.faults import FaultyStore
from tests.support.stores import OWNER, a_run, run_ids, text_of
from turnlog.capabilities.history.query.subscriptions import subscribed
from turnlog.capabilities.history.record import writer as writing
from turnlog.capabilities.history.record.commits import GAP_MARK, GAP_WARNING
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.turn.recording import BACKLOG_BYTES, TurnRecording, flush_briefly
from turnlog.model.errors import Code, Failure
from turnlog.model.events import COMPLETED, Answered, Logged, Outcome
from turnlog.model.records import Part
from turnlog.model.states import RunStatus
from turnlog.storage.outbox import Ending, Outbox


@pytest.fixture
def faulty():
    return FaultyStore()


@pytest.fixture
def writer(faulty, monkeypatch):
    """One that commits only when it is asked to."""
    monkeypatch.setattr(writing, "FLUSH_SECONDS", 3600)
    with closing(writing.Writer(faulty)) as opened:
        yield opened


def recording(store, writer, text, run_id=None):
    recorder = Recorder(a_run(run_id), Redactor(), store.now, opened=True)
    writer.begin(OWNER, recorder)
    writer.feed(recorder, Logged(text))
    return recorder


def test_many_runs_share_one_commit(faulty, writer):
    recorders = [recording(faulty, writer, f"{count}\n") for count in range(5)]
    writer.flush()
    assert faulty.commits == 1
    assert [text_of(faulty, each.run.id, Part.OUTPUT) for each in recorders] == [f"{count}\n" for count in range(5)]


def test_news_is_committed_without_anyone_asking(faulty):
    with closing(writing.Writer(faulty)) as writer, subscribed(faulty) as changes:
        recorder = recording(faulty, writer, "soon\n")
        assert changes.wait(30)
        assert text_of(faulty, recorder.run.id, Part.OUTPUT) == "soon\n"


def test_a_flush_commits_that_run_and_lets_the_others_gather(faulty, writer):
    read, _ = recording(faulty, writer, "read\n"), recording(faulty, writer, "unread\n")
    assert writer.flush(read.run.id)
    assert run_ids(faulty) == [read.run.id]
    assert not writer.flush(read.run.id)


def test_updates_wait_in_order_for_a_store_that_is_down(faulty, writer):
    faulty.down = True
    recorder = recording(faulty, writer, "one\n")
    writer.flush()
    writer.feed(recorder, Logged("two\n"))
    writer.finish(recorder, COMPLETED)
    writer.flush()
    assert not flush_briefly(writer, recorder.run.id)  # does not wait for a store that is known to be down
    assert writer.backlog_bytes > 0
    faulty.down = False
    writer.flush()
    assert text_of(faulty, recorder.run.id, Part.OUTPUT) == "one\ntwo\n"
    assert faulty.get_run(OWNER, recorder.run.id).status == "completed"
    assert (writer.backlog_bytes, writer.backlog_runs) == (0, 0)


def test_one_refused_update_takes_no_other_with_it(faulty, writer, caplog):
    faulty.refusing = {"run_b"}
    for run_id in ("run_a", "run_b", "run_c"):
        recording(faulty, writer, "a\n", run_id)
    writer.flush()
    assert (run_ids(faulty), writer.backlog_bytes, writer.losses.count) == (["run_a", "run_c"], 0, 1)
    assert caplog.messages[0] == "An update of run_b could not be recorded"


def test_a_released_run_gets_its_uncommitted_update_back(faulty, writer):
    faulty.down = True
    mine, other = recording(faulty, writer, "a\n"), recording(faulty, writer, "b\n")
    writer.flush()
    assert [update.run_id for update in writer.release(mine)] == [mine.run.id]
    assert writer.release(mine) is None
    faulty.down = False
    writer.flush()
    assert (run_ids(faulty), writer.backlog_bytes) == ([other.run.id], 0)


async def test_a_turn_waits_for_room_until_the_backlog_is_written(faulty, writer):
    faulty.flowing.clear()
    turn = TurnRecording(writer, Recorder(a_run(), Redactor(), faulty.now, opened=True))
    turn.feed(Logged("a\n" * BACKLOG_BYTES))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, faulty.flowing.set)
        await turn.room()
        assert writer.backlog_bytes == 0


def refusing(store, monkeypatch, word):
    record = store.record

    def refuse(owner, updates):
        if word in repr(updates):
            raise ValueError("this update is no good")
        record(owner, updates)

    monkeypatch.setattr(store, "record", refuse)


@pytest.mark.parametrize("word", ["poison", "Append"], ids=["its text", "even the mark"])
def test_output_goes_on_after_a_refused_update_and_the_gap_is_marked(store, monkeypatch, word):
    with closing(writing.Writer(store)) as writer:
        recorder = recording(store, writer, "before\n")
        writer.flush()
        with monkeypatch.context() as patch:
            refusing(store, patch, word)
            writer.feed(recorder, Logged("poison " * 50 + "\n"))
            writer.flush()
        writer.feed(recorder, Logged("after\n"))
        writer.finish(recorder, COMPLETED)
    assert text_of(store, recorder.run.id, Part.OUTPUT) == f"before\n{GAP_MARK}after\n"
    assert (store.get_run(OWNER, recorder.run.id).status, writer.losses.count) == ("completed", 1)


@pytest.mark.parametrize("then", ["WAIT ../go", "SAY at once"], ids=["in mid-turn", "at the end"])
async def test_a_turn_with_a_refused_update_keeps_its_calls_and_says_what_is_missing(home, host, monkeypatch, then):
    refusing(host.runtime.store, monkeypatch, "POISON")
    run = await host.begin(f"RUN echo poison | tr a-z A-Z\n{then}\nSAY done")
    await host.output_shows(run, GAP_MARK)
    (home.shop.parent / "go").touch()
    run = await host.settled(run)
    assert (run["status"], run["toolCallCount"], run["receipt"]["warnings"]) == ("completed", 1, [GAP_WARNING])
    assert run["result"].endswith("done")


async def test_a_refused_continuation_holds_back_neither_its_runs_end_nor_new_turns(host, monkeypatch):
    refusing(host.runtime.store, monkeypatch, "Continuation(")
    run = await host.start("FAIL 429", onLimit="wait")
    assert (run["status"], run["error"]["message"], run.get("nextRunId")) == ("failed", GAP_WARNING, None)
    assert (await host.start("SAY hi"))["result"] == "hi"


def test_a_run_whose_answer_is_refused_still_ends(store, monkeypatch):
    refusing(store, monkeypatch, "poison")
    with closing(writing.Writer(store)) as writer:
        recorder = recording(store, writer, "before\n")
        writer.flush()
        writer.feed(recorder, Answered("poison"))
        writer.finish(recorder, COMPLETED)
    assert store.get_run(OWNER, recorder.run.id).status == "completed"
    assert text_of(store, recorder.run.id, Part.RESULT) == GAP_MARK


def test_a_run_whose_prompt_and_error_are_refused_is_still_stored(store, monkeypatch):
    refusing(store, monkeypatch, "poison")
    recorder = Recorder(a_run(), Redactor(), store.now, opened=True, prompt="poison")
    with closing(writing.Writer(store)) as writer:
        writer.begin(OWNER, recorder)
        writer.flush()
        writer.finish(recorder, Outcome(RunStatus.FAILED, Failure(Code.INTERRUPTED, "poison")))
    assert store.get_run(OWNER, recorder.run.id).error == Failure(Code.INTERRUPTED, GAP_WARNING)
    assert text_of(store, recorder.run.id, Part.PROMPT) == GAP_MARK


def test_an_end_that_is_refused_in_every_form_stays_in_the_outbox(store, monkeypatch, tmp_path, caplog):
    recorder = Recorder(a_run(), Redactor(), store.now, opened=True)
    store.record(OWNER, [recorder.drain()])
    recorder.feed(Answered("the answer"))
    outbox = Outbox(tmp_path / "outbox")
    with monkeypatch.context() as patch:
        refusing(store, patch, "RunEnd")
        publisher = Publisher(store, outbox)
        assert not publisher.publish(Ending(OWNER, (recorder.finish(COMPLETED),)))
        assert not publisher.replay()
    assert caplog.text.count("could not be recorded") == 1
    assert Publisher(store, outbox).replay()
    assert text_of(store, recorder.run.id, Part.RESULT) == "the answer"


def test_nobody_waits_for_a_writer_that_has_closed(faulty, writer):
    faulty.down = True
    recording(faulty, writer, "never stored")
    assert writer.close()
    assert writer.flush() is False
