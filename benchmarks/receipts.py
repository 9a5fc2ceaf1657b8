"""What a receipt adds to a turn, against one `git status` of the same repository.

Each round times `git status`, then both snapshots and the patch of a new session's first turn, in which three
files change. The figures are medians.
"""

import os
import statistics
import subprocess
import time

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.files import Files
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.records import Run, Trigger
from turnlog.model.states import RunStatus
from turnlog.storage.folders import StateFolder
from turnlog.storage.memory import MemoryStore

from .figures import Figure, timed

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
    opening = timed(files.begin, LOCAL_OWNER, run, folder)
    for path in (source(folder, 0), source(folder, 1), folder / f"{name}.py"):
        with path.open("a") as file:
            file.write(f"# {name}\n")
        os.utime(path, LONG_AGO)
    began = time.perf_counter()
    changes = files.close(run)
    closing = time.perf_counter() - began
    assert len(changes.files or ()) == 3 and not changes.warnings, changes
    return status, opening + closing


def figures(bench):
    folder, size = bench.folder(), bench.size
    make_repository(folder, size.files)
    files = Files(MemoryStore(), StateFolder(bench.folder()), Redactor(), "lease_benchmark")
    for case, label in enumerate(["", ", with `* text=auto`"]):
        if label:
            (folder / ".gitattributes").write_text("* text=auto\n")
        rounds = [one_round(folder, files, f"{case}_{number}") for number in range(2 * size.starts)]
        status, receipt = map(statistics.median, zip(*rounds, strict=True))
        yield Figure(f"A receipt among {size.files:,} files{label}, against `git status`", receipt, "s", status, 5)
