import os
import stat
import sys

import pytest

from tests.capabilities.subagents.files.machine import COMMIT, REPOSITORY, LocalMachine, done, sh, tree
from turnlog.capabilities.subagents.files.snapshots import baseline, capture, patches
from turnlog.model.access import Access
from turnlog.model.records import Change, FileChange


def test_lists_what_changed_during_the_run_and_not_earlier_work(machine):
    machine.sh("echo mine >> notes.txt; echo draft > draft.txt; echo staged > staged.txt; git add staged.txt")
    turn = machine.turn("echo agent >> notes.txt; echo new > src/new.py; rm src/app.py; echo x > debug.log")
    assert turn.changes.files == (
        FileChange("notes.txt", Change.MODIFIED, 1, 0),
        FileChange("src/app.py", Change.DELETED, 0, 20),
        FileChange("src/new.py", Change.ADDED, 1, 0),
    )
    assert " mine\n+agent\n" in turn.changes.diff
    assert turn.changes.warnings == ()


def test_the_patch_applies(machine):
    sh(machine.root, "cp -R shop copy")
    turn = machine.turn("mv src/app.py 'src/é x.py'; chmod +x notes.txt; printf 'no end' > new; ln -s notes.txt link")
    (machine.root / "patch").write_text(turn.changes.diff)
    sh(machine.root / "copy", "git apply ../patch")
    assert tree(machine.root / "copy") == machine.tree()


def test_a_run_that_changes_nothing(machine):
    changes = machine.turn("touch notes.txt; cp src/app.py x; mv x src/app.py").changes
    assert (changes.files, changes.diff, changes.session_diffs, changes.warnings) == ((), "", (), ())


def test_renames_modes_symlinks_and_binaries(machine):
    turn = machine.turn(r"mv src/app.py main.py; chmod +x notes.txt; ln -s /etc link; printf 'a\0b' > image")
    assert turn.changes.files == (
        FileChange("image", Change.ADDED),
        FileChange("link", Change.ADDED, 1, 0),
        FileChange("main.py", Change.RENAMED, 0, 0, "src/app.py"),
        FileChange("notes.txt", Change.MODIFIED, 0, 0),
    )
    assert "new mode 100755" in turn.changes.diff


def test_a_folder_that_becomes_a_symlink_to_itself(machine):
    assert machine.turn("rm -r src; ln -s src src").files == {"src": "added", "src/app.py": "deleted"}
    assert machine.turn("rm src").files == {"src": "deleted"}


def test_odd_names(machine):
    names = {name: name for name in ("a b", "café", "two\nlines", "tab\there", "-rf", ":(top)x", "*", '"q"')}
    if sys.platform == "linux":
        names[os.fsdecode(b"bad\xff")] = "bad\\xff"
    for name in names:
        (machine.folder / name).write_text(f"{name!a}\n")
    machine.sh(COMMIT)
    before, turn = machine.tree(), machine.begin()
    with turn.call():
        for name in names:
            (machine.folder / name).write_text("changed\n")
    assert machine.end(turn).files == dict.fromkeys(names.values(), "modified")
    done(machine.revert(turn))
    assert machine.tree() == before


def test_one_file_that_answers_to_two_spellings_is_not_new(plain):
    plain.sh("echo text > readme")
    # Where case matters, a hard link gives what a rename gives where it does not.
    assert plain.turn("ln readme README || mv readme README").files == {}


def test_an_edit_of_the_same_size_in_the_same_second(machine):
    machine.sh("echo aaaaa > notes.txt; git add notes.txt; echo aaaaa > loose")
    assert machine.turn("echo bbbbb > notes.txt; echo bbbbb > loose").files == {
        "loose": "modified",
        "notes.txt": "modified",
    }


