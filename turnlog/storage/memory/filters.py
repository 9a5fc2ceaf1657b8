"""Whether a row in memory passes a filter."""

from collections.abc import Iterator

from turnlog.model import search
from turnlog.model.calls.commits import made_commit
from turnlog.model.filters import touches
from turnlog.model.queries import CallFilter, RunFilter, SessionFilter
from turnlog.model.records import Part, Run, Session, ToolCall

from .rows import Rows


def run_matches(rows: Rows, run: Run, where: RunFilter, query: search.Query | None) -> bool:
    return (
        where.admits(run)
        and (not where.path or touches(_run_paths(rows, run), where.path))
        and (not where.commit or made_commit(rows.receipts.get(run.id), where.commit))
        and (query is None or search.matches(query, _run_texts(rows, run)))
    )


def call_matches(rows: Rows, call: ToolCall, where: CallFilter, query: search.Query | None) -> bool:
    return (
        where.admits(call)
        and where.admits_calls_of(rows.runs[call.run_id])
        and (query is None or search.matches(query, _call_texts(rows, call)))
    )


def session_matches(session: Session, where: SessionFilter) -> bool:
    own = not where.client_id or session.client_id == where.client_id
    return own and (not where.workspace or session.workspace in where.workspace)


def run_snippet(rows: Rows, run: Run, query: search.Query | None) -> str | None:
    return search.snippet(query, _run_texts(rows, run)) if query else None


def call_snippet(rows: Rows, call: ToolCall, query: search.Query | None) -> str | None:
    return search.snippet(query, _call_texts(rows, call)) if query else None


def _run_paths(rows: Rows, run: Run) -> list[str]:
    receipt = rows.receipts.get(run.id)
    files = (receipt and receipt.files) or ()
    changed = [path for file in files for path in (file.path, file.old_path) if path]
    return changed + [path for call in rows.calls_of(run.id) for path in call.paths]


def _run_texts(rows: Rows, run: Run) -> Iterator[str]:
    prompt, result = rows.text(run.id, Part.PROMPT), rows.text(run.id, Part.RESULT)
    words = "" if run.live else search.indexed_words([rows.text(run.id, Part.WORDS) or ""])
    yield from search.own_texts(prompt, result, words, run.error.message if run.error else None)
    for call in rows.calls_of(run.id):
        yield from _call_texts(rows, call)


def _call_texts(rows: Rows, call: ToolCall) -> Iterator[str]:
    payloads = rows.text(call.id, Part.ARGUMENTS), rows.text(call.id, Part.RESULT)
    yield from search.texts_of(call.name, call.title, *payloads)
