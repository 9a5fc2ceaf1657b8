"""Importing again: nothing is doubled, lost or brought back."""

import os
from pathlib import Path

import pytest

from tests.capabilities.history.importers.history import History, counts, used
from tests.capabilities.history.importers.logs import FOLDER, FORMATS, T0, Claude, OpenCode, Pi, conversation, dumped
from tests.support.stores import LEASE, MACHINE, OWNER, a_session, finish, fresh_store, start_turn, update
from turnlog.capabilities.history.importers import engine
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.reredaction import reredact_history
from turnlog.model.records import Native
from turnlog.model.states import RunStatus


def test_a_second_import_reads_nothing_and_a_copy_adds_nothing(kept):
    log = conversation("claude")
    kept.take(log)
    before, again = kept.everything(), kept.read()
    assert (counts(again), again.logs_read, again.logs_unchanged) == ({}, 0, 1)

    log.write(kept.folder / "backup")
    del log.rows[-3:]
    log.write(kept.folder / "stale backup")
    assert counts(kept.read()) == {"known": 5}
    assert kept.everything() == before


def test_a_grown_log_is_read_from_its_last_turn_whose_run_is_replaced(kept):
    log = conversation("claude").user("fourth").call("c2", "make")
    kept.take(log)
    unfinished = kept.runs()[-1]
    assert (unfinished.status, kept.sessions()[0].last_run_status) == ("cancelled", "cancelled")

    summary = kept.take(log.result("c2", "zebra").say("built"))

    assert counts(summary) == {"updated": 1}
    finished = kept.runs()[-1]
    assert (finished.id, finished.status, finished.usage) == (unfinished.id, "completed", used(2))
    assert kept.calls()[1:] == [("make", "completed", 0, "zebra")]
    assert kept.runs(query="zebra") == [finished]
    assert (kept.sessions()[0].last_run_status, kept.sessions()[0].revision) == ("completed", 4)


@pytest.mark.parametrize("provider", sorted(set(FORMATS) - {"opencode"}))
def test_importing_a_log_as_it_is_written_gives_what_importing_it_whole_does(history, tmp_path, provider):
    data, path = dumped(conversation(provider).rows), tmp_path / "log"
    for end in [*range(1, len(data), 97), len(data)]:
        path.write_bytes(data[:end])
        history.read(path)
        assert not any(run.live for run in history.runs())
    with fresh_store("memory", tmp_path) as other:
        whole = History(other, path)
        whole.read()
        assert history.everything() == whole.everything()


def test_a_rewritten_file_is_read_from_its_start_and_history_outlives_it(history):
    history.take(conversation("claude"))
    other = conversation("claude", "s2", T0 + 60_000).turn("fourth")
    history.read(other.write(history.folder / "s1"))
    (history.folder / "s1").unlink()
    history.read()

    assert len(history.runs()) == 7


def test_reparse_keeps_ids_and_applies_todays_redaction(kept):
    kept.take(conversation("claude"))
    before = kept.runs(), [row.call.id for row in kept.call_rows()], kept.sessions()
    kept.configure(redactor=Redactor(["three"]))

    assert counts(kept.read(reparse=True)) == {"updated": 3}
    assert (kept.runs(), [row.call.id for row in kept.call_rows()], kept.sessions()) == before
    assert kept.turns()[-1][1] == "[REDACTED]"


def test_reparse_renews_the_sessions_title_and_workspace(kept):
    kept.take(conversation("claude"))
    kept.configure(redactor=Redactor(["first"]), workspaces={"shop": Path(FOLDER)})
    kept.read(reparse=True)

    assert [(session.title, session.workspace) for session in kept.sessions()] == [("[REDACTED]", "shop")]
    kept.configure(workspaces={"renamed": Path(FOLDER)})
    kept.read(reparse=True)
    assert [session.workspace for session in kept.sessions()] == ["renamed"]


def test_a_later_turn_does_not_move_its_session_away_from_the_earlier_ones(kept):
    kept.configure(workspaces={"shop": Path(FOLDER)})
    kept.take(log := Claude().turn("first"))
    kept.configure(workspaces={"renamed": Path(FOLDER)})
    kept.take(log.turn("second"))

    assert [(session.workspace, session.revision) for session in kept.sessions()] == [("shop", 2)]


def test_a_session_that_begins_in_mid_conversation_is_titled_by_its_first_prompt(kept):
    kept.take(Claude().say("the rest").turn("second").turn("third"))

    assert kept.sessions()[0].title == "second"


def test_what_redact_took_out_does_not_come_back_when_the_turn_is_read_again(kept):
    log = Claude().turn("first").user("log in as hunter2hunter2")
    kept.take(log)
    reredact_history(kept.store, OWNER, Redactor(secrets=["hunter2hunter2"]).text)

    assert counts(kept.take(log.say("done").turn("third"))) == {"redacted": 1, "added": 1}
    assert counts(kept.read(reparse=True)) == {"redacted": 1, "updated": 2}
    assert kept.parents() == {"first": None, "log in as [REDACTED]": "first", "third": "log in as [REDACTED]"}


