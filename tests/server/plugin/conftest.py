from functools import partial

import pytest

from tests.server.plugin import hosts


@pytest.fixture(params=hosts.KINDS)
def kind(request):
    return request.param


@pytest.fixture
def any_host(kind):
    """`hosts.host`, for each kind of server in turn."""
    return partial(hosts.host, kind=kind)
