"""Measures turnlog beside its baselines, and prints the ratios. It exits with 1 if a full run misses a target."""

import argparse
import compileall
import os
import platform
import re
import sqlite3
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import psutil

from . import page, stores
from .figures import HEAD
from .sizes import SIZES, Size

ROOT = Path(__file__).resolve().parents[1]
BENCHMARKS = (
    *("reads", "recording", "plugin", "relay", "turns", "starting", "streaming", "flood", "endurance"),
    *("queues", "machines", "receipts", "publishing", "blame", "importing", "redaction", "console"),
)


@dataclass(frozen=True)
class Bench:
    """What each benchmark's `figures` is given."""

    size: Size
    scratch: Path
    kept: Path
    verbose: bool

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def store(self, runs):
        return stores.built(runs, self.kept)


def _options():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS)}")
    parser.set_defaults(size="full")
    parser.add_argument("--quick", dest="size", action="store_const", const="quick", help="a tenth of the size")
    parser.add_argument("--tiny", dest="size", action="store_const", const="tiny", help="only show that it runs")
    parser.add_argument("--stores", type=Path, default=stores.KEPT, help="where built stores are kept (.bench)")
    parser.add_argument("--verbose", action="store_true", help="show every read's figure, on stderr")
    parser.add_argument("--docs", action="store_true", help="put the tables in docs/internals/performance.md")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(BENCHMARKS)}")
    if options.docs and (options.names or options.size != "full"):
        parser.error("--docs replaces both tables whole, so it needs every benchmark at full size")
    return options


def _conditions(size):
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{size.runs:,} runs. {os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}. Other programs used {psutil.cpu_percent(0.5):.0f}% of the CPU at the start."
    )


def main():
    options = _options()
    size, found = SIZES[options.size], []
    for package in ("turnlog", "benchmarks"):  # as an installed package is
        compileall.compile_dir(ROOT / package, quiet=1)
    print(conditions := _conditions(size), HEAD, sep="\n\n", flush=True)
    for name in options.names or BENCHMARKS:
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="turnlog-bench-") as scratch:
            bench = Bench(size, Path(scratch), options.stores.resolve(), options.verbose)
            for figure in import_module(f"{__package__}.{name}").figures(bench):
                found.append(figure)
                print(figure, flush=True)
        if options.verbose:
            print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    if options.docs:
        file = ROOT / "docs/internals/performance.md"
        file.write_text(page.filled(file.read_text(), conditions, found))
    return int(options.size == "full" and any(figure.missed for figure in found))


if __name__ == "__main__":
    sys.exit(main())
