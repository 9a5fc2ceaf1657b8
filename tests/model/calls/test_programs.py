import pytest

from turnlog.model.calls.programs import program_of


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
        ("env", "env"),
        ("cd src || exit 1; source venv/activate || true; ls", "ls"),
        ("sudo -u postgres env -u A timeout -s KILL -k 5 60 psql", "psql"),
        ("N=$((1 + 2)); files=(a b); for ((i=0;i<N;i++)); do pytest; done", "pytest"),
        ("if [ -f Makefile ]; then make; fi", "make"),
        ("cd api; out=$(pytest -q)", "pytest"),
        ("bash -ec $'cd api\\npytest'", "pytest"),
        ("env > seen; 2>/dev/null make", "make"),
        ("bash -lc 'cd src; cargo build --features cut…", "cargo"),
        ("echo 'unclosed", "echo"),
        ("", None),
    ],
)
def test_a_commands_program_is_the_first_that_does_the_work(command, program):
    assert program_of(command) == program
