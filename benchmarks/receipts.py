"""What a receipt adds to a turn, against one `git status` of the same repository.

    python benchmarks/receipts.py [FILES] [--rounds N]

Each round times `git status`, then both snapshots and the patch of a new session's first turn, in which three
files change. The figures are medians. From 20,000 files up, it exits with 1 if a receipt takes more than
five times as long.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from turnlog.capabilities.history.redaction import Redactor
from turnlog.capabilities.subagents.files import Files
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.records import Run, Trigger
from turnlog.model.states import RunStatus
from turnlog.storage.folders import StateFolder
from turnlog.storage.memory import MemoryStore

TARGET = 5
TARGET_FILES = 20_000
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


def timed(work, *arguments):
    """Its result, and the seconds that it took: on the clock, and of CPU with its child processes."""

    def now():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    start = now()
    result = work(*arguments)
    return result, [end - begun for begun, end in zip(start, now(), strict=True)]


def one_round(folder, files, name):
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", name)
    _, status = timed(git, folder, "status", "--porcelain")
    run = Run(
        id=f"run_{name}", session_id=f"ses_{name}", status=RunStatus.RUNNING, trigger=Trigger.SUBAGENT, created_at=0
    )
    _, opening = timed(files.begin, LOCAL_OWNER, run, folder)
    for path in (source(folder, 0), source(folder, 1), folder / f"{name}.py"):
        with path.open("a") as file:
            file.write(f"# {name}\n")
        os.utime(path, LONG_AGO)
    changes, closing = timed(files.close, LOCAL_OWNER, run)
    if len(changes.files or ()) != 3 or changes.warnings:
        sys.exit(f"The receipt is wrong: {changes}")
    return [*status, *map(sum, zip(opening, closing, strict=True))]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=int, nargs="?", default=TARGET_FILES)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    worst = 0
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "repository")
        make_repository(folder, options.files)
        files = Files(MemoryStore(), StateFolder(Path(root, "state")), Redactor(), "lease_benchmark")
        for case, (label, attributes) in enumerate([("no attributes", ""), ("* text=auto", "* text=auto\n")]):
            if attributes:
                (folder / ".gitattributes").write_text(attributes)
            rounds = [one_round(folder, files, f"{case}_{number}") for number in range(options.rounds)]
            status, status_cpu, receipt, receipt_cpu = map(statistics.median, zip(*rounds, strict=True))
            worst = max(worst, receipt / status)
            print(
                f"{options.files:,} files, {label}: git status {status * 1000:.0f} ms, "
                f"receipt {receipt * 1000:.0f} ms, ratio {receipt / status:.2f} (CPU {receipt_cpu / status_cpu:.2f})"
            )
    return int(worst > TARGET and options.files >= TARGET_FILES)


if __name__ == "__main__":
    sys.exit(main())
