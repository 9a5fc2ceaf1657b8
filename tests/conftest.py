import pytest
from hypothesis import HealthCheck, settings

from tests.support import scripted_model

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def model():
    with scripted_model.serve() as running:
        yield running
