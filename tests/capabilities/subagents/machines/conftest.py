import pytest

from tests.capabilities.subagents.machines.fleet import Fleet
from tests.support import postgres


@pytest.fixture
def fleet(tmp_path):
    with postgres.shared().database() as url:
        yield (fleet := Fleet(tmp_path, url))
    assert fleet.box.processes() == []
