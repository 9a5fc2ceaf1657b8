"""A released migration, and a stored sample of it, never change. A change to the tables adds a later one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import turnlog
from tests.support.agents import ROOT

from .internals import MIGRATIONS, Row
from .releases import VERSIONS, checksums, load

NEW_TABLE = f"""
from sqlmodel import Field
from {Row.__module__} import Row

class TrialRow(Row, table=True):
    __tablename__ = "turnlog_trials"
    name: str = Field(primary_key=True)
    count: int = Field(index=True)
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_released_migrations_and_samples_are_unchanged(version):
    released, current = load(version, "checksums"), checksums()
    assert {name: current.get(name) for name in released} == released, "Restore it, and run scripts/make-migration"


def test_make_migration_adds_the_next_one_only_for_a_difference(tmp_path):
    source = Path(turnlog.__file__).parent
    copy = Path(shutil.copytree(source, tmp_path / "turnlog"))
    versions = copy / MIGRATIONS.relative_to(source) / "versions"
    tables = copy / Path(sys.modules[Row.__module__].__file__).parent.relative_to(source)

    def migrations():
        return {path.name: path.read_bytes() for path in versions.glob("*.py")}

    def make_migration():
        command = [sys.executable, ROOT / "scripts/make-migration", "add_trials"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, env=environment, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout

    before = migrations()
    (tables / "trials.py").write_text(NEW_TABLE)
    make_migration()
    after = migrations()
    added = f"{int(max(before)[:4]) + 1:04}_add_trials.py"
    assert after == before | {added: after[added]}
    assert b'sa.Column("count", INTEGER, nullable=False)' in after[added]

    # It compares with a database that the new migration has made.
    assert b"nothing was written" in make_migration()
    assert migrations() == after
