"""What a receipt adds to a turn, against one `git status` of the same repository.

Each round times `git status`, then both snapshots and the patch of a new session's first turn, in which three
files change. The figures are medians.

And what a session's receipts and diffs keep on disk, which must grow with what its turns changed.
"""

import os
import random
import statistics
import subprocess
import time

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.files import Files
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.events import Called
from turnlog.model.records import Run, ToolCall, Trigger
from turnlog.model.states import CallStatus, RunStatus
from turnlog.storage.folders import StateFolder
from turnlog.storage.memory import MemoryStore

from . import servers
from .figures import MB, Figure, timed

PER_FOLDER = 50
LONG_AGO = (1_600_000_000, 1_600_000_000)


def git(folder, *arguments):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    settings = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def source(folder, number):
    return folder / f"package{number // PER_FOLDER}" / f"module{number}.py"


def make_repository(folder, size):
    for number in range(size):
        path = source(folder, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 40)
        os.utime(path, LONG_AGO)
    git(folder, "init", "-q")
    git(folder, "-c", "core.bigFileThreshold=1", "add", "-A")  # straight into one pack, as in a clone


def one_round(folder, files, name):
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", name)
    status = timed(git, folder, "status", "--porcelain")
    run = Run(
        id=f"run_{name}", session_id=f"ses_{name}", status=RunStatus.RUNNING, trigger=Trigger.SUBAGENT, created_at=0
    )
    began = time.perf_counter()
    timeline = files.begin(LOCAL_OWNER, run, folder)
    opening = time.perf_counter() - began
    call = ToolCall(id="call", run_id=run.id, name="shell", status=CallStatus.RUNNING, started_at=0)
    timeline.calls.feed(Called(key=call.id), call, timeline.clock.now(), earliest=0)
    for path in (source(folder, 0), source(folder, 1), folder / f"{name}.py"):
        with path.open("a") as file:
            file.write(f"# {name}\n")
    began = time.perf_counter()
    changes = files.close(run, timeline)
    closing = time.perf_counter() - began
    assert len(changes.files or ()) == 3 and not changes.warnings, changes
    for path in (source(folder, 0), source(folder, 1), folder / f"{name}.py"):
        os.utime(path, LONG_AGO)
    return status, opening + closing


def timings(bench):
    folder, size = bench.folder(), bench.size
    make_repository(folder, size.files)
    files = Files(MemoryStore(), StateFolder(bench.folder()), Redactor(), "lease_benchmark")
    for case, label in enumerate(["", ", with `* text=auto`"]):
        if label:
            (folder / ".gitattributes").write_text("* text=auto\n")
        rounds = [one_round(folder, files, f"{case}_{number}") for number in range(2 * size.starts)]
        status, receipt = map(statistics.median, zip(*rounds, strict=True))
        yield Figure(f"A receipt among {size.files:,} files{label}, against `git status`", receipt, "s", status, 5)


def kept_after(bench, first, later, counts):
    """The megabytes that a worktree session has added to the state folder after each count of turns.

    `first` and `later` are each a command and the size of the new lines that it finds in the file `$NEW`.
    """
    home, lines = servers.home_on(bench.folder()), random.Random(0)
    git(home.shop, "init", "-q")
    git(home.shop, "commit", "-q", "--allow-empty", "-m", "first")
    token, new, options, done = servers.new_token(home), home.root / "new", {"isolation": "worktree"}, 0

    def on_disk():
        return sum(path.stat().st_size for path in home.state.rglob("*") if path.is_file()) / MB

    empty = on_disk()
    for count in counts:
        with servers.turnlog(home, token) as server:
            for number in range(done, count):
                command, size = later if number else first
                new.write_text("".join(f"{lines.randbytes(24).hex()},\n" for _ in range(size // 50)))
                run = server.wire.turn(f"RUN NEW={new} N={number}; {command}", **options)
                assert len(run["receipt"]["files"]) == 1, run
                options = {"operation": "resume", "sessionId": run["sessionId"]}
        done = count
        yield on_disk() - empty


def storage(bench):
    many = max(2, bench.size.turns // 4)
    few = many // 10 or 1
    lock, line = ("cp $NEW lock", 2_900_000), ("cat $NEW >> notes", 50)
    alone, after = kept_after(bench, lock, line, [1, 1 + few])
    yield Figure(
        f"On disk after a 2.9 MB lock file and {few} one-line turns, against the file alone", after, "MB", alone, 1.25
    )
    for what, command in (("as a new file", "cp $NEW file$N"), ("to one file", "cat $NEW >> file")):
        early, late = kept_after(bench, (command, 1000), (command, 1000), [few, many])
        work = f"On disk for each of {many} turns that add 1 kB {what}, against each of {few}"
        yield Figure(work, 1000 * late / many, "kB", 1000 * early / few, 1.25)


def figures(bench):
    yield from timings(bench)
    yield from storage(bench)
