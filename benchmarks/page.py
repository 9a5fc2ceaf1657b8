"""Puts a full run's figures into the performance page: the headlines in one table, and all others in a second."""

import re

from .figures import HEAD

HEADLINES = (
    "What a host reads before its first call",
    "From a task to a pull request, fixed by Claude Code: calls",
    "From a task to a pull request, fixed by Claude Code: replies",
    "A trivial turn on Claude Code",
    "In a chain of 100 turns, from an end to the next claim: worst",
    "`list`, typical",
    "`query`, one word, typical",
    "On disk for each run",
    "Importing 1,000 MB of logs, against reading",
    "A trivial tool with the plugin, on 2026-07-28",
    "A call through `record`, against a bare relay",
    "Idle memory, against",
)
"""How each headline's row begins, in the order of the page."""


def _between(page, mark, lines):
    block = re.compile(rf"(?<=<!-- {mark} -->\n).*(?=<!-- end {mark} -->)", re.DOTALL)
    return block.sub(lambda _: "\n".join([*map(str, lines), ""]), page)


def filled(page, conditions, figures):
    first = []
    for beginning in HEADLINES:
        (figure,) = (each for each in figures if each.work.startswith(beginning))
        first.append(figure)
    page = _between(page, "headlines", [conditions, "", HEAD, *first])
    return _between(page, "results", [HEAD, *(each for each in figures if each not in first)])
