"""Every benchmark runs and gives its rows. Their figures are for `scripts/bench` on a quiet machine."""

import subprocess

import pytest

from benchmarks import page
from benchmarks.__main__ import BENCHMARKS
from benchmarks.figures import Figure
from tests.support import forks
from tests.support.agents import ROOT

ROWS = {
    "reads": 35,
    "recording": 2,
    "plugin": 3,
    "relay": 5,
    "turns": 2,
    "starting": 6,
    "streaming": 3,
    "flood": 1,
    "endurance": 4,
    "queues": 3,
    "machines": 6,
    "receipts": 5,
    "publishing": 8,
    "blame": 2,
    "importing": 4,
    "redaction": 4,
    "console": 1,
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_tiny_benchmark_gives_every_row(name, tmp_path):
    command = [*forks.program("benchmarks"), "--tiny", "--stores", tmp_path, name]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    _, *rows = (line.split(" | ") for line in done.stdout.splitlines() if line.startswith("| "))
    assert len(rows) == ROWS[name]
    assert all(row[1].lstrip("-")[0].isdigit() for row in rows), done.stdout


def test_the_page_gets_each_figure_once_and_the_headlines_first():
    figures = [Figure(work, 1, "") for work in ("Another figure", *reversed(page.HEADLINES))]
    text = page.filled((ROOT / "docs/internals/performance.md").read_text(), "Two cores.", figures)
    rows = [line.split(" | ")[0].removeprefix("| ") for line in text.splitlines() if line.endswith("| 1 |  |  |  |  |")]
    assert rows == [*page.HEADLINES, "Another figure"]
