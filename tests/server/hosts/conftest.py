import pytest

from tests.auth.conftest import turnlog_home as turnlog_home
from tests.server.hosts.fixtures import DOCUMENTS
from tests.support.web import served


@pytest.fixture
async def server():
    async with served(database_url="memory://", documents=DOCUMENTS) as running:
        yield running


@pytest.fixture
def delegating(home):
    """Opens a server that has the `home` fixture's workspace and stand-in agent."""
    home.save()
    return served
