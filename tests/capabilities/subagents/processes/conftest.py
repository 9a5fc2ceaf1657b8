import os

import pytest


@pytest.fixture
def run_id():
    return f"run_{os.urandom(8).hex()}"
