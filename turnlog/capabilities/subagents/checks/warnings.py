"""A receipt's warnings about tests: those that the agent ran without success, and those that it changed."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from turnlog.model.calls.shell import PIPES, ShellCommand, commands_in, name_of, script_of, unwrapped
from turnlog.model.errors import quoted
from turnlog.model.records import Change, FileChange, ToolCall
from turnlog.model.states import CallStatus, ToolKind

from ..files.snapshots.contents import CACHE
from ..files.snapshots.file_state import named

_MOST_WARNINGS = 3
_MOST_SELECTIONS = 100
_HINT = re.compile(r"test|spec|jest|mocha|tox|nox|phpunit|check")
_LAUNCHER = re.compile(r"uvx?|poetry|pipenv|pdm|hatch|bundle|npx|bunx|run|exec|python[\d.]*|coverage")
_LAUNCHER_OPTION_WITH_A_VALUE = re.compile(r"-[pWX]|--(with|project|directory|python|extra|group|package)")
_RUNNER = re.compile(
    r"(pytest|py\.test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|node --test|cargo nextest run"
    r"|(npm|pnpm|yarn|bun)( --(filter|prefix) \S+| -r)?( run| exec)? (test[\w:-]*|jest|vitest)"
    r"|make( -C \S+| -s| -j ?\d*)* (check|tests?)"
    r"|(cargo|go|deno|dotnet|mvnw?|gradlew?|mix|swift|zig build|just|rake|rails|manage\.py|playwright) test)(?= |$)"
)
_SAME_RUNNER = re.compile(r" (run|-s|-j ?\d*)(?= )")
_STOPS_AT_A_FAILURE = re.compile(r"-[a-z]*e[a-z]*")
_OPTION_WITH_A_VALUE = ("-n", "-j", "-p", "-W", "--tb", "--maxfail", "--timeout", "--reporter")
_RUNS_NO_TESTS = frozenset({"--version", "--help", "-h", "--collect-only", "--co", "--no-run", "--list"})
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


@dataclass(frozen=True, slots=True)
class _TestRun:
    runner: str
    selection: frozenset[str]
    """The files, folders and names that it was given. With none it runs all."""
    hidden_by: str | None
    """What kept its exit code from being that of the whole command."""

    def covers(self, other: "_TestRun") -> bool:
        def selects(name: str) -> bool:
            return any(name == each or name.startswith((f"{each}/", f"{each}::")) for each in self.selection)

        narrower = bool(other.selection) and all(map(selects, other.selection))
        return self.runner == other.runner and (not self.selection or narrower)


def unproven_tests(calls: Iterable[ToolCall]) -> list[str]:
    """Warnings from the agent's own test commands, given oldest first, for a turn that has no verdict.

    One that failed, or whose exit code was hidden, is forgiven only by a later one that runs at least its tests.
    """
    open_doubts: list[tuple[_TestRun, str]] = []
    for call in calls:
        ended = call.status in (CallStatus.COMPLETED, CallStatus.FAILED)
        if not (ended and call.kind is ToolKind.EXECUTE and call.title and _HINT.search(call.title)):
            continue
        for run in _test_runs(call.title):
            open_doubts = [each for each in open_doubts if not run.covers(each[0])][-_MOST_SELECTIONS:]
            command = quoted(call.title, 200)
            if run.hidden_by:
                doubt = f"The exit code of the last test command {command} was hidden by {run.hidden_by}"
                open_doubts.append((run, f"{doubt}, so its tests may have failed."))
            elif call.status is CallStatus.FAILED:
                code = f" with exit code {call.exit_code}" if call.exit_code else ""
                open_doubts.append((run, f"The last run of the test command {command} failed{code}."))
    return list(dict.fromkeys(warning for _, warning in open_doubts))[-_MOST_WARNINGS:]


def _test_runs(line: str) -> Iterator[_TestRun]:
    commands = list(commands_in(line))
    for index, command in enumerate(commands):
        hidden_by, words = _what_hides(commands, index, pipefail="pipefail" in line), _launched(command.words)
        # A substitution's exit code counts only where nothing but assignments stands around it.
        inner = [(script, "a substitution" if words else None) for script in command.substitutions]
        for script, hiding in (*inner, (script_of(words) or "", None)):
            yield from (replace(run, hidden_by=hidden_by or hiding or run.hidden_by) for run in _test_runs(script))
        if (runner := _RUNNER.match(" ".join(words))) and _RUNS_NO_TESTS.isdisjoint(words):
            yield _TestRun(_SAME_RUNNER.sub("", runner[0]), _selection(words[len(runner[0].split()) :]), hidden_by)


def _launched(words: list[str]) -> list[str]:
    """From the program's name on, past launchers too: `pytest -q` of `CI=1 uv run python -m pytest -q`."""
    words = unwrapped(words)
    for index, (before, word) in enumerate(pairwise(["", *words])):
        is_option = word.startswith("-") or _LAUNCHER_OPTION_WITH_A_VALUE.fullmatch(before)
        if not (is_option or _LAUNCHER.fullmatch(name_of(word))):
            return [name_of(word), *words[index + 1 :]]
    return []


def _what_hides(commands: list[ShellCommand], index: int, *, pipefail: bool) -> str | None:
    """What keeps that command's failure from being that of the whole line."""
    *earlier, last = commands[index:]
    while earlier and last.words in (["fi"], ["}"]) and last.operator in ";\n":
        last = earlier.pop()
    operators = [each.operator for each in earlier if not (pipefail and each.operator in PIPES)]
    # After `&&`, a pipe belongs to a command that a failure keeps from running.
    if operators and operators[0] in PIPES:
        return "a pipe"
    if last.operator == "&":
        return "running it in the background"
    if operators and operators[0] in ";\n" and _stops_at_a_failure(commands[:index], commands[index]):
        return None
    passes_it_on = last.words[:1] == ["exit"] and last.words[1:] != ["0"]
    return "a later command" if {";", "\n", "||", "&"}.intersection(operators) and not passes_it_on else None


def _stops_at_a_failure(earlier: list[ShellCommand], command: ShellCommand) -> bool:
    if not {"if", "elif", "while", "until", "!"}.isdisjoint(command.words[:2]):
        return False
    options = [word for each in earlier if each.words[:1] == ["set"] for word in each.words[1:]]
    return "+e" not in options and any(map(_STOPS_AT_A_FAILURE.fullmatch, options))


def _selection(arguments: list[str]) -> frozenset[str]:
    given = (
        word for before, word in zip(["", *arguments], arguments, strict=False) if before not in _OPTION_WITH_A_VALUE
    )
    return frozenset(posixpath.normpath(word) for word in given if not word.startswith("-")) - {".", "...", "run"}


def tampering(files: Iterable[FileChange], commands: Iterable[Sequence[str]]) -> list[str]:
    """Warnings that a turn changed what it is judged by: tests, or the checks' configuration. They go by files' names.

    A new test is no cause for a warning, but new configuration is.
    """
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
