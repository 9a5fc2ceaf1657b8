import pytest

from turnlog.model.calls import program_of
from turnlog.model.text import relative_title


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("cd 'my api' && CI=1 timeout 60 .venv/bin/pytest -q | tail", "pytest"),
        ("# it's the tests\nset -e; (npm test)", "npm"),
        ('A="x; y" B=$(git rev-parse HEAD) make', "make"),
        ("bash -lc 'cd src; cargo build'", "cargo"),
        ("bash deploy.sh", "bash"),
        pytest.param("sh -c '" * 5000 + "ls", "sh", id="shells without end"),
        ("for f in *.py; do ruff $f; done", "ruff"),
        ("cd nowhere", "cd"),
        ("echo 'unclosed", "echo"),
        ("", None),
    ],
)
def test_a_commands_program_is_the_first_that_does_the_work(command, program):
    assert program_of(command) == program


@pytest.mark.parametrize(
    ("title", "paths", "shown"),
    [
        ("/home/me/shop/a, b.py", ["a, b.py"], "a, b.py"),
        ("/home/me/shop/a.py, /etc/hosts", ["a.py", "/etc/hosts"], "a.py, /etc/hosts"),
        ("TODO", ["src"], "TODO"),
        ("/bin/ls", [], "/bin/ls"),
    ],
)
def test_a_title_that_only_names_files_names_them_from_the_folder(title, paths, shown):
    assert relative_title(title, paths) == shown
