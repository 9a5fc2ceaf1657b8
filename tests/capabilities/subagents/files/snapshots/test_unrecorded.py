"""Ignored files, nested repositories and other folders: what a receipt says, and what a revert spares."""

import time

import pytest

from tests.capabilities.subagents.files.machine import COMMIT, done
from turnlog.capabilities.subagents.files.snapshots import capture, unrecorded
from turnlog.model.records import Change, FileChange

LEFT_OUT = "Ignored files are left out of this receipt"


@pytest.fixture
def machine(machine):
    machine.sh(f"""
        printf '%s\\n' data/ .env node_modules/ .cache/ __pycache__/ >> .gitignore
        mkdir fixtures config; echo kept > fixtures/kept; echo kept > config/kept; {COMMIT}
        mkdir data; echo people > data/people.csv; echo rows > data/db.sqlite; echo KEY=1 > .env
        echo only copy > ../download; touch -t 202001010000 ../download
    """)
    time.sleep(0.02)  # a move is told from a write by the time between the two
    return machine


@pytest.mark.parametrize(
    ("source", "target"), [("data/people.csv", "fixtures/people.csv"), (".env", "config/settings")]
)
def test_an_ignored_file_that_was_moved_in_is_moved_back(machine, source, target):
    before, turn = machine.tree(), machine.turn(f"mv {source} {target}")
    assert (turn.changes.files, turn.warnings) == ((FileChange(target, Change.RENAMED, 0, 0, source),), "")
    done(machine.revert(turn, paths=(target,)))
    assert machine.tree() == before


def test_an_ignored_folder_that_was_moved_in_is_moved_back(machine):
    machine.sh("echo a > data/a; echo b > data/b; touch -t 202001010000 data/a data/b")
    before, turn = machine.tree(), machine.turn("mv data samples")
    assert (set(turn.files.values()), turn.warnings) == ({"renamed"}, "")
    done(machine.revert(turn))
    assert machine.tree() == before


def test_a_file_that_was_moved_over_another_and_then_edited_is_moved_back(machine):
    before, turn = machine.tree(), machine.begin()
    turn.agent("mv data/people.csv notes.txt", looks=True)
    machine.end(turn, "echo agent >> notes.txt")
    done(machine.revert(turn))
    assert machine.tree() == before


@pytest.mark.parametrize(
    ("script", "path", "text"),
    [
        ("mv ../download .", "download", "only copy"),
        ("cd ..; mv download shop/notes.txt", "notes.txt", "only copy"),
        ("mv ../download src/; echo more >> src/download", "src/download", "only copy\nmore"),
        ("mv ../download .; echo more >> download", "download", "only copy\nmore"),
        ("mv data/people.csv list; echo more >> list", "list", "people\nmore"),
        ("cp .env config/settings; rm .env", "config/settings", "KEY=1"),
        ("cd data; cat people.csv > ../src/people.csv; rm people.csv", "src/people.csv", "people"),
        ("cat data/*.csv > all; rm -r data", "all", "people"),
        ("sort data/people.csv > config/kept; rm -r data", "config/kept", "people"),
        ("cp .env config/kept && rm .env", "config/kept", "KEY=1"),
        ("cat .env >> config/kept; rm .env", "config/kept", "kept\nKEY=1"),
        ("cp data/people.csv fixtures/ && : > data/people.csv", "fixtures/people.csv", "people"),
        ("cd data && mv people.csv ../list && echo more >> ../list", "list", "people\nmore"),
        ("bash -c 'cp .env copy; rm .env'", "copy", "KEY=1"),
        ("eval 'true; mv ../download got; echo more >> got'", "got", "only copy\nmore"),
        ("""cd data; perl -e "use File::Copy; copy('people.csv', '../list')"; rm people.csv""", "list", "people"),
        ("cat > own <<\\END\nit's here\nEND\ncp .env copy; rm .env", "copy", "KEY=1"),
        ('echo "$(cat .env)" > 1; rm .env', "1", "KEY=1"),
        ('mv ../download "$PWD/got"; echo more >> got', "got", "only copy\nmore"),
        ("(cd src && ls) && cp .env copy && rm .env", "copy", "KEY=1"),
        ("cd $(git rev-parse --show-toplevel) && cp .env copy && echo KEY=2 > .env", "copy", "KEY=1"),
        ("ls -l ../download && mv ../download got && echo more >> got", "got", "only copy\nmore"),
        ("cat > copy < .env; echo KEY=2 > .env", "copy", "KEY=1"),
        ("x=$(mv ../download got); echo more >> got", "got", "only copy\nmore"),
        ("mv ../down* src; echo more >> src/download", "src/download", "only copy\nmore"),
    ],
)
def test_a_file_from_an_unrecorded_place_is_kept(machine, script, path, text):
    turn = machine.turn(f"echo own > own; {script}")
    assert f"so a revert keeps them: {path!r}" in turn.warnings and not turn.others
    result = machine.revert(turn)
    assert done(result) == {"own": "deleted"} and repr(path) in result.note
    assert machine.sh(f"cat {path}") == text


