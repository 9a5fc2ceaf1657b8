"""What only the SQL stores have: files, indexes, migrations, other processes and a server."""

from contextlib import closing

import pytest

from tests.support import postgres
from turnlog.storage.open import open_store


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'turnlog.db'}"


@pytest.fixture
def files(tmp_path):
    return tmp_path / "turnlog.db-files"


@pytest.fixture
def store(url):
    with closing(open_store(url)) as opened:
        yield opened


@pytest.fixture(params=["sqlite", "postgres"])
def empty_url(request, url):
    """A database that has no tables yet."""
    if request.param == "sqlite":
        yield url
    else:
        with postgres.shared().database(migrated=False) as empty:
            yield empty
