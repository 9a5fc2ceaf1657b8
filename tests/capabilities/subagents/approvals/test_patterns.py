"""A wildcard never carries a command to a path that its pattern does not name."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.capabilities.subagents.approvals import patterns
from turnlog.capabilities.subagents.approvals.policy import Policy
from turnlog.model.access import Access
from turnlog.model.records import Ask, AskKind, ToolKind


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The workspace, reached through a link as `/tmp` is on macOS."""
    top = tmp_path_factory.mktemp("patterns").resolve()
    files = "build/a.o build/deep/b.o src/a.tmp src/build/keep tests/test_a.py tests/unit/test_b.py a.tmp"
    for name in (*(f"real/{name}" for name in files.split()), "precious/x", "real/--basetemp=.."):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    links = {
        "shop": "real",
        "real/out": "../precious",
        "real/build/away": "../../precious",
        "real/build/near": "../src",
    }
    for name, target in (links | {"real/dist": "src"}).items():
        (top / name).symlink_to(target)
    return top / "shop"


def is_allowed(shop, pattern, command, folder="."):
    def filled(text):
        return text.replace("SHOP", str(shop)).replace("TOP", str(shop.parent))

    policy = Policy(access=Access.EDIT, folder=shop, attachments=shop.parent / "attached", allow=[filled(pattern)])
    ask = Ask(kind=AskKind.PERMISSION, title="", tool_kind=ToolKind.EXECUTE, command=filled(command), folder=folder)
    return policy.decide(ask) is not None


def cases(table):
    """Each line has a pattern, a command and perhaps the folder that it starts in."""
    return [pytest.param(line.split("  #  "), id=line) for line in table.strip().splitlines()]


