import os
import pty
import re
import subprocess

import pytest

from tests.support.server import PATIENCE, TURNLOG
from turnlog.server.settings import KEYS, WorkspaceSettings, load_settings
from turnlog.server.wiring.delegation import checked_config


def test_flags_become_settings_whatever_the_folders_are_called(shell):
    odd, twin = shell.repository('a "b" \\ é😀.x'), shell.repository("src/shop")
    folders = ("--workspace", odd, "--workspace", "src/shop", "--workspace", shell.repository("old/shop"))
    shell.set("TURNLOG_MAX_RUNNING", "9")
    shell.run("init", *folders, "--max-access", "full", "--public-url", "https://Desk.example.com/mcp", "--auto-import")
    settings = load_settings(environment={"TURNLOG_HOME": str(shell.config.parent)})
    assert [each.path for each in settings.workspaces.values()] == [odd, twin, shell.home / "old/shop"]
    assert {each.max_access for each in settings.workspaces.values()} == {"full"}
    assert (settings.public_url, settings.auto_import, settings.max_running) == ("https://desk.example.com", True, 4)
    assert shell.config.stat().st_mode & 0o077 == 0


def test_check_turns_checks_on_in_a_new_file_and_in_an_added_workspace(shell):
    shop, blog = shell.repository("shop"), shell.repository("blog")
    (shop / "Cargo.toml").touch()
    assert "cargo" not in shell.run("init", "--workspace", shop, "--check", "a=make X=1", "--check", "b=tox").stdout
    shell.run("init", "--workspace", blog, "--check", 'c=sh -c "true | true"')
    refusal = shell.run("init", "--workspace", blog, "--check", "d=tox", code=1).stderr
    assert 'under [workspaces.blog]: checks = { d = "tox" }' in refusal
    assert {name: each.checks for name, each in load_settings().workspaces.items()} == {
        "shop": {"a": ("make", "X=1"), "b": ("tox",)},
        "blog": {"c": ("sh", "-c", "true | true")},
    }


def test_every_key_is_shown_and_each_example_is_valid(shell):
    shell.run("init")
    text = re.sub(r"^# (?=\w+ = |\[\w+\.\w+\]$)", "", shell.config.read_text(), flags=re.MULTILINE)
    shell.config.write_text(text)
    settings = load_settings()
    assert set(KEYS) - settings.model_fields_set == {"owner_password"}
    assert checked_config(settings).workspaces["shop"].allow == ("pytest *",)
    assert set(WorkspaceSettings.model_fields) - settings.workspaces["shop"].model_fields_set == {"check_timeout"}


def test_nothing_is_overwritten_without_force_and_force_keeps_the_old_file(shell):
    shell.config.write_text("not even toml")
    assert "--force" in shell.run("init", "--port", 9000, code=1).stderr
    assert shell.config.read_text() == "not even toml"
    shell.run("init", "--port", 9000, "--force")
    assert (load_settings().port, shell.config.with_suffix(".toml.bak").read_text()) == (9000, "not even toml")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--workspace", "missing"), "is not a folder"),
        (("--workspace-root", "missing"), "does not exist"),
        (("--public-url", "http://desk.example.com"), "needs https"),
        (("--port", "70000"), "--port"),
        (("--max-access", "full"), "Give one"),
        (("--check", "tests=pytest"), "Give one"),
        (("--workspace", ".", "--check", "pytest -q"), "a name of its own and a command"),
        (("--workspace", ".", "--check", "a=make", "--check", "a=tox"), "a name of its own and a command"),
        (("--workspace", ".", "--check", "tests="), "give a command"),
        (("--workspace", ".", "--check", "tests=make && tox"), "no shell"),
    ],
)
def test_a_wrong_flag_writes_nothing(shell, flags, words):
    assert words in shell.run("init", *flags, code=2 if words in ("does not exist", "Give one") else 1).stderr
    assert not shell.config.exists()


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (
            "nowhere\n~src/shop\n~/src/shop\nRead\nhttp://desk.example.com\ndesk.example.com\ny\n",
            ("read", "https://desk.example.com", True),
        ),
        ("src\n\n\n", ("edit", None, False)),
    ],
)
def test_in_a_terminal_it_asks_until_the_answers_are_usable(shell, typed, expected):
    shop = shell.repository("src/shop")
    primary, secondary = pty.openpty()
    try:
        os.write(primary, typed.encode())
        subprocess.run([*TURNLOG, "init"], stdin=secondary, capture_output=True, timeout=PATIENCE, check=True)
    finally:
        os.close(primary)
        os.close(secondary)
    settings = load_settings()
    (workspace,) = checked_config(settings).workspaces.values()
    assert (workspace.path, workspace.max_access, settings.public_url, settings.auto_import) == (shop, *expected)


def test_a_workspace_is_added_to_a_file_whose_bytes_stay(shell):
    old = b'# mine\r\nworkspace_roots = "~/src"  # all\r\n[providers.claude]\r\n# the end'
    (real := shell.home / "dotfile").write_bytes(old)
    shell.config.symlink_to(real)
    below, other = shell.repository("src/shop"), shell.repository("old/shop")
    (other / "Cargo.toml").touch()
    said = shell.run("init", "--workspace", other, "--workspace", below, "--max-access", "full").stdout
    assert 'under [workspaces.old-shop]: checks = { tests = "cargo test" }' in said
    found = {name: (each.path, each.max_access, each.checks) for name, each in load_settings().workspaces.items()}
    assert found == {"old-shop": (other, "full", {}), "shop": (below, "full", {})}
    new = real.read_bytes()
    assert new.startswith(old) and new.count(b"\n") == new.count(b"\r\n")

    assert "has old-shop already" in shell.run("init", "--workspace", other).stdout
    assert "is not a folder" in shell.run("init", "--workspace", "missing", code=1).stderr
    assert "--workspace alone" in shell.run("init", "--workspace", "src", "--port", 9000, code=1).stderr
    assert real.read_bytes() == new
    real.write_bytes(new.replace(b"# checks =", b"checks ="))
    assert load_settings().workspaces["old-shop"].checks == {"tests": ("cargo", "test")}


@pytest.mark.parametrize(("text", "words"), [("workspaces = {}", "by hand"), ("not even toml", "not valid TOML")])
def test_a_file_that_cannot_take_a_workspace_is_left_alone(shell, text, words):
    shell.config.write_text(text)
    assert words in shell.run("init", "--workspace", shell.repository("shop"), code=1).stderr
    assert shell.config.read_text() == text


def test_an_inline_table_of_workspaces_gets_the_entry_to_paste(shell):
    shell.config.write_text("workspaces = {}")
    shop = shell.repository("my shop")
    entry = shell.run("init", "--workspace", shop, "--max-access", "full", code=1).stderr.partition("entries: ")[2]
    shell.config.write_text(f"workspaces = {{ {entry.strip()} }}")
    assert [(each.path, each.max_access) for each in load_settings().workspaces.values()] == [(shop, "full")]


def test_a_relative_database_in_the_file_lies_beside_it(shell):
    shell.config.write_text('database_url = "sqlite:///history.db"')
    assert load_settings().store_url == f"sqlite:///{shell.config.parent}/history.db"
