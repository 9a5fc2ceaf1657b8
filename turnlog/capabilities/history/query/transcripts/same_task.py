"""Finding the sessions that began with the same prompt as a given one. It blocks."""

from dataclasses import dataclass

from turnlog.model import search
from turnlog.model.access import Caller
from turnlog.model.limits import COUNTED_ROWS, PROMPT_CHARS
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Run
from turnlog.model.words import AGENTS

from ..replies import views
from ..replies.shapes import RunRowView
from ..sources import Sources

_WORDS = 6
_START_CHARS = 300
_MOST = 30


@dataclass(frozen=True, slots=True)
class SameTask:
    prompt: str
    first_turns: list[RunRowView]
    """The given session's, and then the others' from the newest."""


def find(sources: Sources, caller: Caller, session_id: str) -> SameTask:
    """Spacing aside, the whole prompts are equal. A search for a few of its words only narrows the field."""
    owner, rows = caller.owner, sources.rows

    def prompt_of(run: Run) -> str:
        detail = rows.get_detail(owner, run.id, chars=PROMPT_CHARS, calls=0, call_chars=0)
        return detail.prompt.text if detail and detail.prompt else ""

    turns = RunFilter(session_id=sources.session(caller, session_id).id, trigger=AGENTS)
    if not (first := rows.list_runs(owner, turns, Window(limit=1, descending=False)).rows):
        return SameTask("", [])
    own = first[0].run
    words = (prompt := prompt_of(own)).split()
    whole_words = prompt[: _START_CHARS + 1].split()[: -1 if len(prompt) > _START_CHARS else None]
    query = " ".join(sorted(whole_words, key=len, reverse=True)[:_WORDS])
    parsed = search.parse(query)
    alike = RunFilter(query=query if parsed and parsed.phrases else None, trigger=AGENTS)
    found = {own.session_id: own}
    for run in (row.run for row in rows.list_runs(owner, alike, Window(limit=COUNTED_ROWS)).rows) if words else ():
        is_new = run.session_id and run.session_id not in found and not run.parent_run_id and len(found) <= _MOST
        if is_new and run.title == own.title and prompt_of(run).split() == words:
            found[run.session_id] = run
    return SameTask(prompt, [views.row_view(run) for run in found.values()])
