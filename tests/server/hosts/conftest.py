import pytest

from tests.server.hosts.fixtures import DOCUMENTS
from tests.support.web import served


@pytest.fixture(autouse=True)
def turnlog_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_HOME", str(tmp_path / "turnlog"))
    return tmp_path / "turnlog"


@pytest.fixture
async def server():
    async with served(database_url="memory://", documents=DOCUMENTS) as running:
        yield running


@pytest.fixture
def delegating(home):
    """Opens a server that has the `home` fixture's workspace and stand-in agent."""
    home.save()
    return served
