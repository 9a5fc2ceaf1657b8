"""Reads over HTTP with a token, against the floor and against a history of 1,000 runs."""

import json
import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from turnlog import Code, TurnlogError, open_store
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.filters import Match
from turnlog.model.queries import RunFilter, Window
from turnlog.storage.sql.search import PREFIX_SECONDS

from . import servers
from .cases import CALL_GROUPS, CALLS, GET, GROUPS, LIST, PREFIX, TRANSCRIPT, WORD, WORDS, cases
from .figures import Figure, p99
from .history import BLOCK
from .text import WIDEST_STEM
from .wire import HANDSHAKE, MODERN

_TARGETS = {
    LIST: 2.5,
    GET: 2.5,
    CALLS: 2.5,
    WORD: 3.5,
    WORDS: 5,
    GROUPS: 15,
    CALL_GROUPS: 25,
    TRANSCRIPT: 3,
    PREFIX: None,
}
_TYPICAL_PAGE_TARGET = 2
_P99_TARGET, _GROWTH_TARGET = 5, 1.5
_PAGES = (LIST, GET, CALLS)
_SMALL = "small"
_KILOBYTES_TARGET = 13 * 1.2
"""For each run: a fifth more than 0.1.0 took."""


def _constants(wire, asked):
    """Every reply, and for each case the floor's requests for the same ones."""
    replies, requests = [], []
    for case in asked:
        requests.append([{"number": len(replies) + place} for place in range(len(case.arguments))])
        replies += [wire.call(case.tool, **arguments) for arguments in case.arguments]
        rows = ("toolCalls",) if case.kind == CALLS else ("runs", "groups")
        if case.finds_none != ([] in map(replies[-1].get, rows)):
            raise AssertionError(f"{case.name} gave {replies[-1]}")
    return replies, requests


def _sample(bench):
    """The cases, and the seconds of each by server and protocol. Every round asks every case once."""
    with ExitStack() as stack:
        large, small = (
            stack.enter_context(servers.turnlog(servers.home_on(bench.folder(), bench.store(runs)))).wire
            for runs in (bench.size.runs, BLOCK)
        )
        asked, alike = cases(bench.size.runs, large), cases(BLOCK, small)
        replies, constants = _constants(large, asked)
        (file := bench.folder() / "replies.json").write_text(json.dumps(replies))
        floor = stack.enter_context(servers.floor(file.parent, "--replies", str(file))).wire
        seconds = [defaultdict(list) for _ in asked]
        for turn in range(-1, bench.size.requests):
            for case, twin, constant, taken in zip(asked, alike, constants, seconds, strict=True):
                place = turn % len(constant)
                requests = {MODERN: (large, case.tool, case.arguments[place], MODERN)}
                requests["floor", MODERN] = (floor, "reply", constant[place], MODERN)
                if case.kind in _PAGES:
                    requests[_SMALL] = (small, case.tool, twin.arguments[place], MODERN)
                if turn % 4 == 0:  # only medians are taken of these
                    requests[HANDSHAKE] = (large, case.tool, case.arguments[place], HANDSHAKE)
                    requests["floor", HANDSHAKE] = (floor, "reply", constant[place], HANDSHAKE)
                for key, (wire, *request) in requests.items():
                    took, _ = wire.timed(*request)
                    taken[key] += [took] * (turn >= 0)
    return list(zip(asked, seconds, strict=True))


def _compared(sampled, kind, key, baseline, target, summary=statistics.median):
    """Each case of that kind, the best first."""
    found = [
        Figure(case.name, summary(taken[key]), "s", statistics.median(taken[baseline]), target)
        for case, taken in sampled
        if case.kind == kind
    ]
    return sorted(found, key=lambda figure: figure.score)


def _as(work, figure):
    return Figure(f"{work} ({figure.work})", figure.value, "s", figure.baseline, figure.target)


def _on_disk(bench):
    folder = Path(bench.store(bench.size.runs).removeprefix("sqlite:///")).parent
    # The reserve for a full disk is no run's.
    files = (path for path in folder.rglob("*") if path.is_file() and "reserve" not in path.name)
    kilobytes = sum(path.stat().st_size for path in files) / 1000
    return Figure("On disk for each run", kilobytes / bench.size.runs, "kB", target=_KILOBYTES_TARGET)


def _worst_prefix(bench):
    with closing(open_store(bench.store(bench.size.runs))) as store:
        began, outcome = time.perf_counter(), "answered"
        try:
            store.list_runs(LOCAL_OWNER, RunFilter(query=WIDEST_STEM, match=Match.PREFIX), Window(limit=20), count=True)
        except TurnlogError as error:
            if error.code is not Code.LIMIT_EXCEEDED:
                raise
            outcome = "stopped"
        took = time.perf_counter() - began
    return Figure(f"{PREFIX}, of 2,000 words ({outcome})", took, "s", target=1.1 * PREFIX_SECONDS)


def figures(bench):
    yield _on_disk(bench)
    sampled = _sample(bench)
    for kind, target in _TARGETS.items():
        modern = _compared(sampled, kind, MODERN, ("floor", MODERN), target)
        if bench.verbose:
            print(*(_as(kind, figure) for figure in modern), sep="\n", file=sys.stderr)
        typical = modern[len(modern) // 2]
        yield _as(f"{kind}, typical", replace(typical, target=_TYPICAL_PAGE_TARGET) if kind in _PAGES else typical)
        yield _as(f"{kind}, worst", modern[-1])
        older = _compared(sampled, kind, HANDSHAKE, ("floor", HANDSHAKE), target)
        yield _as(f"{kind}, worst on {HANDSHAKE}", older[-1])
        if kind in _PAGES:
            yield _as(f"{kind}, worst p99", _compared(sampled, kind, MODERN, ("floor", MODERN), _P99_TARGET, p99)[-1])
            yield _as(f"{kind}, worst against 1,000 runs", _compared(sampled, kind, MODERN, _SMALL, _GROWTH_TARGET)[-1])
    yield _worst_prefix(bench)
