import pytest

from tests.support.stores import SetClock
from tests.support.web import register, served
from turnlog.model.clock import wall_clock


@pytest.fixture(autouse=True)
def turnlog_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_HOME", str(tmp_path / "turnlog"))
    return tmp_path / "turnlog"


@pytest.fixture
async def server():
    async with served(database_url="memory://") as running:
        yield running


@pytest.fixture
def clock(server, monkeypatch):
    clock = SetClock(wall_clock())
    monkeypatch.setattr(server.store, "now", clock)
    return clock


@pytest.fixture
def uncached(monkeypatch):
    """Each request asks the store about its token."""
    monkeypatch.setattr("turnlog.auth.tokens.TRUSTED_SECONDS", 0)


@pytest.fixture
async def host(server, uncached):
    return await register(server.http)
