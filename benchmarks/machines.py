"""Three servers on one PostgreSQL, with a stand-in agent. A is only the endpoint; B and C each have a workspace."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

from tests.support import postgres, standin
from tests.support.stores import LEASE, OWNER, finish, start_turn
from turnlog.storage.open import open_store

from . import servers
from .figures import Figure, medians, timed

_CLIENTS = 8


def _home(bench, name, url, launches):
    """Its agent writes a line to the pipe `launches` as its first act."""
    home = servers.home_on(bench.folder(), url, machine=name)
    home.config["workspaces"] = {} if name == "a" else {name: {"path": home.shop}}
    command = ["sh", "-c", 'echo > "$0"; exec "$@"', str(launches), *standin.command(home.root / "standin")]
    home.config["providers"]["announcing"] = {"protocol": "acp", "command": command}
    return home


def _until_launch(pool, pipe, wire, workspace):
    began = time.perf_counter()
    turn = pool.submit(wire.turn, "SAY ok", "announcing", workspace=workspace)
    turn.add_done_callback(lambda done: done.exception() and os.write(pipe, b"!"))
    os.read(pipe, 1)
    took = time.perf_counter() - began
    turn.result()
    return took


def _send_twice(wires, numbers):
    """Each submit goes to two different servers, and the second waits for the end."""
    for number in numbers:
        submit = {"prompt": f"SAY {number}", "workspace": "bc"[number % 2], "operationId": f"twice-{number}"}
        first = wires[number % 3].start(**submit)
        second = wires[(number + 1) % 3].turn(**submit)
        assert (second["id"], second["result"]) == (first["id"], str(number)), second


def _crowd(pool, fleet, homes, turns):
    wires = [[server.connect() for server in fleet] for _ in range(_CLIENTS)]
    shares = [range(first, turns, _CLIENTS) for first in range(_CLIENTS)]
    cpu = sum(server.cpu() for server in fleet)
    took = timed(lambda: list(pool.map(_send_twice, wires, shares)))
    cpu = sum(server.cpu() for server in fleet) - cpu
    received = Counter(prompt for home in homes for prompt in home.prompts())
    wrong = sum(received[f"SAY {number}"] != 1 for number in range(turns))
    yield Figure(f"PostgreSQL, {turns:,} turns, each sent twice: not dispatched exactly once", wrong, "", target=0)
    yield Figure("The same: turns a second", turns / took, "")
    yield Figure("The same: the three servers' own CPU a turn", cpu / turns, "s")


def _locked_steps(store):
    run = start_turn(store)
    store.get_dispatch(OWNER, run.id)
    store.mark_dispatched(OWNER, run.id, LEASE)
    store.cut_over(OWNER, run.id)
    finish(store, run.id, result="Done")


def figures(bench):
    os.mkfifo(launches := bench.folder() / "launches")
    with ExitStack() as stack:
        stack.callback(os.close, pipe := os.open(launches, os.O_RDWR))
        database = stack.enter_context(postgres.Server(durable=True))
        url = stack.enter_context(database.database())
        homes = [_home(bench, name, url, launches) for name in "abc"]
        token = servers.new_token(homes[0])
        a, b, c = (stack.enter_context(servers.turnlog(home, token)) for home in homes)
        alone = stack.enter_context(servers.turnlog(_home(bench, "b", None, launches)))
        pool = stack.enter_context(ThreadPoolExecutor(_CLIENTS))
        launching = (partial(_until_launch, pool, pipe, server.wire, "b") for server in (a, b, alone))
        across, same, on_sqlite = medians(6 * bench.size.starts, *launching)
        yield Figure("PostgreSQL, from submit on A to launch on B, against B alone", across, "s", same, 2)
        yield Figure("The same, against one machine on SQLite", across, "s", on_sqlite, 2)
        yield from _crowd(pool, (a, b, c), homes, bench.size.turns // 2)
        with closing(open_store(stack.enter_context(database.database()))) as store:
            (writes,) = medians(bench.size.requests, partial(timed, _locked_steps, store))
        yield Figure("PostgreSQL, the six steps of one turn that take the owner's lock", writes, "s")
