"""Checks that a project seems to have, for `init` and `doctor` to suggest. Nothing here runs, or is ever run unasked.

Every command is made of fixed words, so a repository cannot put its own text into the owner's settings.
"""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnlog.model.limits import MIB

_Suggestions = Iterator[tuple[str, str]]

_PYTHON_TOOLS = (
    ("tests", "pytest", "pytest -q", ("pytest.ini", "conftest.py", "tests/conftest.py")),
    ("lint", "ruff", "ruff check", ("ruff.toml", ".ruff.toml")),
    ("types", "mypy", "mypy .", ("mypy.ini", ".mypy.ini")),
)
_PYTHON_RUNNERS = {"uv.lock": "uv run ", "poetry.lock": "poetry run ", "pdm.lock": "pdm run "}
_NODE_RUNNERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_TASKS = {"test": "tests", "tests": "tests", "lint": "lint", "typecheck": "types", "check": "check"}
_MAKE_RULE = re.compile(r"^(\w[\w -]*):(?!:*=)", re.MULTILINE)


def suggested_checks(folder: Path) -> dict[str, str]:
    """Commands by name. A Makefile's targets stand in for the tools that they presumably run."""
    by_make = dict(_of(folder, "Makefile", _make))
    found = dict(by_make)
    for language, file, reader in _PROJECTS:
        for name, command in _of(folder, file, reader):
            if name not in by_make:
                found[f"{language}-{name}" if name in found else name] = command
    return found


def _of(folder: Path, name: str, reader: Callable[[Path, str], _Suggestions]) -> _Suggestions:
    """A file that is missing or malformed suggests nothing."""
    with suppress(OSError, ValueError, RecursionError):
        if (folder / name).is_file():
            with (folder / name).open(encoding="utf-8-sig", errors="replace") as file:
                yield from reader(folder, file.read(MIB))


def _has(folder: Path, *names: str) -> bool:
    return any(os.path.lexists(folder / name) for name in names)


def _table(parent: object, name: str) -> dict[str, Any]:
    found = parent.get(name) if isinstance(parent, dict) else None
    return found if isinstance(found, dict) else {}


def _python(folder: Path, text: str) -> _Suggestions:
    project = tomllib.loads(text)
    runner = next((words for lock, words in _PYTHON_RUNNERS.items() if _has(folder, lock)), None)
    has_tests = any(any(folder.glob(pattern)) for pattern in ("test_*.py", "tests/test_*.py"))
    for name, tool, command, files in _PYTHON_TOOLS:
        required = re.search(rf"""["']{tool}(?![\w.])|^{tool} *=""", text, re.MULTILINE)
        if required or tool in _table(project, "tool") or _has(folder, *files) or (tool == "pytest" and has_tests):
            yield name, (runner or (".venv/bin/" if _has(folder, f".venv/bin/{tool}") else "")) + command


def _node(folder: Path, text: str) -> _Suggestions:
    runner = next((program for lock, program in _NODE_RUNNERS.items() if _has(folder, lock)), "npm")
    scripts = _table(json.loads(text), "scripts")
    for task, name in _TASKS.items():
        if task in scripts and "no test specified" not in str(scripts[task]):  # as `npm init` writes it
            yield name, "npm test" if (runner, task) == ("npm", "test") else f"{runner} run {task}"


def _make(folder: Path, text: str) -> _Suggestions:
    targets = {target for rule in _MAKE_RULE.findall(text) for target in rule.split()}
    return ((name, f"make {task}") for task, name in _TASKS.items() if task in targets)


def _rust(folder: Path, text: str) -> _Suggestions:
    yield "tests", "cargo test"


def _go(folder: Path, text: str) -> _Suggestions:
    yield from (("tests", "go test ./..."), ("lint", "go vet ./..."))


_PROJECTS = (
    ("python", "pyproject.toml", _python),
    ("node", "package.json", _node),
    ("rust", "Cargo.toml", _rust),
    ("go", "go.mod", _go),
)
