"""How often blame is right: a repository's commits are played as runs or by hand, squashed, and then asked about.

python -m benchmarks.authorship [REPOSITORY] [--to COMMIT] [--seed N]

A third are delegated runs, with real snapshots, and a third imported ones. Both make an edit for each hunk and a write
for each new file. The truth is `git blame -w -M -C` in the original. That traces a line that was copied from another
file back to that one, so the run that put it into this file, as git says without -C, is right too.
"""

import argparse
import json
import random
import re
import shlex
import sys
import tempfile
from collections import Counter
from contextlib import closing
from functools import cache, partial
from pathlib import Path

from tests.capabilities.history.asking import TESTER
from tests.capabilities.subagents.files.machine import LocalMachine, sh
from tests.support import stores
from turnlog.capabilities.history.query.blame.replay import Unknown
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.texts.diff_pages import parsed
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.clock import wall_clock
from turnlog.model.errors import TurnlogError
from turnlog.model.records import Change, Part, Receipt, ToolKind
from turnlog.model.updates import Append
from turnlog.storage.open import open_store

KINDS = HAND, DELEGATED, IMPORTED = "by hand", "delegated", "imported"
_COMMIT_OF_LINE = re.compile(r"^([0-9a-f]{40,64}) \d+ \d+", re.MULTILINE)


def _calls(patch):
    """As an agent makes them. It renames and deletes through the shell, which shows no lines."""
    for file in parsed(patch):
        hunks = []
        for line in file.lines:
            hunks += [[]] if line.kind == "hunk" else []
            if hunks and line.kind in ("added", "removed", "same"):
                hunks[-1].append(line)
        for hunk in hunks if file.change is not Change.DELETED else ():
            old, new = ("\n".join(line.text for line in hunk if line.kind != out) for out in ("added", "removed"))
            call = {"kind": ToolKind.EDIT, "paths": (file.path,), "at": wall_clock()}
            if file.change is Change.ADDED:
                yield call | {"arguments": json.dumps({"content": new}), "result": "File created successfully"}
            else:
                yield call | {"arguments": json.dumps({"old_string": old, "new_string": new})}


def _play(machine, commit, kind):
    """The id of the run, if it is one."""
    checkout = f"git read-tree -u --reset {commit}"
    calls = [] if kind == HAND else list(_calls(machine.sh(f"git diff --no-ext-diff -M $(git write-tree) {commit}")))
    if kind == DELEGATED:
        turn = machine.begin()
        turn.agent(checkout)
        changes = machine.files.close(turn.run, turn.timeline)
        end = stores.an_end(at=wall_clock(), receipt=Receipt(files=changes.files, warnings=changes.warnings))
        made = tuple(stores.a_call(turn.run.id, **each) for each in calls)
        return stores.update(
            machine.store, turn.run.id, calls=made, appends=(Append(Part.DIFF, 0, changes.diff),), end=end
        ).id
    machine.sh(checkout)
    fields = {"trigger": "import", "folder": str(machine.folder), "at": wall_clock()}
    return stores.add_run(machine.store, calls=calls, **fields).id if kind == IMPORTED else None


def _commits_of(folder, last, path, option=""):
    options = " ".join(filter(None, ("-w -M", option, "--first-parent --porcelain")))
    return _COMMIT_OF_LINE.findall(sh(folder, f"git blame {options} {last} -- {shlex.quote(path)}"))


def measure(repository, last, seed, scratch, store, report=lambda line: None):
    """Counts of the lines at `last`, by how their commit was played and what blame says."""
    machine, draw = LocalMachine(scratch, store=store), random.Random(seed)
    machine.sh(f"git init -q --template=; git fetch -q {shlex.quote(str(repository))} {shlex.quote(last)}")
    commits = machine.sh("git rev-list --reverse --first-parent FETCH_HEAD").split()
    kinds = {commit: draw.choice(KINDS) for commit in commits}
    runs = {commit: _play(machine, commit, kinds[commit]) for commit in commits}
    machine.sh("git commit -qm Squashed")
    queries = Queries(machine.store, None, Redactor(), workspaces=lambda: {"shop": machine.folder})
    counts = Counter({"commits": len(commits)})
    for path in filter(None, machine.sh("git ls-files -z").split("\0")):
        try:
            lines = queries.blame(TESTER, (), path).lines
        except TurnlogError:  # it is binary, or a link
            continue
        followed = _commits_of(machine.folder, commits[-1], path, "-C")
        in_file = cache(partial(_commits_of, machine.folder, commits[-1], path))
        for place, (line, commit) in enumerate(zip(lines, followed, strict=False)):
            said = "common" if line.author is Unknown.COMMON else "unknown"
            if line.run:
                if line.run.id != runs[commit] and line.run.id == runs[in_file()[place]]:
                    commit = in_file()[place]
                    counts["copied"] += 1
                said = "right" if line.run.id == runs[commit] else "wrong"
            counts[kinds[commit], said] += 1
            if said == "wrong" or (said == "unknown" and runs[commit]):
                credited = next((each[:7] for each in runs if line.run and runs[each] == line.run.id), "")
                report(f"{said}\t{kinds[commit]}\t{commit[:7]}\t{credited}\t{path}:{line.number}\t{line.text.strip()}")
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", nargs="?", type=Path, default=Path())
    parser.add_argument("--to", default="HEAD", help="the last commit to play")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="show each line that was missed, on stderr")
    options = parser.parse_args()
    repository = options.repository.resolve()
    last = sh(repository, f"git rev-parse --verify {shlex.quote(options.to)}")
    with (
        tempfile.TemporaryDirectory(prefix="turnlog-bench-") as scratch,
        closing(open_store(f"sqlite:///{scratch}/turnlog.db")) as store,
    ):
        report = (lambda line: print(line, file=sys.stderr)) if options.verbose else lambda line: None
        counts = measure(repository, last, options.seed, Path(scratch).resolve(), store, report)
    print(f"{counts['commits']:,} commits, to {last[:7]}. {counts['copied']:,} lines are right only without -C.\n")
    print("| Played | Too common | Distinctive | The right run | Another run | Unknown |\n|---|--:|--:|--:|--:|--:|")
    for kind in KINDS:
        told = [counts[kind, said] for said in ("right", "wrong", "unknown")]
        shares = " | ".join(f"{each:,} ({each / (sum(told) or 1):.1%})" for each in told)
        print(f"| {kind} | {counts[kind, 'common']:,} | {sum(told):,} | {shares} |")


if __name__ == "__main__":
    main()
