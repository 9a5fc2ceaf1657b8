"""Finding the run that made a git commit. It blocks."""

import re
from dataclasses import replace

from turnlog.model.advice import Argument
from turnlog.model.calls import SHORTEST_COMMIT, is_same_commit, printed_commits
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.filters import Match
from turnlog.model.queries import CallFilter, RunFilter, Window
from turnlog.model.records import ToolKind

from .sources import Sources

_HASH = re.compile(f"[0-9a-f]{{{SHORTEST_COMMIT},64}}")
_PRINTED_DIGITS = 7
_MENTIONS = Window(limit=200, descending=False)
_RESULT_CHARS = 100_000


def with_commit(sources: Sources, owner: str, where: RunFilter, typed: str) -> RunFilter:
    """Receipts that were stored before they listed commits are passed over for what `git commit` printed."""
    if not _HASH.fullmatch(commit := typed.strip().lower()):
        takes = (
            f" takes {SHORTEST_COMMIT} or more hex digits of a hash, and no name such as HEAD; got {quoted(typed, 40)}."
        )
        raise TurnlogError(Code.INVALID_REQUEST, Argument("commit"), takes)
    if sources.store.list_runs(owner, RunFilter(commit=commit), Window(limit=1)).rows:
        return replace(where, commit=commit)
    mentions = CallFilter(query=commit[:_PRINTED_DIGITS], match=Match.PREFIX, kind=(ToolKind.EXECUTE,))
    ids = tuple(
        row.call.run_id
        for row in sources.store.list_calls(owner, mentions, _MENTIONS, chars=_RESULT_CHARS)
        if row.result
        and any(is_same_commit(each, commit) for each in printed_commits(row.call, row.result.text))
        and (not where.ids or row.call.run_id in where.ids)
    )
    return replace(where, commit=None, ids=ids) if ids else replace(where, commit=commit)
