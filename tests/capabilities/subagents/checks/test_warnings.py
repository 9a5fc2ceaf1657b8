"""What a receipt says of tests that were changed, that failed, or whose result nobody saw."""

import pytest

from turnlog.capabilities.subagents.checks.warnings import tampering, unproven_tests
from turnlog.model.records import Change, FileChange, ToolCall
from turnlog.model.states import CallStatus, ToolKind

FAILED, PIPE, LATER = "failed with exit code 1", "hidden by a pipe", "hidden by a later command"


def call(line):
    """A line that begins with `!` failed."""
    code = int(line.startswith("!"))
    status = CallStatus.FAILED if code else CallStatus.COMPLETED
    fields = {"id": "call", "run_id": "run", "name": "Bash", "started_at": 0, "kind": ToolKind.EXECUTE}
    return ToolCall(**fields, title=line.removeprefix("!"), status=status, exit_code=code)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["!pytest", "echo $(pytest -q)"], "hidden by a substitution"),
        (["!pytest", "out=$(pytest -q)"], None),
        (["!pytest", "pytest > log 2>&1 &"], "hidden by running it in the background"),
        (["!pytest", "pytest || exit 0"], LATER),
        (["!pytest", "pytest; code=$?; rm x; exit $code"], None),
        (["!pytest", "PYTEST=.venv/bin/pytest"], FAILED),
        (["PYTHONPATH=./src timeout -s KILL 60 uv run --with pytest-cov pytest | tail"], PIPE),
        (["!set -eu; pytest; echo done"], FAILED),
        (["set -e; pytest && echo good; echo done"], LATER),
        (["!pnpm --filter web test", "pnpm --filter api test"], FAILED),
        (["!make -j4 test"], FAILED),
        (["set -e; if pytest; then echo good; fi"], LATER),
        (["!uv run -p 3.12 python -W error -m pytest `git ls-files | grep test_`"], FAILED),
        (['out="$(pytest -q 2>&1)"; echo "$out"'], LATER),
        (["bash -euo pipefail -c 'pytest || true'"], LATER),
        (["!if [ -d tests ]; then pytest; fi"], FAILED),
        (["if pytest; then echo good; fi"], LATER),
        (["!make -j4 test", "make test"], None),
        (["!pytest", *["ls"] * 50], FAILED),
        (["!cd app && CI=1 uv run python3 -m pytest -q"], FAILED),
        (["!.venv/bin/pytest", "pytest tests/test_a.py"], FAILED),
        (["!pytest", "pytest --version", "cargo test"], FAILED),
        (["!set -o pipefail; npm run test:unit | tail"], FAILED),
        (["!timeout 60 go test ./... > log 2>&1"], FAILED),
        (["pytest 2>&1 | tail -5"], PIPE),
        (["pytest", "bash -lc 'npx vitest run |& head'"], PIPE),
        (["(cd app && make test) | tee log"], PIPE),
        (["cargo test || true"], LATER),
        (['python -m unittest; echo "exit $?"'], LATER),
        (["!pytest -x tests/test_a.py::test_b", "python -m pytest -q -n 2 tests/"], None),
        (["pytest | tail", "pytest\n"], None),
        (["!npm test", "npm run test"], None),
        (["pytest -k 'a|b' && git diff | head", "echo y | pytest"], None),
        (
            ["!grep pytest setup.cfg | head", "!pip install pytest", "!test -f x", "!git commit -m 'a; pytest | b'"],
            None,
        ),
        (["cat > run.sh <<'EOF'\npytest | tail\nEOF\nchmod +x run.sh # pytest | tail"], None),
    ],
)
def test_a_test_commands_last_run(lines, expected):
    warnings = unproven_tests(map(call, lines))
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_changes_to_what_judges_a_turn():
    files = [
        *(FileChange(path, Change.MODIFIED) for path in ("src/app.py", "src/contest.py", "web/a.test.ts", "ci/run.sh")),
        *(FileChange(path, Change.ADDED) for path in ("tests/test_new.py", "tests/conftest.py")),
        FileChange("tests/__pycache__/test_a.cpython-311.pyc", Change.MODIFIED),
        FileChange("cart_test.go", Change.DELETED),
        FileChange("off.py", Change.RENAMED, old_path="test_cart.py"),
        FileChange("tests/test_mine.py", Change.MODIFIED, not_by_agent=True),
    ]
    about_tests = [
        "The turn changed tests: 'test_cart.py', 'web/a.test.ts'.",
        "The turn deleted tests: 'cart_test.go'.",
    ]
    assert tampering(files, []) == about_tests
    *same, configuration = tampering(files, [["bash", "./ci/run.sh"], ["ruff", "check", "src/app.py"]])
    assert same == about_tests and configuration.endswith(": 'ci/run.sh', 'tests/conftest.py'.")


async def test_a_receipt_has_them_and_a_row_their_count(home):
    (home.shop / "test_cart.py").write_text("assert False\n")
    (home.shop / "pytest").write_text("#!/bin/sh\nexit 1\n")
    (home.shop / "pytest").chmod(0o755)
    task = "RUN ./pytest | tail -5\n" + "RUN true\n" * 6
    async with home.host() as host:
        checked = await host.start(f"{task}RUN echo 42 > answer; rm test_cart.py; touch pytest.ini")
        assert [warning.split()[2] for warning in checked["receipt"]["warnings"]] == ["deleted", "changed"]
    del home.config["workspaces"]["shop"]["checks"]
    async with home.host() as host:
        [warning] = (await host.start(f"{task}SAY All tests pass"))["receipt"]["warnings"]
        assert "'./pytest | tail -5' was hidden by a pipe" in warning
        assert [row["warningCount"] for row in (await host.call("list"))["runs"]] == [1, 2]
