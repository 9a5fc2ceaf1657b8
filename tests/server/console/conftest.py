import pytest

from tests.server.console.owner import serving
from tests.support.browser import chromium, open_page  # noqa: F401


@pytest.fixture
async def server(home):
    async with serving(home) as running:
        yield running