@pytest.mark.parametrize(
    "making",
    [
        "",
        "git init -q",
        "git init -q; git add .",
        f"git init -q --object-format=sha256; {COMMIT}",
        f"git init -q; {COMMIT}; git update-index --split-index",
        f"git init -q; {COMMIT}; git update-index --index-version 4; touch .git/index.lock",
        f"cd ..; git init -q; echo other > other; {COMMIT}",
        "cd ..; git init -q; echo other > other; git add other; git commit -qm other",
        "cd ..; git init -q; echo '*' > .gitignore",
    ],
    ids=["plain", "unborn", "staged", "sha256", "split", "locked", "subfolder", "untracked", "ignored"],
)
def test_kinds_of_folder(plain, making):
    plain.sh(f"mkdir -p sub empty/inner; seq 3 > sub/a; echo b > b; {making or 'true'}")
    before = plain.tree()
    turn = plain.turn("echo 4 >> sub/a; rm b; echo c > empty/inner/c; echo outside >> ../other")
    assert turn.files == {"sub/a": "modified", "b": "deleted", "empty/inner/c": "added"}
    assert turn.changes.warnings == ()
    done(plain.revert(turn))
    assert plain.tree() == before


def test_a_workspace_whose_own_name_is_odd(plain):
    folder = plain.root / "two\nlines: é"
    folder.mkdir()
    sh(folder, REPOSITORY)
    turn = plain.turn("echo x >> notes.txt; git checkout -qb other", folder=folder)
    assert turn.files == {"notes.txt": "modified"}
    assert "branch changed" in turn.warnings


def test_a_sparse_checkout(machine):
    machine.sh(f"mkdir far; echo far > far/file; {COMMIT}; git sparse-checkout set --cone --sparse-index src")
    turn = machine.turn("echo x >> src/app.py")
    assert (turn.files, turn.warnings) == ({"src/app.py": "modified"}, "")


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_files_that_git_was_told_not_to_watch(machine, mark):
    machine.sh(f"git update-index {mark} notes.txt; echo local > notes.txt")
    turn = machine.turn("echo agent > notes.txt")
    assert turn.files == {"notes.txt": "modified"}
    done(machine.revert(turn))
    assert machine.sh("cat notes.txt") == "local"


def test_during_a_merge_conflict(machine):
    machine.sh(
        f"git checkout -qb other; echo theirs > notes.txt; {COMMIT}; git checkout -q main; echo ours > notes.txt"
    )
    machine.sh(f"{COMMIT}; git merge other || true")
    before = machine.tree()
    assert machine.turn("true").files == {}
    turn = machine.turn("echo resolved > notes.txt; git add notes.txt")
    assert turn.files == {"notes.txt": "modified"}
    done(machine.revert(turn))
    assert machine.tree() == before


def test_git_is_left_alone_and_none_of_its_code_runs(machine, monkeypatch):
    marker, spy = machine.root / "ran", machine.root / "spy"
    spy.write_text(f'#!/bin/sh\necho "$0" >> {marker}\ncat\n')
    spy.chmod(0o755)
    machine.sh(f"""
        echo '* filter=spy diff=spy merge=spy' > .gitattributes; {COMMIT}; mkdir .git/hooks
        for hook in post-index-change reference-transaction pre-commit post-checkout; do cp {spy} .git/hooks/$hook; done
        for key in filter.spy.clean filter.spy.smudge filter.spy.process diff.spy.command diff.spy.textconv \
            diff.external core.fsmonitor core.pager; do git config $key {spy}; done
        git config filter.spy.required true; git config core.untrackedCache true; touch notes.txt
    """)
    monkeypatch.setenv("GIT_INDEX_FILE", str(machine.root / "elsewhere"))
    monkeypatch.setenv("GIT_DIR", str(machine.root / "nowhere"))
    monkeypatch.setenv("GIT_EXTERNAL_DIFF", str(spy))
    before = tree(machine.folder / ".git")
    machine.files.check_isolation(machine.folder)
    turn = machine.turn("echo x >> src/app.py; echo new > new")
    assert turn.files == {"src/app.py": "modified", "new": "added"}
    done(machine.revert(turn))
    assert tree(machine.folder / ".git") == before
    assert not marker.exists()


def test_every_kind_of_ignore_rule_holds(machine):
    machine.sh("mkdir .git/info; echo local > .git/info/exclude; echo global > ../rules")
    machine.sh(f"git config core.excludesFile {machine.root}/rules")
    assert machine.turn("touch local global a.log kept").files == {"kept": "added"}


