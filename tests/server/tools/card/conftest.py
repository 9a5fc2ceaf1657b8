import pytest
from playwright.async_api import expect

from tests.server.console.owner import make_repository
from tests.support import web
from tests.support.browser import PATIENCE_MS, chromium, open_page  # noqa: F401

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
async def server(home):
    make_repository(home)
    home.save()
    async with web.served(environment=home.environment, database_url="memory://") as running:
        yield running