_COVERED = """
rm -rf build/*  #  rm -rf build/a.o
rm -rf build/*  #  rm -rf build/deep/b.o
rm -rf build/*  #  rm -rf build/deep/../not-there
rm -rf build/*  #  rm -rf build/
rm -rf build/*  #  rm -rf build/*.o
rm -rf build/*  #  rm -rf 'build/my file'
rm -rf SHOP/build/*  #  rm -rf SHOP/build/a.o  #  src
rm *.tmp  #  rm a.tmp
touch TOP/precious/*  #  touch TOP/precious/y
touch ../precious/*  #  touch ../precious/y
touch ~/notes/*  #  touch ~/notes/today
pytest tests/*  #  pytest tests/test_a.py::test_one
pytest tests/**/test_*.py  #  pytest tests/unit/test_b.py
pytest *  #  pytest
pytest *  #  pytest -q -x -k 'a or b' tests/test_a.py::test_one[1-2] --cov=src --maxfail=1 -n2 -pno:cacheprovider
pytest *  #  pytest tests/test_*.py 'tests/**/test_*.py' SHOP/tests . ./...
pytest *  #  pytest ../tests  #  src
make --out=build/*  #  make --out=build/x
make --cov=*  #  make --cov=src/app
npm run test:*  #  npm run test:unit
npm run test:*  #  npm run test:unit  #  src
git push origin feature/*  #  git push origin feature/a:feature/a
git rebase *  #  git rebase HEAD~2 main..topic
curl *  #  curl https://example.com/a/b --url=https://example.com/
curl https://example.com/v1/*  #  curl https://example.com/v1/items
"""
_NOT_COVERED = """
rm -rf build/*  #  rm -rf build/../../precious
rm -rf build/*  #  rm -rf build/../src
rm -rf build/*  #  rm -rf build/..
rm -rf build/*  #  rm -rf build/'..'/src
rm -rf build/*  #  rm -rf build/not-there/../../src
rm -rf build/*  #  rm -rf build/a.o src
rm -rf build/*  #  rm -rf build/away/x
rm -rf build/*  #  rm -rf build/near/
rm -rf build/*  #  rm -rf build/a*/x
rm -rf build/*  #  rm -rf build/**/x
rm -rf build/*  #  rm -rf build/.?/src
rm -rf build/*  #  rm -rf build/.[.]/src
rm -rf build/*  #  rm -rf build/[^b]way/x
rm -rf build/*  #  rm -rf build/{a,../src}
rm -rf build/*  #  rm -rf build/a,/etc
rm -rf build/*  #  rm -rf build/a:src
rm -rf build/*  #  rm -rf build/keep  #  src
rm -rf build/*  #  cd src && rm -rf build/keep
rm -rf build/?  #  rm -rf build/*
rm -rf dist/*  #  rm -rf dist/a.tmp
rm -rf SHOP/dist/*  #  rm -rf SHOP/dist/a.tmp
rm -rf build*  #  rm -rf build/../src
rm -rf */keep  #  rm -rf src/build/keep
rm -rf */x  #  rm -rf ../precious/x
rm -rf */x  #  rm -rf out/x
rm -rf */x  #  rm -rf ~/x
rm -rf .*  #  rm -rf ..
rm *.tmp  #  rm src/a.tmp
rm *.tmp  #  rm /a.tmp
rm *.tmp  #  rm a.tmp  #  src
touch TOP/precious/*  #  touch TOP/precious/../real/x
touch ~/notes/*  #  touch ~/notes/../.bashrc
pytest *  #  pytest ..
pytest *  #  pytest tests ../precious
pytest *  #  pytest /etc
pytest *  #  pytest ~
pytest *  #  pytest ~root/x
pytest *  #  pytest =ls
pytest *  #  pytest out/x
pytest *  #  pytest o?t/x
pytest *  #  pytest .*
pytest *  #  pytest -*
pytest *  #  pytest --basetemp=/tmp
pytest *  #  pytest --basetemp=~/x
pytest *  #  pytest --basetemp=out
pytest *  #  pytest --basetemp ..
pytest *  #  pytest -c/etc/x
pytest *  #  pytest -qc../x
pytest *  #  pytest -qcout/x
pytest *  #  pytest -o cache_dir=/tmp
pytest *  #  pytest -o 'testpaths=tests ../precious'
pytest *  #  pytest -o 'cache_dir=$HOME/x'
pytest *  #  pytest @/etc/arguments
pytest *  #  pytest --cov=src,../precious
pytest *  #  pytest ../..  #  src
curl *  #  curl file:///etc/passwd
curl *  #  curl file://localhost/etc/passwd
curl *  #  curl -o http://a/../../../x
make --out=build/*  #  make --out=build/../src
make --out=build/*  #  make --out=build/away/x
make --cov=*  #  make --cov=/etc
make -C*  #  make -C..
git * --dry-run  #  git --git-dir=/x --dry-run
npm run test:*  #  npm run test:a/../../x
./scripts/* *  #  ./scripts/../../precious/x
*/pytest *  #  X=a/pytest rm a.tmp
"""


@pytest.mark.parametrize("case", cases(_COVERED))
def test_what_a_pattern_names_is_covered(shop, case):
    assert is_allowed(shop, *case)


@pytest.mark.parametrize("case", cases(_NOT_COVERED))
def test_no_other_path_is(shop, case):
    assert not is_allowed(shop, *case)


def test_a_glob_that_takes_too_long_to_judge_goes_to_the_user(shop, monkeypatch):
    monkeypatch.setattr(patterns, "_MOST_LOOKS", 3)
    assert not is_allowed(shop, "rm -rf build/*", "rm -rf build/*.o")


@pytest.mark.parametrize("word", ["'\0'", "'\ud800'", "a=/" * 60_000, "a=b/" * 1000, f"{'a' * 300}/**"], ids=range(5))
def test_a_word_that_is_no_possible_path_is_judged_without_failing(shop, word):
    assert is_allowed(shop, "pytest *", f"pytest {word}") == word.endswith("**")


@given(st.lists(st.sampled_from([*".*?/", "..", "../", "deep/", "deep", "away", "[.]", "a", "/x", "'..'"]), max_size=5))
def test_whatever_a_shell_makes_of_a_covered_word_lies_in_the_named_folder(shop, pieces):
    word = "build/" + "".join(pieces)
    if is_allowed(shop, "rm -rf build/*", f"rm -rf {word}"):
        made = subprocess.run(["sh", "-c", f"printf '%s\\0' {word}"], cwd=shop, capture_output=True, check=True)
        for path in os.fsdecode(made.stdout).split("\0")[:-1]:
            assert (shop / path).resolve().is_relative_to((shop / "build").resolve())
