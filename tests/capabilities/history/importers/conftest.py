import pytest

from tests.capabilities.history.importers.history import History
from tests.support.stores import fresh_store, store  # noqa: F401


@pytest.fixture
def history(tmp_path):
    """For what does not depend on the backend."""
    with fresh_store("memory", tmp_path) as opened:
        yield History(opened, tmp_path / "logs")


@pytest.fixture
def kept(store, tmp_path):  # noqa: F811
    """On every backend."""
    return History(store, tmp_path / "logs")