@pytest.mark.parametrize(
    "script",
    [
        "cat .env | awk '{print $1}'; rm .env",
        'cp .env "../env-$(date +%Y)"; echo KEY=2 > .env',
        "echo 'mv $from $to' > own",
        "rm .env; echo '* .env' > own",
    ],
)
def test_text_that_only_looks_like_a_copy_keeps_nothing(machine, script):
    assert done(machine.revert(machine.turn(f"echo own > own; {script}"))) == {"own": "deleted"}


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("cp data/hunter2-secret list; rm data/hunter2-secret", "list"),
        ("mv data/hunter2-secret list; echo more >> list", "list"),
        ("mv data/hunter2-secret config; echo more >> config/hunter2-secret", "config/hunter2-secret"),
        ("cp .env config/hunter2-secret; rm .env", "config/hunter2-secret"),
    ],
)
def test_it_is_kept_even_if_its_name_in_the_command_is_redacted(machine, script, path):
    machine.sh("echo only copy > data/hunter2-secret")
    time.sleep(0.02)  # as in the fixture
    turn = machine.begin()
    turn.agent("echo own > own", looks=True)
    turn.user("true")  # within one tick of the files' clock, the next command could have written it too
    machine.end(turn, script)
    assert done(machine.revert(turn)) == {"own": "deleted"}
    assert machine.sh(f"cat {path}")


@pytest.mark.parametrize("at_first", [":", "echo half"])
def test_it_is_kept_too_if_a_look_saw_it_half_written(machine, at_first):
    turn, script = machine.begin(), "tar cf backup.tar data && rm -r data; echo own > own"
    with turn.call(script):
        machine.sh(f"{at_first} > backup.tar")
        turn.timeline.look()
        machine.sh(script)
    assert done(machine.revert(machine.end(turn))) == {"own": "deleted"}
    assert machine.sh("tar xOf backup.tar data/people.csv") == "people"


def test_a_file_that_was_moved_in_and_moved_on_is_still_kept(machine):
    turn = machine.begin()
    for script in ("mv ../download one", "mv one two", "echo agent >> two"):
        turn.agent(script, looks=True)
    machine.end(turn)
    done(machine.revert(turn))
    assert machine.sh("cat one; test ! -e two") == "only copy"


@pytest.mark.parametrize(
    "script",
    [
        "cp -p notes.txt copy; cp -pR src source",
        "git mv src source; echo more >> source/app.py",
        "echo new > draft; sleep 0.02; mv draft final",
        "echo new > ../scratch; mv ../scratch final",
        "chmod +x notes.txt",
    ],
)
def test_the_agents_own_moves_and_copies_are_reverted(machine, script):
    before, turn = machine.tree(), machine.turn(script)
    assert turn.warnings == ""
    done(machine.revert(turn))
    assert machine.tree() == before


@pytest.mark.parametrize(
    ("script", "what", "path"),
    [
        ("rm data/db.sqlite", "Ignored files were deleted", "data/db.sqlite"),
        ("rm -r data", "Ignored files were deleted", "data"),
        ("echo KEY=2 > .env", "Ignored files were edited", ".env"),
        ("rm -rf vendor", "Submodules or nested repositories were deleted", "vendor"),
        ("echo more >> vendor/lib", "Files in submodules or nested repositories were edited", "vendor/lib"),
    ],
)
def test_losses_that_no_snapshot_holds_are_named(machine, script, what, path):
    machine.sh("git init -q --template= vendor; echo lib > vendor/lib")
    turn = machine.turn(script)
    assert turn.files == {}
    [warning] = [each for each in turn.changes.warnings if "does not restore" in each]
    assert warning.startswith(what) and warning.endswith(f": {path!r}.")


def test_the_lost_history_of_a_nested_repository_is_named_though_its_files_were_moved(machine):
    machine.sh("git init -q --template= vendor; echo lib > vendor/lib; touch -t 202001010000 vendor/lib")
    turn = machine.turn("mv vendor lib; rm -rf lib/.git")
    assert turn.files == {"lib/lib": "renamed"} and "nested repositories were deleted" in turn.warnings


def test_new_ignored_files_caches_and_the_users_own_edits_are_no_warning(machine):
    machine.sh("mkdir .cache __pycache__; touch .cache/CACHEDIR.TAG .cache/state __pycache__/app.pyc")
    turn = machine.begin()
    turn.user("echo KEY=2 > .env")
    machine.end(turn, "touch new.log data/new; echo x > .cache/state; echo x > __pycache__/app.pyc")
    assert turn.warnings == ""


def test_a_huge_ignored_folder_hides_no_other_and_is_said_to_be_left_out(machine, monkeypatch):
    monkeypatch.setattr(unrecorded, "MOST_ENTRIES", 12)
    machine.sh("mkdir node_modules; cd node_modules; seq 30 | xargs touch")
    deleted, unknown = machine.turn("rm data/db.sqlite").changes.warnings
    assert "'data/db.sqlite'" in deleted and unknown.startswith(LEFT_OUT) and unknown.endswith(": 'node_modules'.")
    assert LEFT_OUT in machine.turn("echo x > x; rm -f node_modules/31").warnings
    assert machine.turn("echo y > y").warnings == machine.turn("").warnings == ""


def test_the_users_own_edits_are_snapshotted_before_a_crowd_of_untracked_files(machine, monkeypatch):
    monkeypatch.setattr(capture, "SAVED_FILES", 10)
    machine.sh("mkdir packages; for n in $(seq 30); do echo $n > packages/$n; done; seq 500 | tee draft >> notes.txt")
    before = machine.tree()
    done(machine.revert(machine.turn("echo agent | tee draft > notes.txt")))
    assert machine.tree() == before


def test_a_copy_of_what_the_agent_has_just_built_is_reverted(machine):
    turn = machine.turn("echo built > data/db.sqlite; sleep 0.02; cp data/db.sqlite config/kept")
    assert done(machine.revert(turn)) == {"config/kept": "modified"}
