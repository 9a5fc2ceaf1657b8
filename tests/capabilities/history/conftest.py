import pytest

from tests.capabilities.history.asking import Asker
from tests.support.stores import store as store


@pytest.fixture
def ask(store):
    asker = Asker(store)
    yield asker
    asker.signals.close()
