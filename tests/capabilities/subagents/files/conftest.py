import pytest

from tests.capabilities.subagents.files.machine import REPOSITORY, LocalMachine


@pytest.fixture
def plain(tmp_path):
    """A machine whose workspace is an empty folder."""
    return LocalMachine(tmp_path.resolve())


@pytest.fixture
def machine(plain):
    """A machine whose workspace is a repository with one commit."""
    plain.sh(REPOSITORY)
    return plain