def test_a_redact_that_is_killed_just_after_its_rewrite_is_not_undone_by_an_import(kept, monkeypatch):
    log, rewrite = Claude().turn("first").user("log in as hunter2hunter2"), kept.store.rewrite
    kept.take(log)

    def rewrite_and_die(*arguments):
        if rewrite(*arguments):
            raise KeyboardInterrupt
        return False

    monkeypatch.setattr(kept.store, "rewrite", rewrite_and_die)
    with pytest.raises(KeyboardInterrupt):
        reredact_history(kept.store, OWNER, Redactor(secrets=["hunter2hunter2"]).text)
    kept.take(log.say("done"))

    assert kept.parents() == {"first": None, "log in as [REDACTED]": "first"}


def test_a_batch_is_placed_after_the_one_that_is_still_being_committed(history, monkeypatch):
    late, stored = [], history.store.imports.commit
    monkeypatch.setattr(history.store.imports, "commit", lambda *arguments: late.append(arguments))
    monkeypatch.setattr(engine._Import, "_wait", lambda self: late and stored(*late.pop()))
    history.take(conversation("claude"), batch_bytes=1)

    assert (history.parents(), history.leaves()) == ({"first": None, "second": "first", "third": "second"}, ["third"])


def test_a_dry_run_counts_the_same_and_stores_nothing(kept):
    log = conversation("claude")
    dry = kept.take(log, log.fork("s2").turn("forked"), dry_run=True, batch_bytes=1)
    assert kept.runs() == []

    assert dry.as_json() == kept.read().as_json() | {"dryRun": True}
    assert counts(dry) == {"added": 4, "known": 3}


def test_turns_before_since_can_be_imported_later_without_moving_the_leaf(kept):
    assert counts(kept.take(conversation("claude"), since=T0 + 3000)) == {"tooOld": 1, "added": 2}
    assert counts(kept.read(since=T0 + 3000)) == {}
    kept.read()

    assert kept.parents() == {"first": None, "second": "first", "third": "second"}
    assert (kept.leaves(), kept.sessions()[0].created_at) == (["third"], T0 + 1000)


def test_since_does_not_open_older_files(history):
    os.utime(conversation("claude").write(history.folder / "old"), (0, 0))

    assert history.read(since=T0).logs_read == 0


@pytest.mark.parametrize("provider", FORMATS)
def test_an_excluded_folder_stays_out_until_it_is_no_longer_excluded(history, provider):
    history.configure(exclude=[Path(FOLDER)])
    assert counts(history.take(conversation(provider))) == {"excluded": 3}
    history.configure(exclude=[Path(FOLDER[:-1])], workspaces={"shop": Path(FOLDER)})

    assert counts(history.read()) == {"added": 3}


def test_a_log_that_does_not_name_its_folder_might_be_an_excluded_one(history):
    history.configure(exclude=[Path(FOLDER).parent])

    assert counts(history.take(conversation("gemini"))) == {"excluded": 3}


def test_exclusion_covers_folders_below_links_to_them_and_sub_agents_elsewhere(history, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "private")
    history.configure(exclude=[tmp_path / "private"])
    child = OpenCode("s2", T0 + 1500, "/tmp/elsewhere").turn("look")
    child.caller = "ses_s1"

    assert counts(history.take(OpenCode(folder=f"{tmp_path}/link/src").turn("go"), child)) == {"excluded": 2}


def test_a_turn_that_went_into_an_excluded_folder_stays_out_however_that_is_spelt(history):
    history.configure(exclude=[Path("/home/user/Private")])
    log = Claude().turn("first").user("read my diary").call("c1", "cd ../private; cat diary")
    log.folder = "/home/user/private"

    assert counts(history.take(log.result("c1", "Dear diary").say("done"))) == {"added": 1, "excluded": 1}


def test_a_fork_does_not_carry_excluded_turns_into_another_folder(history):
    history.configure(exclude=[Path("/private")])
    logs = [Pi("s1", folder="/private").turn("diary"), Pi("s2").turn("public")]
    forks = [Pi(f"fork of {log.session}", T0 + 60_000).add(*log.rows[1:]) for log in logs]

    assert counts(history.take(*logs, *forks)) == {"added": 1, "known": 1, "excluded": 2}
    assert history.parents() == {"public": None}


def test_a_fork_into_another_folder_is_a_session_of_that_folder(history):
    log = Pi().turn("first")
    fork = Pi("s2", T0 + 60_000, "/home/user/worktree").add(*log.rows[1:])
    fork.last = log.last
    history.take(log, fork.turn("there").turn("and on"))

    assert history.parents() == {"first": None, "there": None, "and on": "there"}
    assert {history.prompt(session.active_run_id): session.folder for session in history.sessions()} == {
        "first": FOLDER,
        "and on": "/home/user/worktree",
    }


