"""The space that is set aside for deleting. `tests/reliability` has it on a disk that is really full."""

from contextlib import closing

import pytest

from tests.support.stores import OWNER, T0, add_run, whole_run
from turnlog.capabilities.history.upkeep.retention import Retention, prune
from turnlog.model.errors import Code
from turnlog.storage.contract import StorageFull
from turnlog.storage.open import open_store
from turnlog.storage.sql.engines.reserve import Reserve


@pytest.fixture
def nearly_full(monkeypatch):
    return lambda: monkeypatch.setattr(Reserve, "free_bytes", lambda self: 100_000)


def test_it_is_lent_only_on_a_full_disk_and_taken_back_by_the_last_to_need_it(store, url, files, nearly_full):
    def held():
        return (files / "reserve").stat().st_size

    with store.making_room():
        assert held() > 500_000
    nearly_full()
    with store.making_room():
        with closing(open_store(url)) as other, other.making_room():
            assert held() == 0
        assert held() == 0
    assert held() > 500_000


def test_it_grows_with_the_database_and_a_full_disk_gets_back_what_is_deleted(url, files, tmp_path, nearly_full):
    with closing(open_store(url)) as store:
        store.record(OWNER, [whole_run(f"run_{at}", at=T0 + at, prompt="word " * 3000) for at in range(200)])
    size = (tmp_path / "turnlog.db").stat().st_size
    assert (files / "reserve").stat().st_size > 0.6 * size
    nearly_full()
    with closing(open_store(url)) as store:
        store.delete(OWNER, [f"run_{at}" for at in range(199)])
        assert (tmp_path / "turnlog.db").stat().st_size < size / 2


def test_prune_deletes_what_there_is_room_for_first_and_names_what_there_never_is(store, monkeypatch):
    for place, name in enumerate(("run_huge", "run_large", "run_small", "run_tiny")):
        add_run(store, name, at=T0 + place)
    delete, needs, gone = store.delete, {"run_huge": 9, "run_large": 2, "run_small": 0, "run_tiny": 0}, []

    def as_room_allows(owner, ids):
        if max(needs[name] for name in ids) > len(gone):
            raise StorageFull(Code.STORAGE_UNAVAILABLE, "The disk is full.")
        gone.extend(ids)
        return delete(owner, ids)

    monkeypatch.setattr(store, "delete", as_room_allows)
    pruned = prune(store, OWNER, Retention(max_age=0))
    assert (gone, pruned.runs, list(pruned.kept)) == (["run_small", "run_tiny", "run_large"], 3, ["run_huge"])