def test_a_file_that_only_stops_being_ignored_is_not_new(machine):
    machine.sh("echo old > old.log; echo old > src/written.log")
    turn = machine.turn("echo > .gitignore; sleep 0.05; echo more >> src/written.log; echo new > new")
    assert turn.files == {".gitignore": "modified", "new": "added"}
    assert "'src/written.log'" in turn.warnings
    done(machine.revert(turn))
    assert machine.sh("cat old.log src/written.log") == "old\nold\nmore"


@pytest.mark.parametrize(
    ("rule", "lifting"),
    [
        ("echo .env >> .gitignore", "echo > ../.gitignore"),
        ('echo .env > ../rules; git config core.excludesFile "$PWD/../rules"', "echo > ../../rules"),
        ("printf '*\\n!new\\n' > src/.gitignore", "rm .gitignore"),
    ],
    ids=["above the folder", "the user's own", "ignored itself"],
)
def test_a_revert_spares_an_ignored_file_whichever_rule_was_lifted(machine, rule, lifting):
    machine.sh(f"{rule}; echo KEY > src/.env; mkdir src/logs; touch src/logs/old.log")
    turn = machine.turn(f"{lifting}; touch logs/new; echo x >> app.py", folder=machine.folder / "src")
    assert turn.files.keys() - {"logs/new"} == {"app.py"}
    assert ("logs/new" in turn.files) == ("src/.gitignore" not in rule)
    done(machine.revert(turn))
    assert machine.sh("cat src/.env; ls src/logs/old.log") == "KEY\nsrc/logs/old.log"


def test_a_file_that_only_becomes_ignored_is_not_deleted(machine):
    machine.sh("echo draft > draft")
    assert machine.turn("echo draft >> .gitignore").files == {".gitignore": "modified"}


def test_commits_and_branch_changes_are_warned_of(machine):
    committed = machine.turn("echo x >> notes.txt; git commit -qam x")
    assert committed.files == {"notes.txt": "modified"}
    assert "A commit was made" in committed.warnings and "branch" not in committed.warnings
    switched = machine.turn("git checkout -qb feature")
    assert switched.changes.warnings == ("The branch changed during the run, from 'main' to 'feature'.",)


def test_a_repository_that_is_made_or_removed_during_the_run(plain):
    plain.sh("echo a > a")
    assert plain.turn(f"git init -q; echo b > b; {COMMIT}").files == {"b": "added"}
    turn = plain.turn("rm -rf .git; echo more >> a")
    assert turn.files == {"a": "modified"}
    assert "could not be snapshotted" in turn.warnings


def test_nested_repositories_are_named(machine):
    machine.sh("git init -q vendor; echo v > vendor/v")
    turn = machine.turn("rm -rf vendor/.git; git init -q fresh; echo x > x")
    assert turn.files == {"x": "added"}
    assert "'fresh', 'vendor'" in turn.warnings


def test_a_very_large_file_is_listed_but_not_copied(machine, monkeypatch):
    monkeypatch.setattr(capture, "FILE_BYTES", 1000)
    machine.sh(f"seq 1000 > tracked; {COMMIT}; seq 2000 > untouched")
    turn = machine.turn("head -c 500000 /dev/urandom > big; touch tracked")
    assert turn.changes.files == (FileChange("big", Change.ADDED),)
    assert "could not be snapshotted" in turn.warnings and "'big'" in turn.changes.diff
    assert sum(path.stat().st_size for path in machine.state.root.rglob("*") if path.is_file()) < 20_000


def test_a_huge_folder_is_bounded(plain, monkeypatch):
    plain.sh("for n in $(seq 30); do seq $n > f$n; done")
    monkeypatch.setattr(capture, "SAVED_FILES", 10)
    turn = plain.turn("echo x >> f1; echo x >> f30")
    assert turn.changes.files == (FileChange("f1", Change.MODIFIED, 1, 0), FileChange("f30", Change.MODIFIED))
    assert "'f30'" in turn.warnings
    monkeypatch.setattr(baseline, "MOST_FILES", 20)
    turn = plain.turn("echo x >> f1")
    assert turn.changes.files is None
    assert "not tracked" in turn.warnings and "too many files" in turn.warnings


