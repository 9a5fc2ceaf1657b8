"""What holds for every method of the contract."""

import inspect

import pytest

from tests.support.contract import CALLS, READS, WRITES, contents, outcome, populate, refused
from tests.support.stores import OWNER, T0, SetClock, add_run, open_run
from turnlog.model.errors import Code
from turnlog.storage.contract import Store
from turnlog.storage.memory import MemoryStore

OTHER = "someone else"


def test_every_method_that_takes_an_owner_is_covered():
    methods = {
        name: each
        for name, each in inspect.getmembers(Store)
        if name in Store.__abstractmethods__ or (inspect.isfunction(each) and not name.startswith("_"))
    }
    scoped = {
        name for name, each in methods.items() if callable(each) and "owner" in inspect.signature(each).parameters
    }
    assert scoped == set(CALLS)
    assert set(methods) - scoped == {
        "backfill",
        "needs_backfill",
        "owners",
        "find_damage",
        "making_room",
        "compact",
        "auth",
        "imports",
        "now",
        "subscribe",
        "close",
    }


def test_another_owner_sees_and_changes_nothing(store):
    populate(store)
    before = contents(store)
    empty = MemoryStore(SetClock())
    for name, call in CALLS.items():
        assert outcome(call, store, OTHER) == outcome(call, empty, OTHER), name
    assert contents(store) == before
    for name, read in READS.items():
        assert outcome(read, store, OWNER) != outcome(read, empty, OWNER), f"{name} had nothing to leak"


def test_owners_may_use_the_same_ids_keys_and_digests(store):
    populate(store)
    before = contents(store), [read(store, OWNER) for read in READS.values()]
    populate(store, OTHER)
    assert (contents(store, OTHER), [read(store, OTHER) for read in READS.values()]) == before
    for write in reversed(WRITES.values()):
        outcome(write, store, OTHER)
    assert contents(store, OTHER) != before[0]
    assert (contents(store), [read(store, OWNER) for read in READS.values()]) == before


@pytest.mark.parametrize("name", WRITES)
def test_a_write_repeated_after_a_lost_acknowledgement_changes_nothing_more(store, clock, name):
    populate(store)
    before = contents(store)
    first = WRITES[name](store, OWNER)
    after = contents(store)
    assert after != before

    clock.now += 50
    again = WRITES[name](store, OWNER)

    assert contents(store) == after
    if name == "admit_turn":
        assert (again.run, again.session, again.replayed) == (first.run, first.session, True)
    elif name in ("delete", "rewrite", "rewrite_requests"):
        assert first and not again
    else:
        assert again == first


def test_a_closed_store_refuses_every_call(store):
    populate(store)
    store.close()
    store.close()
    for call in CALLS.values():
        with refused(Code.STORAGE_UNAVAILABLE):
            call(store, OWNER)
    for call in (store.owners, store.compact, lambda: store.subscribe(print)):
        with refused(Code.STORAGE_UNAVAILABLE):
            call()


def test_owners_lists_those_with_runs(store):
    add_run(store, "run_1", owner="b")
    open_run(store, "run_2", owner="a")
    open_run(store, "run_3", owner="B")
    outcome(WRITES["announce"], store, "has no runs")
    assert store.owners() == ["B", "a", "b"]
    assert store.owners(live=True) == ["B", "a"]


def test_now_is_the_stores_clock(store, clock):
    clock.now += 7
    assert store.now() == T0 + 7
