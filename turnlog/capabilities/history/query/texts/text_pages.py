"""Reads for the console, which `maxChars` does not limit: a run with its requests whole, and any page of a text."""

from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from turnlog.model.access import Caller
from turnlog.model.ids import Prefix
from turnlog.model.records import Part

from ...redaction.redactor import boundary
from ..replies import views
from ..replies.shapes import InteractionView, RunView, SessionView
from ..sources import Sources
from .cutting import CHARACTER_BYTES
from .session_diffs import DiffFinder, Read

_INTERACTIONS = 30
# How far an edge may move so as to fall between two lines.
_LINE_BYTES = 500


@dataclass(frozen=True, slots=True)
class TextPage:
    """The bytes from `start` to `end` of a text that has `total`."""

    text: str
    start: int
    end: int
    total: int


class WholeRun(TypedDict):
    run: RunView
    stopping: bool
    cut: list[str]
    """Which of `prompt` and `result` are longer than what `run` holds."""
    session: SessionView | None
    interactions: list[InteractionView]


def whole_run(sources: Sources, caller: Caller, run_id: str, chars: int) -> WholeRun:
    """With its latest answered interactions. Only prompt and result are cut, at `chars`."""
    detail = sources.rows.get_detail(caller.owner, run_id, chars=chars, calls=_INTERACTIONS, call_chars=0)
    if not detail:
        raise sources.missing("run", run_id)
    run = detail.run
    session = sources.rows.get_session(caller.owner, run.session_id) if run.session_id else None
    texts = {"prompt": detail.prompt, "result": detail.result}
    return {
        "run": sources.with_location(views.run_view(detail, brief=False, prices=sources.prices), run),
        "stopping": run.live and run.stop_requested_at is not None,
        "cut": [name for name, text in texts.items() if text and not text.whole],
        "session": views.session_view(session) if session else None,
        "interactions": [views.interaction_view(each) for each in detail.interactions if each.answer],
    }


def text_page(
    sources: Sources,
    diffs: DiffFinder,
    caller: Caller,
    subject_id: str,
    part: Part,
    size: int,
    start: int | None,
    end: int | None,
    diff_id: str | None,
) -> TextPage | None:
    """About `size` bytes of a part: from `start`, else up to `end`, else its last. A session has only its diff."""
    read: Read = partial(sources.rows.read_part, caller.owner, subject_id, part)
    if subject_id.startswith(Prefix.CALL):
        sources.call(caller, subject_id, 0)
    elif subject_id.startswith(Prefix.SESSION):
        session = sources.session(caller, subject_id)
        if part is Part.DIFF and (diff := diffs.open(caller.owner, session, diff_id)):
            read = diff.read
    else:
        sources.run(caller, subject_id)
    if not (head := read(0, 1)):
        return None
    if start is None:
        last = head.size if end is None else min(end, head.size)
        first = max(0, last - size)
    else:
        first = min(start, head.size)
        last = min(first + size, head.size)
    chunk = read(first, last - first + CHARACTER_BYTES)
    if chunk is None:
        return None
    data = chunk.data
    left, right = 0, boundary(data, min(len(data), last - first))
    while left < right and data[left] & 0xC0 == 0x80:
        left += 1
    if start is None and first and 0 < (line := data.find(b"\n", 0, _LINE_BYTES) + 1) < right:
        left = line
    if start is not None and last < head.size:
        right = data.rfind(b"\n", max(left, right - _LINE_BYTES), right) + 1 or right
    return TextPage(data[left:right].decode(errors="replace"), first + left, first + right, chunk.size)
