"""Where each release's data lies. `scripts/pin-release` writes it once, and nothing changes it afterwards."""

import hashlib
import json

from tests.support.agents import ROOT

from .internals import MIGRATIONS

DATA = ROOT / "tests/data/released"
VERSIONS = sorted(folder.name for folder in DATA.glob("[0-9]*"))


def load(version, name):
    return json.loads((DATA / version / f"{name}.json").read_text())


def save(version, name, items):
    """One item on each line, so that `grep` finds all that is promised about it."""
    lines = (f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in sorted(items.items()))
    (DATA / version / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def checksums():
    """Of each migration, and of each archive of stored state."""
    files = {path.name: path for path in MIGRATIONS.glob("versions/*.py")}
    files |= {str(path.relative_to(ROOT)): path for path in DATA.parent.rglob("*.tar.gz")}
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}
