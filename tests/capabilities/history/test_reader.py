import threading

import anyio.to_thread

from tests.support.stores import add_run, finish, open_run
from turnlog.capabilities.history.query.signals import Signals
from turnlog.storage.contract import EVERYTHING


async def test_no_read_touches_the_store_on_the_event_loop(store, ask, monkeypatch):
    threads, list_runs = [], store.list_runs
    monkeypatch.setattr(store, "list_runs", lambda *a, **k: threads.append(threading.get_ident()) or list_runs(*a, **k))
    run = add_run(store)
    await ask.list()
    await ask.get(ids=[run.id])
    assert len(threads) == 2 and threading.get_ident() not in threads


async def test_a_signal_is_remembered_and_wakes_only_its_own_subscribers(store):
    signals, mine, other = Signals(store), open_run(store), open_run(store)
    with signals.subscribe(mine.id) as changes, signals.subscribe() as everything:
        await anyio.to_thread.run_sync(finish, store, mine.id)
        assert await everything.wait(30)
        assert await changes.wait(30)
    signals.close()
    with signals.subscribe("run_quiet") as changes:
        signals.send(other.id)
        assert not await changes.wait(0.02)
        threading.Thread(target=signals.send, args=(EVERYTHING,)).start()
        assert await changes.wait(30)
    signals.close()
    assert not signals._subscriptions
