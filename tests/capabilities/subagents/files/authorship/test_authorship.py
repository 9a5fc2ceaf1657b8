"""Who changed what during a run, and that a revert takes back only the agent's part."""

import time

import pytest

from tests.capabilities.subagents.files.machine import COMMIT, done, refused
from turnlog.capabilities.subagents.files.snapshots import capture
from turnlog.model.access import Access
from turnlog.model.events import Timing
from turnlog.model.records import ToolKind
from turnlog.model.states import CallStatus

UNSURE = "cannot be told whether the agent wrote"


def ask(turn, command):
    """The agent asks to run a command, and the run waits."""
    call, calls, now = turn.new_call(command), turn.timeline.calls, turn.timeline.clock.now
    turn.news(call, lag=1)
    calls.ask(call.id, (), now())
    calls.set_waiting(True, now())
    turn.timeline.look()
    turn.timeline.save()
    return call


def allow(machine, turn, call):
    calls, now = turn.timeline.calls, turn.timeline.clock.now
    calls.set_waiting(False, now())
    turn.timeline.look()
    calls.answer(call.id, True, now())
    machine.sh(call.title)
    turn.news(call, CallStatus.COMPLETED)


def test_what_changes_outside_every_call_is_marked_and_left_alone(machine):
    turn = machine.begin()
    turn.user("echo 1 > before")
    turn.agent("echo x > one", looks=True)
    turn.user("echo mine >> notes.txt; rm src/app.py")
    with turn.call(kind=ToolKind.READ):
        turn.user("echo 2 > while-reading")
    with turn.call(kind=ToolKind.EDIT, paths=("two",), looks=True):
        machine.sh("echo x > two; echo 3 > while-editing")
    turn.user("echo 4 > after")
    machine.end(turn)
    assert turn.others == {"before", "notes.txt", "src/app.py", "while-reading", "while-editing", "after"}
    assert turn.files.keys() - turn.others == {"one", "two"} and turn.warnings == ""
    assert "mine" not in turn.changes.diff
    result = machine.revert(turn)
    assert done(result) == {"one": "deleted", "two": "deleted"} and "'notes.txt'" in result.note
    assert machine.sh("cat before notes.txt while-* after; ls") == "1\nnotes\nmine\n3\n2\n4\n" + "\n".join(
        ["after", "before", "notes.txt", "src", "while-editing", "while-reading"]
    )


def test_without_looks_a_files_own_time_still_keeps_it(machine):
    turn = machine.begin()
    turn.user("echo 1 > before")
    turn.agent("echo x > one; echo x > both")
    turn.user("echo 2 > between; echo mine >> both")
    machine.end(turn, "echo x > two")
    assert turn.others == {"before"} and UNSURE in turn.warnings
    result = machine.revert(turn)
    assert done(result) == {"one": "deleted", "two": "deleted"}
    assert "Kept" in result.note and machine.sh("cat before between both") == "1\n2\nx\nmine"


def test_of_a_file_that_both_changed_in_turn_only_the_agents_part_is_taken_back(machine):
    turn = machine.begin()
    turn.agent("sed -i.log s/^1$/agent/ src/app.py", looks=True)
    turn.user("sed -i.log s/^10$/mine/ src/app.py")
    turn.agent("echo agent >> src/app.py", looks=True)
    after = machine.tree()
    assert machine.end(turn).others == set() and "Someone else changed these files too" in turn.warnings
    result = machine.revert(turn)
    assert machine.sh("cat src/app.py").split() == [*map(str, range(1, 10)), "mine", *map(str, range(11, 21))]
    done(machine.revert(turn, result.run_id))
    assert machine.tree() == after


@pytest.mark.parametrize(
    ("user", "agent"),
    [
        ("echo mine > photo", "rm photo"),
        ("echo mine > photo", "mkdir images; mv photo images"),
        ("echo mine > photo", "echo agent > photo"),
        ("echo mine >> notes.txt", "git checkout -q notes.txt"),
        ("echo mine >> notes.txt", "rm notes.txt"),
        ("git checkout -q src/app.py", "echo agent >> src/app.py"),
    ],
)
def test_what_the_agent_took_from_the_user_meanwhile_comes_back(machine, user, agent):
    machine.sh("echo earlier >> src/app.py")
    turn = machine.begin()
    turn.user(user)
    users = machine.tree()
    turn.agent(agent, looks=True)
    assert machine.end(turn).files and not turn.others
    done(machine.revert(turn))
    assert machine.tree() == users


def test_changes_that_cannot_be_separated_are_refused_and_paths_gets_past_them(machine):
    turn = machine.begin()
    turn.agent("echo agent > billing.py; echo agent > other; echo agent >> notes.txt")
    call = ask(turn, "echo x > src/late")
    turn.user("echo mine >> billing.py; echo mine >> notes.txt; echo mine > photo")
    allow(machine, turn, call)
    assert machine.end(turn).others == {"photo"}
    after, message = machine.tree(), refused(machine.revert(turn), "conflict")
    assert "'billing.py', 'notes.txt'" in message and "`paths`" in message and machine.tree() == after
    assert done(machine.revert(turn, paths=("other", "src", "photo"))) == {"other": "deleted", "src/late": "deleted"}
    assert machine.sh("cat billing.py photo") == "agent\nmine\nmine"


