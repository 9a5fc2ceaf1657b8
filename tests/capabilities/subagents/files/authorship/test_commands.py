"""What a command's text hints at."""

from pathlib import Path

import pytest

from turnlog.capabilities.subagents.files.authorship.commands import detaches, names, pipelines, transfers, words_in


@pytest.mark.parametrize(
    ("line", "source", "target"),
    [
        ("mv /tmp/key . 2>/dev/null", "/tmp/key", "/shop"),
        ("/bin/mv my\\ notes 'a; b'", "/shop/my notes", "/shop/a; b"),
        ("if sudo mv a b 2>errors; then :; fi", "/shop/a", "/shop/b"),
        ("cat .env > copy 2>&1", "/shop/.env", "/shop/copy"),
    ],
)
def test_a_transfer_has_its_true_source_and_target(line, source, target):
    found = [pair for words in pipelines(line) for pair in transfers(words, "/shop", "mv", "cat")]
    assert found == [(Path(source), Path(target))]


def test_scripts_in_scripts_are_read_only_so_deep():
    assert [each.program for each in pipelines("eval " * 800 + "ls")] == ["eval"] * 5


def test_what_follows_a_cd_may_be_in_either_folder():
    assert [each.operands for each in pipelines("cd src && rm a; cd - && rm b")] == [("src/a",), ("a",), ("b",)]


@pytest.mark.parametrize("line", ["dd if=a of=build/x", "rm $(find build -type f)", "echo > build/x", "ls | tee bu*"])
def test_a_command_names_a_path_wherever_that_stands(line):
    assert names(words_in(line), "/shop", "build/x")
    assert not names(words_in(line), "/shop", "src/x")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("(sleep 1\ntouch x\n) &", True),
        ("pid=$(/usr/bin/nohup serve)", True),
        ("make &> log && echo 'a & b' 2>&1 # &", False),
    ],
)
def test_a_command_that_leaves_something_running_is_known(line, expected):
    assert detaches(line) is expected