def test_what_was_deleted_stays_deleted_and_later_turns_start_afresh(kept):
    log = conversation("claude").user("unfinished")
    kept.take(log, since=T0 + 3000)
    kept.store.delete(OWNER, [kept.sessions()[0].id])
    log.say("done")

    assert set(counts(kept.take(log, log.fork("s2"), reparse=True))) == {"deleted"}
    assert kept.everything() == ([], [], [], [])
    kept.take(log.turn("new").turn("newer"))
    assert (kept.parents(), kept.leaves()) == ({"new": None, "newer": "new"}, ["newer"])


def test_a_failed_batch_leaves_nothing_that_the_next_import_does_not_complete(kept, monkeypatch):
    commit, commits = kept.store.imports.commit, []

    def failing(*arguments):
        commits.append(arguments)
        if len(commits) == 2:
            raise KeyboardInterrupt
        commit(*arguments)

    monkeypatch.setattr(kept.store.imports, "commit", failing)
    with pytest.raises(KeyboardInterrupt):
        kept.take(conversation("claude"), batch_bytes=1)

    assert counts(kept.read()) == {"known": 1, "added": 2}
    assert kept.parents() == {"first": None, "second": "first", "third": "second"}


def test_a_commit_that_is_repeated_changes_nothing(kept, monkeypatch):
    commit = kept.store.imports.commit
    monkeypatch.setattr(kept.store.imports, "commit", lambda *arguments: [commit(*arguments) for _ in range(2)])
    kept.take(conversation("claude"))

    assert (len(kept.runs()), len(kept.calls()), kept.sessions()[0].revision) == (3, 1, 3)


class TestTurnsThatTurnlogRan:
    @pytest.fixture
    def now(self, kept):
        return kept.store.now()

    def dispatch(self, kept, native, session=None):
        """A live turn, and a time within it."""
        store, now = kept.store, kept.store.now()
        run = start_turn(store, session or a_session(at=now), at=now, prompt="ours", run={"folder": FOLDER})
        update(store, run.id, at=now, native=native)
        assert store.mark_dispatched(OWNER, run.id, LEASE) and store.cut_over(OWNER, run.id)
        return store.get_run(OWNER, run.id)

    @pytest.mark.parametrize(
        "native", [Native("s1", turn_id="s1-0"), Native("s1"), None], ids=["turn known", "session known", "neither"]
    )
    def test_are_not_doubled_and_terminal_turns_join_their_session(self, kept, native):
        run = self.dispatch(kept, native)
        log = Claude(at=run.dispatched_at).user("ours")
        assert counts(kept.take(log)) == {"delegated": 1}
        # As when a killed turnlog is started again much later.
        finish(kept.store, run.id, RunStatus.FAILED, at=run.dispatched_at + 3_600_000)

        summary = kept.take(log.say("done").turn("terminal"), log.fork("s2"))

        assert counts(summary) == {"delegated": 2, "added": 1, "known": 1}
        assert (kept.parents(), kept.leaves()) == ({"ours": None, "terminal": "ours"}, ["terminal"])
        session = kept.sessions()[0]
        assert (session.id, session.revision, session.machine_id) == (run.session_id, 2, MACHINE)

    def test_do_not_hide_the_terminal_turns_around_them(self, kept, now):
        log = Claude(at=now - 60_000).turn("before")
        kept.take(log)
        run = self.dispatch(kept, Native("s1"), kept.sessions()[0].id)
        finish(kept.store, run.id, at=run.dispatched_at + 10)
        log.at = run.dispatched_at  # its prompt never reached the log
        kept.take(log.turn("after"), Claude("s2", run.dispatched_at - 995).turn("elsewhere"))

        assert {prompt for prompt, _, _ in kept.turns()} == {"before", "ours", "after", "elsewhere"}

    def test_a_live_turn_keeps_its_session(self, kept):
        run = self.dispatch(kept, Native("s1", turn_id="s1-0"))
        kept.take(Claude(at=run.dispatched_at).turn("ours").turn("terminal"))

        session = kept.sessions()[0]
        assert (session.live_run_id, session.active_run_id, len(kept.runs(session_id=session.id))) == (
            run.id,
            run.id,
            2,
        )

    @pytest.mark.parametrize(
        "native", [Native("s1", turn_id="s1-0"), Native("s1")], ids=["turn known", "session known"]
    )
    def test_stay_deleted_with_their_sub_agents_though_no_import_saw_them(self, kept, native):
        run = self.dispatch(kept, native)
        finish(kept.store, run.id, at=run.dispatched_at + 5000)
        assert kept.store.delete(OWNER, [run.session_id])
        log = Claude(at=run.dispatched_at).user("ours").user("look", isSidechain=True, parentUuid=None).say("done")
        kept.take(log.turn("terminal"))

        assert kept.parents() == {"terminal": None}
