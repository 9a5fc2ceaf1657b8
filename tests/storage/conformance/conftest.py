"""Every test here runs on every backend, with a clock that the test sets."""

import pytest

from tests.support.stores import BACKENDS, SetClock, fresh_store


@pytest.fixture
def clock():
    return SetClock()


@pytest.fixture(params=BACKENDS)
def store(request, tmp_path, clock):
    with fresh_store(request.param, tmp_path, clock) as opened:
        yield opened
