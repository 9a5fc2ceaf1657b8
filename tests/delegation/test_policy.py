import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.capabilities.subagents.policy import Policy, covers, words_of
from turnlog.model.access import Access
from turnlog.model.records import Ask, AskKind, ToolKind


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "pytest -x tests/",
        "  pytest  -k 'a or b; c' ",
        'pytest -k "a and (b | c)"',
        "pytest tests/test_*.py\n",
    ],
)
def test_a_pattern_covers_one_simple_command(command):
    assert covers("pytest *", command)


@pytest.mark.parametrize(
    "command",
    [
        "pytest; rm x",
        "pytest && rm x",
        "pytest & rm x",
        "pytest | sh",
        "pytest\nrm x",
        "pytest\rrm x",
        "pytest $(rm x)",
        'pytest "$(rm x)"',
        "pytest `rm x`",
        'pytest "`rm x`"',
        "pytest ${HOME}",
        "pytest > x",
        "pytest < x",
        "pytest <(rm x)",
        "pytest \\'; rm x; echo \\'",
        "pytest #'\nrm x\n#'",
        "pytest 'unclosed",
        "pytest-evil",
        "./pytest",
        "PYTHONPATH=x pytest",
        "pytest\u00a0x",
        "\u00a0pytest x",
        "",
    ],
)
def test_a_pattern_covers_nothing_else(command):
    assert not covers("pytest *", command)


def test_only_a_last_star_spans_words():
    assert covers("git status", "git status")
    assert not covers("git status", "git status --ignored")
    assert covers("npm run test:*", "npm run test:unit")
    assert not covers("git * --dry-run", "git push --force --dry-run")


@given(st.text(alphabet="ab '\"\\;$`#\n\t(){}=-", max_size=12))
def test_a_shell_splits_a_simple_command_as_we_do(tail):
    if words := words_of(f"printf '%s\\0' x {tail}"):
        printed = subprocess.run(["bash", "-c", f"printf '%s\\0' x {tail}"], capture_output=True, text=True, check=True)
        assert printed.stdout.split("\0")[:-1] == words[2:]


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/out").symlink_to(tmp_path)
    return Policy(access=Access.EDIT, folder=tmp_path / "shop", attachments=tmp_path / "attached", allow=["ls *"])


def edit(*paths, kind=ToolKind.EDIT):
    return Ask(kind=AskKind.PERMISSION, title="edit", tool_kind=kind, paths=paths)


def command(text):
    return Ask(kind=AskKind.PERMISSION, title="run", tool_kind=ToolKind.EXECUTE, command=text)


def test_edits_inside_the_folder_are_allowed(policy):
    assert policy.decide(edit("src/new.py", str(policy.folder / ".gitignore"))).allowed


@pytest.mark.parametrize(
    "paths",
    [(), ("../x",), ("a", "/etc/x"), ("out/x",), ("~/x",), (".git/hooks/pre-commit",), ("sub/.Claude/settings.json",)],
)
def test_other_edits_go_to_the_user(policy, paths):
    assert policy.decide(edit(*paths)) is None


def test_read_denies_all_but_reading_what_was_attached(policy):
    policy.access = Access.READ
    attached = str(policy.attachments / "a.txt")
    question = Ask(kind=AskKind.QUESTION, title="which?")
    for ask in (edit("a"), command("ls"), edit(attached), question, Ask(kind=AskKind.PLAN, title="plan")):
        assert not policy.decide(ask).allowed
    assert policy.decide(edit(attached, kind=ToolKind.READ)).allowed


def test_full_allows_all_but_cannot_answer_a_question(policy):
    policy.access = Access.FULL
    assert policy.decide(command("rm -rf x; ls")).allowed
    assert policy.decide(Ask(kind=AskKind.QUESTION, title="which?")) is None


def test_a_grant_covers_that_command_or_file_alone(policy):
    policy.granted.update(policy.grants(command("make")), policy.grants(edit("../x", kind=ToolKind.READ)))
    assert policy.decide(command("make")).allowed
    assert policy.decide(edit("out/x", kind=ToolKind.READ)).allowed
    for ask in (command("make install"), edit("../x"), edit("../x", "../y", kind=ToolKind.READ)):
        assert policy.decide(ask) is None
