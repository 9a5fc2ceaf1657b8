import pytest

from tests.support.stores import T0, SetClock, a_run, an_answer
from turnlog.capabilities.history.record import known_calls
from turnlog.capabilities.history.record.recorder import Recorder, title_of
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model import codec, limits
from turnlog.model.errors import Code, Failure
from turnlog.model.events import COMPLETED, Answered, Asked, Called, Decided, Logged, Outcome, Reported, Said, Warned
from turnlog.model.records import Ask, AskKind, Decision, Part, Usage
from turnlog.model.rewriting import MARK
from turnlog.model.states import CallStatus

SECRET = "ghp_" + "Zq8X" * 9


def fed(*events, **fields):
    recorder = Recorder(a_run(**fields), Redactor(), SetClock())
    for event in events:
        recorder.feed(event)
    return recorder


def output(*updates):
    text = ""
    for append in (append for update in updates for append in update.appends if append.part is Part.OUTPUT):
        assert append.offset == len(text.encode())
        text += append.text
    return text


def test_no_text_leaves_it_unredacted_or_unstorable():
    text = f"{SECRET} \0\ud800"
    recorder = Recorder(a_run(trigger="subagent"), Redactor(), SetClock(), opened=True, prompt=text)
    ask = Ask(kind=AskKind.PLAN, title=text, tool=text, command=text, paths=(text,), diff=text, options=(text,))
    for event in (
        Said(text),
        Logged(text, stderr=True),
        Called(key="1", name=text, title=text, arguments={text: text}, result=text, paths=(text,)),
        Asked(key="2", ask=ask),
        Decided("2", an_answer(message=text)),
        Reported(model=text, activity=text),
        Warned(text),
    ):
        recorder.feed(event)
    recorder.add_part(Part.DIFF, text)
    stored = codec.encode(recorder.finish(Outcome.failed(Failure(Code.PROVIDER_ERROR, text)))).decode()
    assert "Zq8X" not in stored and "\\u0000" not in stored
    assert recorder.warnings == [f"{MARK} ��"]


def test_a_secret_across_two_updates_is_redacted_and_offsets_count_bytes():
    recorder = fed(Said(f"é {SECRET[:10]}"))
    first = recorder.drain()
    assert recorder.drain() is None
    recorder.feed(Said(SECRET[10:]))
    assert output(first, recorder.finish(COMPLETED)) == f"é {MARK}"


def test_the_answer_is_the_last_message_that_is_not_blank():
    said = (Said("first"), Said("sec", new_message=True), Said("ond"), Said(" \n", new_message=True))
    assert fed(*said).finish(COMPLETED).end.result == "second"
    assert fed(*said, Answered("whole"), Answered("")).finish(COMPLETED).end.result == "whole"
    assert fed().finish(COMPLETED).end.result is None


def test_news_of_a_call_is_merged_and_its_first_end_wins():
    recorder = fed(
        Called(key="a", name="Bash", arguments={"n": 1}, paths=("/repo/a.py", "/etc/b", "/repo/./a.py")),
        Called(key="a", status=CallStatus.COMPLETED, exit_code=2, result="no", at=T0 + 5),
        Called(key="a", status=CallStatus.CANCELLED, at=T0 + 9),
        folder="/repo",
    )
    (change,) = recorder.drain().calls
    assert (change.arguments, change.result, change.call.paths) == ('{"n":1}', "no", ("a.py", "/etc/b"))
    assert (change.call.name, change.call.status, change.call.duration_ms) == ("Bash", "failed", 5)
    assert recorder.ended_calls == {CallStatus.FAILED: 1}


def start(title):
    return Called(key="bash:0", starts=True, name="bash", title=title)


def end(result, exit_code=0):
    return Called(key="bash:0", status=CallStatus.COMPLETED, result=result, exit_code=exit_code)


