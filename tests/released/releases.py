"""Where each release's data lies. `scripts/pin-release` writes it once, and nothing changes it afterwards."""

import json

from tests.support.agents import ROOT

DATA = ROOT / "tests/data/released"
VERSIONS = sorted(folder.name for folder in DATA.glob("[0-9]*"))


def load(version, name):
    return json.loads((DATA / version / f"{name}.json").read_text())


def save(version, name, items):
    """One item on each line, so that `grep` finds all that is promised about it."""
    lines = (f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in sorted(items.items()))
    (DATA / version / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
