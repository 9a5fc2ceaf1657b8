import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support import macos, scripted_model

if macos.FORCED:
    macos.force()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws from the constants of whichever modules are loaded, which differ from one run to the next.
providers._get_local_constants = lambda: providers._local_constants


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a timeout or a disk."""
    return (yield) + 1


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def model():
    with scripted_model.serve() as running:
        yield running


@pytest.fixture
def home(tmp_path):
    from tests.support.server import Home  # the store's own tests need none of the server

    home = Home(tmp_path)
    yield home
    left = home.processes()
    for process in left:
        process.kill()
    assert not left


@pytest.fixture
async def host(home):
    async with home.host() as connected:
        yield connected