@pytest.mark.parametrize(
    "events",
    [
        [start("a"), end("A"), start("b"), end("B", 3), start("c"), end("C")],
        [start("a"), start("b"), end("A"), start("c"), end("B", 3), end("C")],
        [start("a"), end("A"), start("b"), end("early", 3), end("B", 3), start("c"), end("C")],
        [end("A"), start("a"), start("b"), end("B", 3), start("c"), end("C")],
    ],
    ids=["one by one", "side by side", "a late update", "a result before its call"],
)
def test_calls_that_share_a_key_stay_apart(events):
    recorder = fed(*events)
    calls = [(change.call.title, change.result, change.call.status) for change in recorder.drain().calls]
    assert calls == [("a", "A", "completed"), ("b", "B", "failed"), ("c", "C", "completed")]
    assert recorder.ended_calls == {CallStatus.COMPLETED: 2, CallStatus.FAILED: 1}


def test_calls_sort_in_the_order_of_their_start_whatever_the_clock_says():
    recorder = fed(*(Called(key=str(count), name=str(count), at=T0 - count % 3) for count in range(300)))
    calls = sorted((change.call for change in recorder.drain().calls), key=lambda call: (call.started_at, call.id))
    assert [call.name for call in calls] == [str(count) for count in range(300)]


def test_an_interaction_keeps_its_first_answer_and_its_call():
    asked = Asked(key="q", ask=Ask(kind=AskKind.PERMISSION, title="May I?"), call_key="a")
    update = fed(Called(key="a"), asked, Decided("q", an_answer(Decision.DENY)), Decided("q", an_answer())).drain()
    (interaction,) = update.interactions
    assert (interaction.status, interaction.call_id) == ("declined", update.calls[0].call.id)


def test_figures_that_cannot_be_true_are_left_out():
    assert fed(Reported(usage=Usage(5, -1, True, float("nan")))).drain().usage == Usage(5)


def test_activity_is_cleared_by_the_next_word():
    assert fed(Reported(activity="retrying")).drain().activity == "retrying"
    assert fed(Reported(activity="retrying"), Said("hi")).drain().activity == ""


def test_output_past_the_limit_is_cut_with_a_mark(monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 9)
    recorder = fed(Logged("é" * 20))
    first = recorder.drain()
    recorder.feed(Logged("more"))
    assert output(first, recorder.finish(COMPLETED)).startswith("éééé\n[cut: ")


def test_it_remembers_a_bounded_number_of_calls_and_those_that_still_run(monkeypatch):
    monkeypatch.setattr(known_calls, "_REMEMBERED", 20)
    ended = (Called(key=str(count), status=CallStatus.COMPLETED) for count in range(200))
    recorder = fed(Called(key="slow"), *ended, Called(key="slow", status=CallStatus.COMPLETED))
    assert len(list(recorder.calls)) <= 20
    assert recorder.call_count == 201


def test_a_title_is_one_short_line():
    assert title_of("\n  Fix\tthe\nbug ") == "Fix the bug"
    assert title_of("x" * 500) == "x" * 79 + "…"
    assert title_of(" ") is None


LONG = "word " * 1_800_000
CUT = "\n[cut: the rest is in the run's output]"


@pytest.mark.parametrize(
    "events",
    [
        lambda: [Said(LONG)],
        lambda: [Said(LONG[:3_999_999]), Said(LONG[3_999_999:])],
        lambda: [Said(LONG), Answered(LONG)],
        lambda: [Said(LONG), Said(" ", new_message=True)],
    ],
    ids=["one chunk", "two chunks", "repeated whole", "before a blank one"],
)
def test_a_streamed_answer_is_cut_at_its_limit_however_it_comes(events):
    update = fed(*events()).finish(COMPLETED)
    assert (len(update.end.result), update.end.result.endswith(CUT)) == (4_000_000, True)
    assert output(update).startswith(LONG)


def test_a_cut_answer_does_not_end_in_half_a_secret():
    shrinks = f"{SECRET} " * 10
    result = fed(Said((shrinks + LONG)[:3_999_979] + f" {SECRET} and more")).finish(COMPLETED).end.result
    assert result.endswith(CUT) and SECRET[:8] not in result


def test_an_answer_that_fits_or_is_in_no_output_stays_whole():
    assert fed(Said(LONG[:4_000_000])).finish(COMPLETED).end.result == LONG[:4_000_000]
    assert fed(Answered(LONG)).finish(COMPLETED).end.result == LONG
