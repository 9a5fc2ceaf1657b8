"""What the adapters share: the line reader, failures, diffs and answers."""

import json
import subprocess
from itertools import pairwise

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.server import until
from turnlog.capabilities.subagents.processes.probe import Printed, probe
from turnlog.capabilities.subagents.providers.asks import Replacement, answers, edit_diff
from turnlog.capabilities.subagents.providers.base import AskResponse
from turnlog.capabilities.subagents.providers.cli_files import Tail
from turnlog.capabilities.subagents.providers.common import unified_diff
from turnlog.capabilities.subagents.providers.conversation import LineReader
from turnlog.model.dialects.failures import model_failure
from turnlog.model.errors import Code, TurnlogError

MESSAGES = st.dictionaries(st.text(max_size=5), st.text('a\n\r\u2028\u2029\x85é😀\\"') | st.integers(), max_size=3)


def read_all(data, cuts=()):
    reader, ends = LineReader(), sorted({min(cut, len(data)) for cut in cuts} | {0, len(data)})
    pieces = [data[start:end] for start, end in pairwise(ends)]
    return [line for piece in (*pieces, b"") for line in reader.feed(piece)]


@given(st.lists(MESSAGES), st.sampled_from(["\n", "\r\n", "\n\n"]), st.lists(st.integers(0, 200)))
def test_messages_come_out_whole_however_the_bytes_are_cut(sent, ending, cuts):
    assert read_all(ending.join(json.dumps(message, ensure_ascii=False) for message in sent).encode(), cuts) == sent


@given(st.binary(), st.lists(st.integers(0, 40)))
def test_any_bytes_leave_the_next_message_readable(noise, cuts):
    data = noise + b'\n{"next": 1}\n'
    assert read_all(data, cuts) == read_all(data)
    assert read_all(data)[-1] == {"next": 1}


@pytest.mark.parametrize("line", ["[1]", "null", "{", "[" * 100_000, '{"a": ' + "9" * 5000 + "}"], ids=range(5))
def test_a_line_that_is_no_object_is_given_as_text(line):
    assert read_all(line.encode()) == [line]


def test_a_line_past_the_limit_is_refused_after_those_before_it():
    lines = LineReader(limit=10).feed(b'{"a": 123}\n' + b"x" * 11)
    assert next(lines) == {"a": 123}
    with pytest.raises(TurnlogError) as caught:
        next(lines)
    assert caught.value.code is Code.LIMIT_EXCEEDED


def test_a_tail_gives_each_new_row_once_and_waits_for_a_torn_one(tmp_path):
    path = tmp_path / "rows.jsonl"
    assert list(Tail(path).rows()) == []
    path.write_text('{"old": 1}\n')
    tail = Tail(path)
    path.write_text('{"old": 1}\n{"new": 1}\n{"torn"')
    assert list(tail.rows()) == [{"new": 1}]
    path.write_text('{"old": 1}\n{"new": 1}\n{"torn": 1}\n')
    assert list(tail.rows()) == [{"torn": 1}]


@pytest.mark.parametrize(
    ("said", "code", "wait"),
    [
        ('401: {"message": "no"}', Code.PROVIDER_AUTH, None),
        ("No API key found for the selected model.", Code.PROVIDER_AUTH, None),
        ("Your access token has expired", Code.PROVIDER_AUTH, None),
        ("exceeded retry limit, last status: 429 Too Many Requests", Code.PROVIDER_RATE_LIMITED, None),
        ("Rate limit reached. Please try again in 1m30.5s.", Code.PROVIDER_RATE_LIMITED, 90_500),
        ("You have hit your usage limit. Try again in ~45 min.", Code.PROVIDER_RATE_LIMITED, 2_700_000),
        ("Quota exceeded. Retry after 2 hours, 1 minute", Code.PROVIDER_RATE_LIMITED, 7_260_000),
        ("status 500, url: http://127.0.0.1:401/v1", Code.PROVIDER_ERROR, None),
        ("prompt is too long: 429 tokens over", Code.PROVIDER_ERROR, None),
        ("", Code.PROVIDER_ERROR, None),
    ],
)
def test_failures_are_told_apart(said, code, wait):
    failure = model_failure(said, now=0)
    assert (failure.code, failure.retry_at) == (code, wait)
    assert failure.retryable == (code is Code.PROVIDER_RATE_LIMITED)
    assert said in failure.message


LONG = "".join(f"{number}\n" for number in range(3000))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a\nb\n", "a\nc"),
        ("a", "a\n"),
        ("a\x0cb\u2028c\r\n", "a\x0cb\u2028d\r\n"),
        (None, "new\n"),
        (LONG, LONG.replace("\n1500\n", "\nchanged\n")),
        (LONG, LONG + "more\n"),
        (None, LONG),
    ],
    ids=range(7),
)
def test_a_diff_that_is_shown_gives_the_new_file_when_applied(tmp_path, old, new):
    if old is not None:
        (tmp_path / "file").write_bytes(old.encode())
    apply = ["git", "apply", "-p0", "--unidiff-zero", "--whitespace=nowarn"]
    subprocess.run(apply, input=unified_diff("file", old, new).encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "file").read_bytes() == new.encode()


def test_an_edit_is_shown_in_its_file_or_else_by_itself():
    assert edit_diff("f", "x\nx\n", [Replacement("x", "y", True)]).endswith("-x\n-x\n+y\n+y\n")
    assert edit_diff("f", "other\n", [Replacement("x\n", "y\n")]).endswith("@@ -1 +1 @@\n-x\n+y\n")


def test_several_questions_get_a_line_each_or_all_the_whole_answer():
    assert answers(AskResponse(True, "red\n\nblue"), 2) == ["red", "blue"]
    assert answers(AskResponse(True, "you choose"), 2) == ["you choose"] * 2
    assert answers(AskResponse(True, "two\nlines"), 1) == ["two\nlines"]


def test_a_probe_runs_outside_any_repository_and_leaves_no_child():
    printed = probe(["sh", "-c", "sleep 300 & pwd; echo $! >&2; exit 1"], {"PATH": "/usr/bin:/bin"})
    assert (printed.succeeded, printed.stdout) == (False, "/\n")

    def ended():
        try:
            return psutil.Process(int(printed.stderr)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(ended, "the probe's child to end")
    assert probe(["/no/such/program"], {}) == Printed()
