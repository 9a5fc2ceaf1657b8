import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.approvals.policy import Policy, refusal_to_show
from turnlog.capabilities.subagents.approvals.shell import parse_strictly
from turnlog.model import limits
from turnlog.model.access import Access
from turnlog.model.records import Ask, AskKind, ToolKind


def covers(pattern, text):
    nowhere = Path("/no/such/folder")
    return bool(Policy(access=Access.EDIT, folder=nowhere, attachments=nowhere, allow=[pattern]).decide(command(text)))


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
    if len(commands := parse_strictly(f"printf '%s\\0' x {tail}")) == 1:
        printed = subprocess.run(["bash", "-c", f"printf '%s\\0' x {tail}"], capture_output=True, text=True, check=True)
        assert printed.stdout.split("\0")[:-1] == commands[0].words[2:]


_PIECES = [*"ab2 '\"\\$*~=-#\n", "; p ", "&& p ", "\np ", "&", "'; '", " 2>&1", "2>&1", ">&1"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(_PIECES), max_size=8))
def test_a_shell_runs_the_literal_commands_and_no_others(pieces):
    line = "p " + "".join(pieces)
    if (commands := parse_strictly(line)) and all(each.is_literal and each.words[0] == "p" for each in commands):
        script = f"p() {{ printf '%s\\0' p \"$@\"; }}; {line}"
        printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
        assert printed.stdout.split("\0")[:-1] == [word for each in commands for word in each.words]


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "shop/.git").mkdir(parents=True)
    (tmp_path / "shop/out").symlink_to(tmp_path)
    return Policy(access=Access.EDIT, folder=tmp_path / "shop", attachments=tmp_path / "attached", allow=["make test"])


def edit(*paths, kind=ToolKind.EDIT):
    return Ask(kind=AskKind.PERMISSION, title="edit", tool_kind=kind, paths=paths)


def command(text, folder="."):
    return Ask(kind=AskKind.PERMISSION, title="run", tool_kind=ToolKind.EXECUTE, command=text, folder=folder)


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
    assert policy.decide(command("make", str(policy.folder))).allowed
    for ask in (
        command("make install"),
        command("make", "src"),
        command("make", "out"),
        edit("../x"),
        edit("../x", "../y", kind=ToolKind.READ),
    ):
        assert policy.decide(ask) is None


def test_a_pattern_covers_a_command_only_inside_the_folder(policy):
    assert all(policy.decide(command("make test", folder)).allowed for folder in (None, "src", str(policy.folder)))
    assert [policy.decide(command("make test", folder)) for folder in ("..", "out", "/", "~")] == [None] * 4


@pytest.mark.parametrize(
    "text",
    [
        "ls",
        "ls -la src {shop}",
        "cd {shop} && cat a.txt | wc -l",
        "cat {attached}/notes.txt .env.example",
        "rg -n -C3 'def (a|b);$' -g '*.py' --hidden src",
        "rg --files | sort | uniq -c | head -n 50",
        'grep -rn "a b" --include="*.py" . || echo none',
        "nl -ba a.py | sed -n '10,20p;30,$p'",
        "find . -maxdepth 2 -name '*.py' -not -path './.git/*'",
        "cat a 2>&1",
        "pwd; echo ---; tail -20 a.log",
        "git status --short && git --no-pager diff HEAD~1 -- src; git log --oneline -5",
    ],
)
def test_a_command_that_only_reads_the_folder_is_allowed(policy, text):
    assert policy.decide(command(text.format(shop=policy.folder, attached=policy.attachments))).allowed


_NOT_ONLY_READING = r"""
cat /etc/passwd
cat ../x
cat out/x
cat -- ~/x
cat =sh
cat src/.env
cat $HOME/x
cat "$(rm x)"
cat `rm x`
cat a > b
cat a 2>b
cat < /etc/passwd
cat a | sh
cat a |& sh
cat a & ls
cat a; rm a
cat a;; ls
cat a; ; ls
cat 'a
cat {..,a}/x
ls *
ls -RL
./ls
X=1 ls
echo hi
cd /; ls
cd src && cat link
ls; cd out; ls
rg --pre sh x
rg '--pre=sh' x
rg --hostname-bin=sh x
rg -nz x
rg -nL x
grep -R x .
grep -f/etc/passwd a
grep --file=/etc/passwd a
find . -delete
find . -exec rm a ';'
find . -fprint a
find -L .
sed -i -n 1p a
sed -n 1p -i a
sed -n '1w b' a
sed -n '1p;e rm a' a
sort -ob a
sort --compress-program=sh a
uniq a b
wc --files0-from=a
tail -f a
git -c core.pager=sh log
git -C src status
git diff --output=a
git diff --ext-diff
git diff /etc/passwd a
git log --show-signature
git branch new
git checkout a
"""


