import threading
from contextlib import nullcontext
from dataclasses import replace

import anyio
import pytest

from tests.support.contract import contents, refused
from tests.support.stores import (
    OWNER,
    T0,
    a_job,
    a_session,
    add_run,
    add_turn,
    open_run,
    run_ids,
    start_turn,
    whole_run,
)
from turnlog.capabilities.history.upkeep import retention
from turnlog.capabilities.history.upkeep.retention import (
    Pruned,
    Retention,
    SessionFiles,
    enforce,
    enforce_forever,
    prune,
)
from turnlog.model.clock import DAY, HOUR
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import WALKED_ROWS
from turnlog.model.records import Worktree
from turnlog.model.turns import JobKind
from turnlog.storage.folders import StateFolder
from turnlog.storage.memory import MemoryStore

WEEK = Retention(max_age=7 * DAY)
OLD = T0 - 30 * DAY


@pytest.fixture
def files(tmp_path):
    state = StateFolder(tmp_path / "state")
    return SessionFiles(
        state, deleting=lambda *_: nullcontext(), forget=lambda session: (state.sessions / session.id).rmdir()
    )


def old_session(store, name, machine_id, *, worktree=False):
    add_turn(store, a_session(name, at=OLD, machine_id=machine_id), f"run_{name}", at=OLD)
    if worktree:
        store.set_worktree(OWNER, name, Worktree("/w", "b", "c"))


def own_session(store, name, files):
    old_session(store, name, files.state.machine_id(), worktree=True)
    (files.state.sessions / name).mkdir(parents=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, Retention()),
        (" All ", Retention()),
        ("90d", Retention(max_age=90 * DAY)),
        ("1.5 gb", Retention(max_bytes=1_500_000_000)),
        ("2MiB, 12h", Retention(12 * HOUR, 2 << 20)),
        ("0B", Retention(max_bytes=0)),
    ],
)
def test_a_retention_is_an_age_a_size_or_both(text, expected):
    assert Retention.parse(text) == expected


@pytest.mark.parametrize("text", ["90", "6m", "5G", "-1d", "1d, 2d", "90d,", "5XB", "soon"])
def test_a_retention_that_could_be_misread_is_refused(text):
    with refused(Code.INVALID_REQUEST):
        Retention.parse(text)


def test_age_counts_from_a_sessions_last_use(store):
    add_turn(store, a_session("ses_old", at=OLD), at=OLD, prompt="12345", result=None)
    add_turn(store, a_session("ses_used", at=OLD), "run_a", at=OLD)
    add_turn(store, "ses_used", "run_b")
    add_run(store, at=T0 - 7 * DAY, took=0)
    add_run(store, "run_c", at=T0 - 7 * DAY, took=1)
    add_run(store, "run_theirs", at=OLD, owner="other")
    assert prune(store, OWNER, Retention()) == Pruned()
    assert prune(store, OWNER, WEEK) == Pruned(sessions=1, runs=2, size=5)
    assert (run_ids(store), run_ids(store, owner="other")) == (["run_a", "run_c", "run_b"], ["run_theirs"])


