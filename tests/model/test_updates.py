from dataclasses import replace

import pytest

from tests.support.stores import T0, a_run, an_answer, an_end, an_interaction, whole_run
from turnlog.model.codec import decode, encode
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Native, Receipt, Usage
from turnlog.model.states import RunStatus
from turnlog.model.updates import RunUpdate, updated

FAILURE = Failure(Code.PROVIDER_ERROR, "why")


def ended(run, *status, **end):
    return updated(run, RunUpdate(run_id=run.id, at=T0, end=an_end(*status, **end)))


def test_the_first_end_wins():
    first = ended(a_run(activity="retrying"), RunStatus.FAILED, error=FAILURE)
    assert (first.status, first.error, first.activity, first.duration_ms) == (RunStatus.FAILED, FAILURE, None, 1000)
    assert ended(first, at=T0 + 5000) == first


def test_a_stop_counts_only_if_it_came_by_the_end():
    run = a_run(stop_requested_at=T0 + 5)
    stopped = ended(run, RunStatus.FAILED, at=T0 + 5, error=FAILURE)
    assert (stopped.status, stopped.error) == (RunStatus.CANCELLED, None)
    assert ended(run, at=T0 + 4).status is RunStatus.COMPLETED


def test_a_run_that_never_started_cannot_complete():
    with pytest.raises(ValueError, match="queued run cannot end as completed"):
        ended(a_run(status=RunStatus.QUEUED))


def test_a_duration_is_absent_or_not_negative():
    assert a_run().duration_ms is a_run(started_at=None, finished_at=T0).duration_ms is None
    assert a_run(finished_at=T0 - 1).duration_ms == 0


@pytest.mark.parametrize("receipt", [None, Receipt(), Receipt(files=())])
def test_an_update_survives_the_codec(receipt):
    update = whole_run(
        prompt="",
        result="é\u2028🙂",
        output="\x1b",
        calls=[{"arguments": "{}", "paths": ("a",)}],
        usage=Usage(0, None, 2**40, 0.1),
        native=Native("s"),
        trigger_meta={"a": [None, 1.5]},
        end={"receipt": receipt, "error": FAILURE},
    )
    update = replace(update, activity="", interactions=(an_interaction(update.run_id, answer=an_answer()),))
    assert decode(RunUpdate, encode(update)) == update


def test_a_torn_record_is_a_value_error():
    data = encode(whole_run())
    for torn in (b"", data[:-1], b"{}", b"\xff"):
        with pytest.raises(ValueError, match="validation error"):
            decode(RunUpdate, torn)