def test_a_call_that_was_announced_behind_a_request_does_not_claim_the_wait(machine):
    turn = machine.begin()
    asks_later, never_asks = (turn.new_call(title) for title in ("touch second", "ls"))
    turn.news(asks_later, lag=0)
    first = ask(turn, "touch first")
    turn.user("echo mine > early")
    turn.timeline.look()
    turn.news(never_asks, lag=0)
    turn.user("echo mine > late")
    allow(machine, turn, first)
    turn.timeline.calls.ask(asks_later.id, (), turn.timeline.clock.now())
    allow(machine, turn, asks_later)
    turn.news(never_asks, CallStatus.COMPLETED)
    assert machine.end(turn).others == {"early"} and "'late'" in turn.warnings
    assert done(machine.revert(turn)).keys() == {"first", "second"}


def test_a_write_that_overtakes_the_news_of_its_call_is_never_marked(machine):
    turn = machine.begin()
    turn.user("echo x > named; echo x > src/globbed.py; echo x > unnamed")
    with turn.call("generate named src/*.py", lag=60):
        pass
    assert machine.end(turn).others == set()
    assert done(machine.revert(turn)).keys() == {"named", "src/globbed.py"}


@pytest.mark.parametrize(
    ("command", "timing", "sure"),
    [
        ("serve &", None, False),
        ("nohup serve", None, False),
        ("serve", Timing.BACKGROUND, False),
        ("make 2>&1 && echo 'a & b' |& cat &> /dev/null", None, True),
        ("cat > notes <<'END'\nthis & that\nEND\necho ~\0\ud800", None, True),
    ],
)
def test_after_a_command_that_runs_on_nothing_is_marked_and_nothing_destroyed(machine, command, timing, sure):
    turn = machine.begin()
    with turn.call(command, timing=timing, looks=True):
        pass
    turn.user("echo x > later")
    assert (machine.end(turn).others == {"later"}, UNSURE not in turn.warnings) == (sure, sure)
    assert done(machine.revert(turn)) == {}


def test_a_denied_call_and_a_command_at_read_claim_nothing(machine):
    turn = machine.begin()
    call = turn.new_call()
    turn.news(call, lag=0)
    machine.sh("echo mine > one")
    turn.news(call, CallStatus.DENIED)
    assert machine.end(turn).others == {"one"}
    reader = machine.turn("echo mine > two", access=Access.READ)
    assert done(machine.revert(reader)) == {}


def test_an_edit_covers_its_file_however_it_is_spelled(machine):
    machine.sh(f"ln -s src linked; ln -s notes.txt alias; {COMMIT}")
    turn = machine.begin()
    with turn.call(kind=ToolKind.EDIT, paths=(f"{machine.folder}/linked/app.py", "./alias", "new")):
        machine.sh("echo x >> src/app.py; echo x >> alias; mkdir new; echo x > new/file")
    assert len(machine.end(turn).files) == 3 and (turn.others, turn.warnings) == (set(), "")


def test_a_folder_that_is_moved_is_dated_by_the_move(machine):
    machine.sh("mkdir ../photos; echo mine > ../photos/one")
    turn = machine.begin()
    turn.user("mv ../photos .")
    machine.end(turn, "mv src source")
    assert turn.others == {"photos/one"}
    assert done(machine.revert(turn)) == {"src/app.py": "renamed"}


def test_a_clock_that_is_set_back_does_not_confuse_the_authors(machine, monkeypatch):
    turn = machine.begin()
    turn.user("echo mine > photo")
    turn.timeline.look()
    true_time = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_time() - 600 * 10**9)
    machine.end(turn, "echo x > one")
    assert turn.others == {"photo"}
    assert done(machine.revert(turn)) == {"one": "deleted"}


def test_the_evidence_survives_a_kill_during_a_wait(machine):
    turn = machine.begin()
    turn.agent("echo x > one")
    ask(turn, "touch never")
    turn.user("echo mine > photo")
    [journal] = machine.state.sessions.rglob("timeline.jsonl")
    journal.write_bytes(journal.read_bytes() + b'\n[17, "cut o')
    assert machine.end(turn, late=True).others == {"photo"}
    assert done(machine.revert(turn)) == {"one": "deleted"}


def test_after_a_kill_during_a_command_what_is_not_known_is_kept(machine):
    turn = machine.begin()
    turn.news(turn.new_call("build dying"), lag=0)
    machine.sh("echo x > seen")
    turn.timeline.save()
    turn.user("echo x > dying; echo mine > afterwards")
    assert machine.end(turn, late=True).others == set()
    assert done(machine.revert(turn)).keys() == {"seen", "dying"}


def test_what_the_looks_copy_is_bounded_and_only_kept_where_a_revert_needs_it(machine, monkeypatch):
    def stored():
        return sum(path.stat().st_size for path in machine.state.sessions.rglob("objects/*/*"))

    monkeypatch.setattr(capture, "TOTAL_BYTES", 250_000)
    turn = machine.begin()
    for _ in range(5):
        turn.agent("head -c 100000 /dev/urandom > noise", looks=True)
    assert 200_000 < stored() < 250_000
    assert machine.end(turn).warnings == "" and stored() < 110_000
    assert done(machine.revert(turn)) == {"noise": "deleted"}


def test_a_sub_agent_claims_only_what_its_own_calls_write(machine):
    turn = machine.begin()
    turn.news(turn.new_call(kind=ToolKind.OTHER), lag=0, timing=Timing.INDIRECT)
    turn.user("echo mine > photo")
    assert machine.end(turn, "echo x > one").others == {"photo"}


def test_a_run_that_an_earlier_version_began_counts_as_one_call(machine):
    turn = machine.begin()
    [opening] = machine.state.sessions.rglob("opening.json")
    opening.write_text(opening.read_text().replace(', "has_timeline": true', ""))
    machine.sh("echo x > one")
    assert done(machine.revert(machine.end(turn, late=True))) == {"one": "deleted"}
