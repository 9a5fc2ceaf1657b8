"""The pinned CLIs, each in a scratch home that points it at the scripted model."""

import atexit
import json
import os
import tempfile
from functools import cache
from pathlib import Path

from .scripted_model import configure

ROOT = Path(__file__).resolve().parents[2]
TRANSCRIPTS = ROOT / "tests/data/transcripts"
SAFE_PATH = str(ROOT / ".tools/path")
"""The system's programs and a new enough Node, but no coding agent."""
AGENTS = Path(os.environ.get("TEST_AGENTS") or ROOT / ".tools/agents")
"""`scripts/test-cli-versions` names a folder that holds another version of one CLI."""
_CODE_CACHES = {"copilot": ("COPILOT_PKG_CACHE_HOME", "NODE_COMPILE_CACHE"), "gemini": ("NODE_COMPILE_CACHE",)}


def pinned(name):
    program = AGENTS / "node_modules/.bin" / name
    assert program.exists(), f"{name} is not installed: run scripts/install-agents"
    return program


def pinned_version(provider, folder=AGENTS):
    return json.loads((folder / "package.json").read_text())["dependencies"][provider.install.split()[-1]]


def bare_environment(home):
    home.mkdir(parents=True, exist_ok=True)
    return {"HOME": str(home), "PATH": SAFE_PATH, "LANG": "C.UTF-8"}


@cache
def _code_cache():
    """Where the CLIs of this process unpack and compile their own code, once. It holds no settings and no sessions."""
    folder = tempfile.TemporaryDirectory(prefix="turnlog-code-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder.name


def agent_variables(name, home, model):
    """Point a CLI at the scripted model, and return what it needs besides a `bare_environment`."""
    caches = {variable: f"{_code_cache()}/{variable.lower()}" for variable in _CODE_CACHES.get(name, ())}
    return configure(name, home, model.url) | caches


def agent_environment(name, home, model):
    return bare_environment(home) | agent_variables(name, home, model)


def transcript(cli, scenario):
    """The recorded rows: `dir` is argv, stdin, stdout or exit, and `msg` the message."""
    return [json.loads(line) for line in (TRANSCRIPTS / cli / f"{scenario}.jsonl").read_text().splitlines()]