def test_a_long_patch_is_cut_with_a_mark(machine, monkeypatch):
    monkeypatch.setattr(patches, "PATCH_BYTES", 500)
    turn = machine.turn("seq 100000 > long; echo z > z")
    assert turn.changes.files == (FileChange("long", Change.ADDED, 100000, 0), FileChange("z", Change.ADDED, 1, 0))
    assert len(turn.changes.diff) < 600 and turn.changes.diff.endswith("was cut here]\n")


def test_without_git(machine, monkeypatch):
    monkeypatch.setenv("PATH", str(machine.root))
    turn = machine.turn("echo x > x")
    assert turn.changes.files is None and turn.changes.diff is None
    assert turn.changes.warnings == ("Files were not tracked: git is not installed, or is not on PATH.",)


def test_a_folder_that_vanishes_or_a_state_folder_that_cannot_be_written(machine):
    assert "is gone" in machine.turn("cd ..; mv shop moved").warnings
    (machine.root / "file").touch()
    broken = LocalMachine(machine.root, state=machine.root / "file/state")
    assert broken.turn("echo x > x").changes.files is None


def test_secrets_are_redacted_in_the_patch_but_restored_by_a_revert(machine):
    machine.sh("echo hunter2-secret > key")
    turn = machine.turn("rm key; touch hunter2-secret.txt")
    assert "hunter2" not in repr(turn.changes)
    done(machine.revert(turn))
    assert machine.sh("cat key") == "hunter2-secret"


def test_snapshots_are_private_and_lie_with_their_session(machine):
    turn = machine.turn("echo x >> notes.txt")
    kept = [path for path in machine.state.root.rglob("*") if path.is_file() and path.stat().st_size]
    session = machine.state.sessions / turn.run.session_id
    assert kept and all(path.is_relative_to(session) for path in kept)
    assert stat.S_IMODE(session.stat().st_mode) == 0o700


@pytest.mark.parametrize("making", ["true", REPOSITORY], ids=["plain", "repository"])
def test_a_state_folder_inside_the_workspace(tmp_path, making):
    machine = LocalMachine(tmp_path, state=tmp_path / "shop/my [state]/turnlog")
    machine.sh(making)
    turn = machine.turn("echo x > x")
    assert (turn.files, turn.warnings) == ({"x": "added"}, "")
    assert machine.turn("git add -A || true", turn).files == {}


def test_a_late_close_says_so_and_closing_again_gives_the_same(machine):
    turn = machine.end(machine.begin(), "echo x > x", late=True)
    assert turn.files == {"x": "added"} and "after a restart" in turn.warnings
    machine.sh("echo y > y")
    assert machine.files.close(turn.run) == turn.changes
    assert machine.end(machine.admit()).changes.files is None


def test_the_session_diff_spans_its_runs_and_leaves_out_the_users_files(machine):
    first = machine.turn("echo one >> notes.txt; echo brief > brief")
    machine.sh("echo mine > mine")
    second = machine.turn("echo two >> notes.txt; rm brief", first)
    assert "+one" not in second.changes.diff
    assert second.changes.session_diffs[0].text.count("diff --git") == 1
    assert " notes\n+one\n+two\n" in second.changes.session_diffs[0].text


def test_runs_that_overlap_name_each_other(machine):
    outer, inner = machine.begin(), machine.begin(folder=machine.folder / "src")
    assert outer.run.id in machine.end(inner, "echo x > x").warnings
    assert inner.run.id in machine.end(outer, "echo y > y").warnings
    assert machine.turn("echo z > z").warnings == ""


def test_an_overlap_is_no_warning_if_the_other_cannot_have_written(machine):
    machine.sh("mkdir ../shop2")
    reader, neighbour = machine.begin(access=Access.READ), machine.begin(folder=machine.root / "shop2")
    writer = machine.begin()
    machine.turn("true")
    assert machine.end(writer, "echo x > x").warnings == ""
    assert machine.end(neighbour, "echo x > x").warnings == ""
    assert writer.run.id in machine.end(reader).warnings