def test_size_deletes_the_oldest_until_the_rest_fits_and_a_dry_run_says_the_same(store):
    count = 2 * WALKED_ROWS + 10
    store.record(OWNER, [whole_run(f"run_{place:03}", at=OLD + place // 3, prompt="x" * 10) for place in range(count)])
    limit, expected = Retention(max_bytes=30), Pruned(runs=count - 3, size=10 * (count - 3))
    listed = []
    assert prune(store, OWNER, limit, dry_run=True, on_deleted=lambda each: listed.append(each.id)) == expected
    before = run_ids(store)
    assert prune(store, OWNER, limit) == expected
    assert (listed, run_ids(store)) == (before[:-3], before[-3:])
    assert prune(store, OWNER, limit) == Pruned()


def test_a_workspace_is_weighed_and_deleted_by_itself(store):
    for place, workspace in enumerate(("blog", "shop", None, "shop")):
        add_run(store, f"run_{place}", at=OLD + place, workspace=workspace, prompt="x" * 10)
    prune(store, OWNER, Retention(max_bytes=10), workspaces=["shop"])
    assert run_ids(store) == ["run_0", "run_2", "run_3"]
    prune(store, OWNER, Retention(), workspaces=["shop", "blog"])
    assert run_ids(store) == ["run_2"]


def test_live_runs_and_unapplied_work_stay(store, files):
    own_session(store, "ses_unapplied", files)
    own_session(store, "ses_live", files)
    start_turn(store, "ses_live", at=OLD)
    open_run(store, at=OLD)
    old_session(store, "ses_far", "mac_far", worktree=True)
    old_session(store, "ses_applying", "mac_far")
    store.add_job(OWNER, a_job("ses_applying", machine_id="mac_far"))
    before = contents(store)

    def refuse(owner, session):
        raise TurnlogError(Code.CONFLICT, "It has unapplied work.")

    for given in (replace(files, deleting=refuse), None):
        pruned = prune(store, OWNER, Retention(0, 0), files=given)
        assert (pruned.runs, set(pruned.kept)) == (0, {"ses_unapplied", "ses_far", "ses_applying"})
    assert contents(store) == before


def test_a_sessions_files_go_with_it_but_not_in_a_dry_run(store, files):
    own_session(store, "ses_own", files)
    old_session(store, "ses_far", "mac_far")
    store.add_job(OWNER, a_job("ses_far", kind=JobKind.DIFF, machine_id="mac_far"))
    assert prune(store, OWNER, WEEK, files=files, dry_run=True).sessions == 2
    assert (files.state.sessions / "ses_own").exists()
    assert prune(store, OWNER, WEEK, files=files).sessions == 2
    assert [*files.state.sessions.iterdir(), *files.notes.iterdir(), *run_ids(store)] == []


def test_a_session_that_is_resumed_meanwhile_keeps_its_rows_and_files(store, files):
    own_session(store, "ses_a", files)
    own_session(store, "ses_b", files)

    def resume_both(owner, session):
        start_turn(store, "ses_a")
        add_turn(store, "ses_b")
        return nullcontext()

    assert prune(store, OWNER, WEEK, files=replace(files, deleting=resume_both)) == Pruned()
    assert (len(run_ids(store)), len(list(files.state.sessions.iterdir()))) == (4, 2)


def test_files_that_could_not_be_removed_go_with_the_next_prune(store, files, caplog):
    own_session(store, "ses_a", files)
    own_session(store, "ses_b", files)
    (obstacle := files.state.sessions / "ses_a" / "file").touch()
    assert prune(store, OWNER, WEEK, files=files).sessions == 2
    assert "ses_a" in caplog.text
    obstacle.unlink()
    prune(store, OWNER, WEEK, files=files)
    assert [*files.state.sessions.iterdir(), *files.notes.iterdir()] == []


def test_a_limit_holds_for_each_owner_by_itself(store):
    for owner in "abc":
        for place in range(2):
            add_run(store, f"run_{place}", at=OLD + place, owner=owner, prompt="x" * 10)
    enforce(store, Retention(max_bytes=0), owner="c")
    enforce(store, Retention(max_bytes=10))
    assert [run_ids(store, owner=owner) for owner in "abc"] == [["run_1"], ["run_1"], []]


def test_the_setting_compacts_a_large_history_only_when_much_was_deleted(clock, monkeypatch):
    store, compacted = MemoryStore(clock), []
    monkeypatch.setattr(store, "compact", lambda: compacted.append(len(run_ids(store))))
    store.record(OWNER, [whole_run(at=OLD + place, prompt="x") for place in range(1300)])
    for left in (1299, 1100, 1001, 1000, 1000):
        enforce(store, Retention(max_bytes=left))
    assert compacted == [1100, 1000]


@pytest.mark.anyio
async def test_retention_goes_on_after_a_failure(clock, monkeypatch, caplog):
    compacted = threading.Event()

    class Flaky(MemoryStore):
        down = True

        def footprints(self, *arguments):
            if self.down:
                self.down = False
                raise TurnlogError(Code.STORAGE_UNAVAILABLE, "It is down.")
            return super().footprints(*arguments)

        def compact(self):
            compacted.set()

    store = Flaky(clock)
    add_run(store, at=OLD)
    monkeypatch.setattr(retention, "INTERVAL", 1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(enforce_forever, store, WEEK)
        assert await anyio.to_thread.run_sync(compacted.wait, 60)
        tasks.cancel_scope.cancel()
    assert run_ids(store) == []
    assert "It is down." in caplog.text