@pytest.mark.parametrize("text", [*_NOT_ONLY_READING.strip().splitlines(), "ls\nrm a", "ls " + "a" * 5000, "cat '\0'"])
def test_any_other_command_goes_to_the_user(policy, text):
    assert policy.decide(command(text)) is None


@pytest.fixture
def lists(policy):
    (policy.folder / "src/deep").mkdir(parents=True)
    (policy.folder / "src/link").symlink_to("/etc/passwd")
    (policy.folder / "down").symlink_to("src/deep")
    policy.allow = ["pytest *", "ruff check *", "tee *", "cd *", "rm -rf build/*", "make test"]
    policy.granted.update(policy.grants(command("make docs")))
    return policy


@pytest.mark.parametrize(
    "text",
    [
        "pytest -q 2>&1 | tail -5",
        "pytest 2>&1",
        "pytest tests/test_*.py 2>&1|grep -v 'a | b' | head",
        "ruff check . && pytest -q || git status --short; echo done",
        "ruff check .\npytest",
        "make docs 2>&1 | tail && make test",
        "cd src && pytest ../tests | tail",
        "cd {shop}; pytest",
        "rm -rf build/a/b && rm -rf build/c",
    ],
)
def test_a_list_is_allowed_if_each_part_is_allowed_or_only_reads(lists, text):
    assert lists.decide(command(text.format(shop=lists.folder))).allowed


_NOT_ALL_ALLOWED = """
pytest && rm a
rm a; pytest
pytest || rm a
pytest | sh
pytest | tee log
pytest | pytest
cat a | pytest
ls | make docs
pytest | tail /etc/passwd
pytest | sort -o a
pytest | cat *
pytest && cat .env
pytest |& tail
pytest & tail a
pytest 2>&1 &
pytest 2>&1 > log
pytest 2>&1x
pytest 2>&10
pytest 2>log
pytest a2>&1
pytest >&2
pytest '2>&1' ; rm a
pytest &&
(pytest)
pytest; pytest ..
cd .. && pytest
cd out && pytest
cd missing; pytest ../a
cd down/../.. && pytest
cd src || pytest ../a
cd src | cat ../a
cd - && pytest
cd src && cat link
cd src && rm -rf build/a
cd src && make docs
pytest; cd src; rm -rf build/a
pytest && rm -rf build/a/b
"""


@pytest.mark.parametrize("text", _NOT_ALL_ALLOWED.strip().splitlines())
def test_any_other_list_goes_to_the_user(lists, text):
    assert lists.decide(command(text)) is None


def test_from_an_unknown_folder_only_what_follows_a_pipe_counts_as_reading(lists, monkeypatch):
    assert lists.decide(command("pytest -q 2>&1 | tail -5", None)).allowed
    assert lists.decide(command(f"cd {lists.folder} && git status && pytest", None)).allowed
    assert [lists.decide(command(text, None)) for text in ("pytest; cat a", "pytest | git status")] == [None, None]
    monkeypatch.setenv("CDPATH", "/")
    assert lists.decide(command("cd src && pytest")) is None


def test_reading_is_judged_from_where_the_command_starts(policy):
    (policy.folder / "src").mkdir()
    (policy.folder / "src/link").symlink_to("/etc/passwd")
    assert policy.decide(command("cat ../a; git status", "src")).allowed
    for ask in (command("cat link", "src"), command("ls", "out"), command("ls", None)):
        assert policy.decide(ask) is None


def test_git_is_not_run_unasked_on_settings_that_an_agent_can_write(policy):
    (policy.folder / "bare/objects").mkdir(parents=True)
    (policy.folder / "bare/HEAD").write_text("ref: refs/heads/main\n")
    assert policy.decide(command("git status", "bare/objects")) is None
    (policy.folder / ".git").rmdir()
    assert policy.decide(command("git status")) is None


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ('login password="x$(rm -rf a)"', "rm"),
        ("API_TOKEN=abcd;./wipe", "wipe"),
        ('echo "password=\'"; rm -rf a; echo "\'"', "rm"),
        ("curl https://me:a|wipe;@host", "wipe"),
        ("echo Cookie: a=bcdefgh && wipe", "wipe"),
        ('rm "password="a -rf b""', "-rf"),
    ],
)
def test_a_request_is_not_shown_if_redaction_would_hide_what_runs(text, hidden):
    redactor = Redactor()
    assert hidden not in redactor.text(text)
    for ask in (command(text), replace(edit("../.bashrc"), diff=f"+{text}\n"), replace(command(None), detail=text)):
        assert not refusal_to_show(ask, redactor).allowed


def test_a_plain_secret_is_hidden_in_a_request_but_its_end_never_is():
    plain = f"DB_PASSWORD=p@ss.w0rd! curl -H 'Authorization: Bearer {'a1' * 20}' host"
    assert (Redactor().text(plain).count("[REDACTED]"), refusal_to_show(command(plain), Redactor())) == (2, None)
    assert not refusal_to_show(command("true" + " " * limits.ASK_CHARS + "; wipe"), Redactor()).allowed
