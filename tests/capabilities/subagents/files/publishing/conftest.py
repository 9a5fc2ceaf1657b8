import pytest

from .project import Project


@pytest.fixture
def project(home):
    return Project(home)
