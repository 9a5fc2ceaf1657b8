import pytest

from turnlog.capabilities.subagents.checks.suggestions import suggested_checks

SCRIPTS = '{"scripts": {"test": "vitest run", "typecheck": "tsc", "deploy": "ship"}}'


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": "[tool.pytest.ini_options]\n[tool.ruff]"}, {"tests": "pytest -q", "lint": "ruff check"}),
        ({"pyproject.toml": 'dependency-groups.dev = ["mypy>=1"]', "uv.lock": ""}, {"types": "uv run mypy ."}),
        ({"pyproject.toml": "", "tests/test_a.py": "", ".venv/bin/pytest": ""}, {"tests": ".venv/bin/pytest -q"}),
        ({"package.json": SCRIPTS, "yarn.lock": ""}, {"tests": "yarn run test", "types": "yarn run typecheck"}),
        (
            {"package.json": SCRIPTS, "Cargo.toml": ""},
            {"tests": "npm test", "types": "npm run typecheck", "rust-tests": "cargo test"},
        ),
        (
            {"Makefile": "lint := x\nall test : a\n\tcheck:", "go.mod": ""},
            {"tests": "make test", "lint": "go vet ./..."},
        ),
        ({"package.json": '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'}, {}),
        ({"package.json": "[]", "pyproject.toml": "[broken", "Makefile/folder": ""}, {}),
    ],
)
def test_what_a_project_has(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert suggested_checks(tmp_path) == expected
