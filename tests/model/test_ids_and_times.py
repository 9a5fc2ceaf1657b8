import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.model.clock import SteadyClock, rfc3339
from turnlog.model.ids import Prefix, derived_id, new_id
from turnlog.model.machines import HEARTBEAT, Machine

times = st.integers(0, 2**48 - 2)


@given(times, st.text(st.characters()), st.integers(0, 10**6))
def test_ids_have_one_length_and_sort_by_time_then_ordinal(at, seed, ordinal):
    first, second = (derived_id(Prefix.RUN, at, seed, ordinal + step) for step in (0, 1))
    assert first < second < new_id(Prefix.RUN, at + 1)
    assert all(re.fullmatch("run_[0-9a-f]{28}", each) for each in (first, new_id(Prefix.RUN, at)))
    assert first == derived_id(Prefix.RUN, at, seed, ordinal) != derived_id(Prefix.RUN, at, seed + "x", ordinal)


def test_new_ids_of_one_millisecond_differ():
    assert len({new_id(Prefix.CALL, 1) for _ in range(1000)}) == 1000


def test_times_are_utc_with_milliseconds():
    assert rfc3339(0) == "1970-01-01T00:00:00.000Z"
    assert rfc3339(1_750_000_000_007) == "2025-06-15T15:06:40.007Z"


def test_a_machine_is_online_until_it_misses_three_heartbeats_or_leaves():
    machine = Machine(id="m", name="desk", last_seen_at=0)
    assert [machine.online(now) for now in (3 * HEARTBEAT - 1, 3 * HEARTBEAT)] == [True, False]
    assert not Machine(id="m", name="desk", last_seen_at=0, serving=False).online(0)


def test_ids_of_one_millisecond_sort_as_they_were_made(monkeypatch):
    monkeypatch.setattr("turnlog.model.ids._order", iter(range(1000)))
    made = [new_id(Prefix.RUN, 5) for _ in range(200)]
    assert made == sorted(made)


@pytest.mark.parametrize(
    ("start", "readings", "expected"),
    [
        (0, [1, 6, 11], [6, 11]),
        (0, [900, 305, 310], [905, 910]),
        (0, [900, 305, 910], [905, 910]),
        (0, [900, 901, 906], [905, 910]),
        (0, [1, 606, 611], [606, 611]),
        (900, [300, 305, 310], [905, 910]),
        (0, [7, 7, 7], [7, 7]),
    ],
    ids=["even", "set back", "and corrected", "by less than has passed", "set forward", "before the start", "stopped"],
)
def test_a_steady_clock_that_is_read_every_five_seconds(monkeypatch, start, readings, expected):
    monkeypatch.setattr(time, "monotonic_ns", iter(range(0, 10**11, 5 * 10**9)).__next__)
    clock = SteadyClock(iter(reading * 1000 for reading in readings).__next__, start * 1000)
    assert [clock() / 1000 for _ in expected] == expected
