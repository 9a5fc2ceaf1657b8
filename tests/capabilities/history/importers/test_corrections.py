"""The first import after a parser has changed, on what version 0.1.0 made of the sample logs."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.capabilities.history.importers.history import History, counts
from tests.capabilities.history.importers.logs import SAMPLES, Claude, conversation, dumped
from tests.support.stores import LEASE, MACHINE, OWNER, finish, fresh_store, start_turn
from turnlog.capabilities.history.importers.discovery import files_at
from turnlog.capabilities.history.importers.formats import PARSERS
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.history.upkeep.reredaction import reredact_history
from turnlog.model.codec import decode
from turnlog.storage.imports import Arrival, Entry, Mark, digest

COMMITTED = (SAMPLES.parent / "logs-as-0.1.0-imported-them.json").read_text()
"""For each sample, what 0.1.0 passed to `ImportStore.commit`."""
GOAL, SPLIT, HOOKS = "claude-goal.jsonl", "claude-split-reply.jsonl", "claude-hooks.jsonl"


def imported_earlier(history, *samples):
    history.folder.mkdir()
    committed = json.loads(COMMITTED.replace("<logs>", str(history.folder)))
    for sample in samples or committed:
        (file,) = files_at([shutil.copy(SAMPLES / sample, history.folder)], [])
        arrivals = [decode(Arrival, json.dumps(each)) for each in committed[sample]["arrivals"]]
        entries = [decode(Entry, json.dumps(each)) for each in committed[sample]["entries"]]
        mark = Mark(digest(file.path), file.stamp, committed[sample]["progress"])
        history.store.imports.commit(OWNER, MACHINE, arrivals, entries, [mark])


def reading(history):
    """All but the ids, which depend on what was imported first."""
    runs = [
        replace(run, id="", trigger="", session_id="", parent_run_id="", caller_run_id="") for run in history.runs()
    ]
    sessions = [(s.title, s.created_at, s.updated_at, s.last_run_status) for s in history.sessions()]
    links = history.parents(), history.callers(), history.leaves()
    return (
        sorted(map(repr, runs)),
        sorted(map(repr, [*history.turns(), *history.calls(), *sessions])),
        links[:2],
        set(links[2]),
    )


def fresh_reading(history, tmp_path):
    with fresh_store("memory", tmp_path) as store:
        fresh = History(store, history.folder)
        fresh.read()
        return reading(fresh)


def move(history):
    """No mark then says that the logs were read before."""
    history.folder = history.folder.rename(history.folder.with_name("moved"))


@pytest.mark.parametrize("batch_bytes", [1, 2**20], ids=["small batches", "one batch"])
def test_runs_are_corrected_under_their_ids_and_leave_no_twins(kept, tmp_path, batch_bytes):
    imported_earlier(kept)
    before = {run.id: kept.prompt(run.id) for run in kept.runs()}
    dry = kept.read(dry_run=True, batch_bytes=batch_bytes)
    assert {run.id: kept.prompt(run.id) for run in kept.runs()} == before

    summary = kept.read(batch_bytes=batch_bytes)

    assert reading(kept) == fresh_reading(kept, tmp_path)
    after = {run.id: kept.prompt(run.id) for run in kept.runs()}
    gone = [before[run_id] for run_id in before if run_id not in after]
    assert gone == ["Stop hook feedback:\n[lint]: one warning is left", None, "Only the payment step."]
    assert [after[run_id] for run_id in after if run_id not in before] == ["Log in as root", "/goal all tests pass"]
    assert (summary.withdrawn, dry.as_json()) == (3, summary.as_json() | {"dryRun": True})
    assert counts(kept.read()) == {}


def test_runs_that_read_the_same_are_not_written_again(kept):
    imported_earlier(kept, "pi-plain.jsonl")
    before = kept.everything()

    assert counts(kept.read()) == {"known": 3}
    assert (kept.everything(), kept.read().logs_unchanged) == (before, 1)


def test_only_the_logs_of_the_parser_that_changed_are_read_again(history, monkeypatch):
    history.take(conversation("claude"), conversation("pi", "s2"))
    monkeypatch.setattr(PARSERS["pi"], "version", PARSERS["pi"].version + 1)
    summary = history.read()

    assert (summary.logs_read, summary.logs_unchanged, counts(summary)) == (1, 1, {"known": 3})


def test_a_copy_of_a_turns_end_that_was_imported_first_does_not_replace_the_whole(history, monkeypatch):
    log = Claude().user("long").call("c1", "a").result("c1", "")
    start = len(log.rows)
    log.compact().call("c2", "b").result("c2", "").say("done")
    history.take(log.fork("s2", start))
    history.take(log)
    before = history.everything()
    monkeypatch.setattr(PARSERS["claude"], "version", PARSERS["claude"].version + 1)

    assert (counts(history.read()), history.everything()) == ({"known": 2}, before)


def test_an_import_that_is_killed_between_any_two_batches_is_completed(history, tmp_path, monkeypatch):
    imported_earlier(history, GOAL, SPLIT, HOOKS)
    commit, commits = history.store.imports.commit, []

    def commit_and_die(*arguments):
        commits.append(commit(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(history.store.imports, "commit", commit_and_die)
    for _ in range(20):
        try:
            history.read(batch_bytes=1)
            break
        except KeyboardInterrupt:
            continue

    assert 3 < len(commits) < 20
    assert reading(history) == fresh_reading(history, tmp_path)


@pytest.mark.parametrize(("samples", "moved"), [((), False), ((GOAL, SPLIT), True)], ids=["in place", "moved"])
def test_nothing_comes_back_of_what_was_deleted(kept, samples, moved):
    imported_earlier(kept, *samples)
    kept.store.delete(OWNER, [session.id for session in kept.sessions()])
    if moved:
        move(kept)

    for reparse in (False, True):
        assert set(counts(kept.read(reparse=reparse))) == {"deleted"}
    assert kept.everything() == ([], [], [], [])


def test_a_turn_that_was_added_to_a_deleted_conversation_starts_a_session(history):
    imported_earlier(history, GOAL)
    history.store.delete(OWNER, [history.sessions()[0].id])
    last = json.loads((SAMPLES / GOAL).read_text().splitlines()[-1])
    later = Claude(last["sessionId"], history.store.now() + 10**12)
    later.last = last["uuid"]
    with (history.folder / GOAL).open("ab") as file:
        file.write(dumped(later.turn("new").rows))
    history.read()

    assert history.parents() == {"new": None}


@pytest.mark.parametrize("moved", [False, True], ids=["in place", "moved"])
@pytest.mark.parametrize("secret", ["They pass now.", "the payment step", "Why is checkout", "make lint"])
def test_what_redact_took_out_comes_back_in_no_run(kept, secret, moved):
    imported_earlier(kept, GOAL, SPLIT, HOOKS)
    (sealed,) = reredact_history(kept.store, OWNER, Redactor(secrets=[secret]).text).changed
    before = kept.store.get_run(OWNER, sealed), len(kept.calls())
    if moved:
        move(kept)

    for reparse in (False, True):
        assert counts(kept.read(reparse=reparse, batch_bytes=1))["redacted"]
        assert secret not in repr(kept.everything())
        assert (kept.store.get_run(OWNER, sealed), len(kept.calls())) == before


@pytest.mark.parametrize("secret", ["pass now", "the payment", "checkout"])
def test_a_secret_that_the_settings_no_longer_name_does_not_come_back(history, tmp_path, secret):
    imported_earlier(history, GOAL, SPLIT)
    for run in history.runs():  # as if it had been in the settings when the logs were imported
        history.store.rewrite(OWNER, run.id, Redactor(secrets=[secret]).text)

    assert counts(history.read(batch_bytes=1))["redacted"]
    assert secret not in repr(history.everything())
    assert len(history.calls()) == 1

    history.read(reparse=True)  # which is asked to apply today's settings
    assert reading(history) == fresh_reading(history, tmp_path)


def test_a_run_whose_secret_is_still_known_is_corrected(history):
    imported_earlier(history, GOAL)
    history.configure(redactor=Redactor(secrets=["pass now"]))
    history.store.rewrite(OWNER, history.runs()[0].id, history.destination.redactor.text)
    history.read()

    assert [answer for _, answer, _ in history.turns()] == ["It is 1.", "They [REDACTED]."]


def test_a_turn_that_went_on_from_a_withdrawn_run_follows_the_corrected_one(kept):
    imported_earlier(kept, SPLIT)
    at = kept.runs()[-1].finished_at + 1000
    ours = start_turn(kept.store, kept.sessions()[0], at=at, prompt="ours")
    assert kept.store.mark_dispatched(OWNER, ours.id, LEASE) and kept.store.cut_over(OWNER, ours.id)
    finish(kept.store, ours.id, at=at + 1000)
    kept.read()

    joined = "Why is checkout slow?\n\nOnly the payment step."
    assert (kept.parents(), kept.leaves()) == ({joined: None, "ours": joined}, ["ours"])


def test_a_stale_copy_neither_shortens_a_run_nor_brings_back_its_twin(history, tmp_path):
    imported_earlier(history, SPLIT)
    (stale := tmp_path / "stale").write_text("".join((SAMPLES / SPLIT).read_text().splitlines(keepends=True)[:3]))
    history.read(stale)
    assert "It retries three times." in repr(history.turns())

    history.read()
    history.read(stale.rename(tmp_path / "another"))
    assert [answer for _, answer, _ in history.turns()] == ["It retries three times."]
