"""Warnings that a turn changed what it is judged by: tests, or the checks' configuration. They go by files' names."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from turnlog.model.records import Change, FileChange

from ..files.snapshots.contents import CACHE
from ..files.snapshots.file_state import named

_TEST = re.compile(
    r"(^|/)(tests?|__tests__|__snapshots__|spec|testdata|e2e)/"
    r"|(^|/)(test_[^/]*|tests?\.\w+)$"
    r"|(_test|_spec|\.test|\.spec|[a-z]Tests?)\.\w+$"
)
_CONFIGURATION = re.compile(
    r"pyproject\.toml|setup\.cfg|tox\.(ini|toml)|noxfile\.py|conftest\.py|\.?pytest\.(ini|toml)|\.?ruff\.toml"
    r"|\.?mypy\.ini|pyrightconfig\.json|\.flake8|\.?pylintrc|\.coveragerc|\.pre-commit-config\.yaml"
    r"|package\.json|tsconfig[\w.-]*\.json|(jest|vitest|playwright|eslint)\.config\.\w+|biome\.jsonc?"
    r"|\.(eslintrc|mocharc)[\w.]*|\.eslintignore"
    r"|Cargo\.toml|\.?clippy\.toml|go\.mod|\.golangci\.\w+|\.rspec|\.rubocop\.yml|pom\.xml|build\.gradle(\.kts)?"
    r"|(GNU)?[Mm]akefile|[Jj]ustfile|Rakefile"
)
_BEFORE_A_SCRIPT = re.compile(r"(ba|z|da)?sh|python[\d.]*|node|ruby|perl|run|-[cf]|--(config|config-file|rcfile)")


def tampering(files: Iterable[FileChange], commands: Iterable[Sequence[str]]) -> list[str]:
    """A new test is no cause for a warning, but new configuration is."""
    own = [file for file in files if not (file.not_by_agent or CACHE.search(file.path))]
    tests = [file for file in own if file.change is not Change.ADDED and _TEST.search(file.old_path or file.path)]
    warnings = [
        f"The turn {verb} tests: {named(paths)}."
        for verb, deleted in (("changed", False), ("deleted", True))
        if (paths := [file.old_path or file.path for file in tests if (file.change is Change.DELETED) is deleted])
    ]
    if scripts := {path for command in commands for path in _scripts(command)}:
        touched = (path for file in own for path in (file.path, file.old_path) if path)
        if paths := [path for path in touched if path in scripts or _CONFIGURATION.fullmatch(posixpath.basename(path))]:
            warnings.append(f"The turn changed what the checks run or read their configuration from: {named(paths)}.")
    return warnings


def _scripts(command: Sequence[str]) -> Iterator[str]:
    """The words that may name its program, script or configuration, as opposed to the files that it checks."""
    words = [part for word in command for part in word.replace("=", " ").split()]
    found = (word for before, word in pairwise(words) if _BEFORE_A_SCRIPT.fullmatch(posixpath.basename(before)))
    return map(posixpath.normpath, (command[0], *found))
