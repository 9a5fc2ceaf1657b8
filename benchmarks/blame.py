"""Blame over HTTP, on a file that 200 runs touched. They are added to the large history, and deleted again."""

import difflib
import json
import random
import statistics
from contextlib import ExitStack, closing

from turnlog.model.access import LOCAL_OWNER
from turnlog.model.ids import Prefix, derived_id
from turnlog.model.records import Change, FileChange, Part, Receipt, Run, Session
from turnlog.model.states import RunStatus
from turnlog.model.updates import Append, RunEnd, RunUpdate
from turnlog.storage.imports import Arrival
from turnlog.storage.open import open_store

from . import servers
from .figures import Figure
from .history import END, STEP
from .text import code, prose
from .wire import MODERN

_PATH, _RUNS, _TARGET = "src/ledger.py", 200, 50
_OTHER_FILES = 3
_BY_HAND = "the_last_line = typed(by, hand)"


def _new_lines(draw, count):
    return [f"    {prose(draw, 40)[:60].replace(chr(10), ' ')} = {draw.getrandbits(48):012x}" for _ in range(count)]


def _diff(path, before, after):
    hunks = difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")
    return "\n".join([f"diff --git a/{path} b/{path}", *hunks, ""])


def _history():
    """The file's last lines, and the runs. Each has a session, replaces 2 lines with 6, and adds three other files."""
    draw, lines, arrivals = random.Random(0), [], []
    for number in range(_RUNS):
        at, start = END - (_RUNS - number) * STEP + 1, draw.randrange(len(lines) + 1)
        before, lines = lines, [*lines[:start], *_new_lines(draw, 6), *lines[start + 2 :]]
        others = {f"src/part{number}_{each}.py": code(draw, 1500).split("\n") for each in range(_OTHER_FILES)}
        diff = _diff(_PATH, before, lines) + "".join(_diff(path, [], text) for path, text in others.items())
        session = Session(id=derived_id(Prefix.SESSION, at, "blame"), created_at=at, updated_at=at, provider="claude")
        fields = {"trigger": "subagent", "workspace": "shop", "session_id": session.id, "created_at": at}
        run = Run(id=derived_id(Prefix.RUN, at, "blame"), status=RunStatus.RUNNING, **fields)
        receipt = Receipt(files=tuple(FileChange(path, Change.MODIFIED) for path in (_PATH, *others)))
        end = RunEnd(status=RunStatus.COMPLETED, finished_at=at, receipt=receipt)
        texts = {"prompt": prose(draw, 120), "appends": (Append(Part.DIFF, 0, diff),)}
        arrivals.append(Arrival(RunUpdate(run_id=run.id, at=at, opened=run, end=end, **texts), session, replaces=False))
    return lines, arrivals


def figures(bench):
    (lines, arrivals), url = _history(), bench.store(bench.size.runs)
    with ExitStack() as stack:
        store = stack.enter_context(closing(open_store(url)))
        stack.callback(store.delete, LOCAL_OWNER, [each.session.id for each in arrivals])
        store.imports.commit(LOCAL_OWNER, "", arrivals, [], [])
        home = servers.home_on(bench.folder(), url)
        (home.shop / _PATH).parent.mkdir()
        (home.shop / _PATH).write_text("\n".join([*lines, _BY_HAND]))
        ours = stack.enter_context(servers.turnlog(home)).wire
        places = random.Random(0).sample(range(len(lines)), bench.size.requests)
        asked = [{"path": _PATH, "line": place + 1} for place in [*places, *[len(lines)] * len(places)]]
        replies = [ours.call("list", **each) for each in asked]
        if not any(reply["runs"] for reply in replies):
            raise AssertionError(f"blame gave {replies[0]}")
        (file := bench.folder() / "replies.json").write_text(json.dumps(replies))
        floor = stack.enter_context(servers.floor(file.parent, "--replies", str(file))).wire
        pairs = [
            (ours.timed("list", each, MODERN)[0], floor.timed("reply", {"number": number}, MODERN)[0])
            for number, each in enumerate(asked)
        ]
    for whose, part in (("a run's", pairs[: len(places)]), ("a person's", pairs[len(places) :])):
        took, baseline = map(statistics.median, zip(*part, strict=True))
        yield Figure(f"Blame of {whose} line, in a file that {_RUNS} runs touched", took, "s", baseline, _TARGET)
