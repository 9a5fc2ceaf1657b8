"""`get` with `part: transcript`. Each page is Markdown by itself: none begins or ends inside a fence. It blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from turnlog.model.access import Caller
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import Key, RunDetail

from ..arguments import GetArguments
from ..cursors import Cursors
from ..details import is_working, keeps_session_working
from ..replies.hints import MORE
from ..replies.shapes import GetReply
from ..replies.truncation import size
from ..sources import NotYet, Sources
from . import compact
from .compact import Block, Quote
from .items import START, ReadSoFar, RunItems
from .markdown import fenced
from .turns import read_branch, whole_detail

_SESSION_HEAD, _RUN_HEAD, _ITEM, _RUN_FOOT = range(4)
_ENVELOPE = 290
"""The most that a reply takes besides its text: the longest cursor, the hint and the names."""


@dataclass(frozen=True, slots=True)
class _Spot:
    """Where a page begins: in a block of a head, an item or a foot."""

    run_id: str = ""
    stage: int = _SESSION_HEAD
    place: ReadSoFar = START
    block: int = 0
    offset: int = 0

    def as_key(self) -> Key:
        place, (at, call_id) = self.place, self.place.last_call or (0, "")
        counts = (self.stage, self.block, self.offset, place.prompts, place.said, place.requests, place.calls)
        return at, " ".join([*map(str, counts), self.run_id, call_id])

    @staticmethod
    def of(key: Key | None) -> "_Spot":
        if key is None:
            return _Spot()
        try:
            *counts, run_id, call_id = key[1].split(" ")
            stage, block, offset, prompts, said, requests, calls = (abs(int(count)) for count in counts)
        except ValueError:
            raise TurnlogError(Code.INVALID_REQUEST, "This is no cursor of a transcript.") from None
        place = ReadSoFar(prompts, said, requests, calls, (key[0], call_id) if call_id else None)
        return _Spot(run_id, stage, place, block, offset)


_Placed = Iterator[tuple[_Spot, Block]]


def of_run(sources: Sources, caller: Caller, run_id: str, arguments: GetArguments, may_wait: bool) -> GetReply | NotYet:
    detail = whole_detail(sources, caller.owner, run_id)
    run = sources.visible(caller, run_id, detail.run if detail else None)
    assert detail
    if may_wait and is_working(run):
        return NotYet.of(run)
    cursors = Cursors(caller.owner, f"{run_id} transcript")
    blocks = _run_blocks(sources, caller, detail, _Spot.of(cursors.read(arguments.cursor)))
    hint = sources.hints.runs([run], sources.store.now()) if run.live else None
    return _page(blocks, cursors, arguments.max_chars, hint)


def of_session(
    sources: Sources, caller: Caller, session_id: str, arguments: GetArguments, may_wait: bool
) -> GetReply | NotYet:
    session = sources.session(caller, session_id)
    live = sources.rows.get_run(caller.owner, session.live_run_id) if session.live_run_id else None
    if may_wait and live and keeps_session_working(live):
        return NotYet.of(live)
    cursors = Cursors(caller.owner, f"{session_id} transcript")
    start = _Spot.of(cursors.read(arguments.cursor))
    branch = read_branch(sources, caller.owner, session, start.run_id)
    if start.run_id and start.run_id not in branch.run_ids:
        raise sources.missing("run in this session", start.run_id)

    def blocks() -> _Placed:
        if not start.run_id:
            yield from _from(start, _Spot(), compact.session_head(session, branch))
        for run_id in branch.run_ids[branch.run_ids.index(start.run_id) if start.run_id else 0 :]:
            if detail := whole_detail(sources, caller.owner, run_id):
                yield from _run_blocks(sources, caller, detail, start if run_id == start.run_id else _Spot())

    hint = sources.hints.runs([live], sources.store.now()) if live and live.live else None
    return _page(blocks(), cursors, arguments.max_chars, hint)


def _run_blocks(sources: Sources, caller: Caller, detail: RunDetail, start: _Spot) -> _Placed:
    run, place = detail.run, start.place
    if start.stage < _RUN_FOOT:
        items = RunItems(sources.rows, caller.owner, detail, compact.PAYLOAD_CHARS + 1, place)
        if start.stage < _ITEM:
            yield from _from(start, _Spot(run.id, _RUN_HEAD), compact.run_head(run, items.note))
        for item in items:
            yield from _from(start, _Spot(run.id, _ITEM, place), compact.item_blocks(item))
            place = place.after(item)
    yield from _from(start, _Spot(run.id, _RUN_FOOT), compact.run_foot(detail))


def _from(start: _Spot, first: _Spot, blocks: Iterable[Block]) -> _Placed:
    """The blocks that begin at `first`, without what lies before `start`."""
    resumed = start.stage == first.stage and start.place == first.place
    for index, block in enumerate(blocks):
        if not resumed or index >= start.block:
            offset = start.offset if resumed and index == start.block else 0
            yield _Spot(first.run_id, first.stage, first.place, index, offset), block


def _page(blocks: _Placed, cursors: Cursors, max_chars: int, last_hint: str | None) -> GetReply:
    whole = room = max_chars - max(_ENVELOPE, size({"text": "", "next": last_hint}))
    pieces: list[str] = []
    for spot, block in blocks:
        if isinstance(block, str) and (spot.offset or size(block) > whole):  # a code span cannot go on over a page
            block = Quote("", block)
        if pieces and pieces[-1].startswith("- ") and not (isinstance(block, str) and block.startswith("- ")):
            pieces.append("\n")  # or it would belong to the list
            room -= 2
        text, end = (block, None) if isinstance(block, str) else _fitted(block, spot.offset, max(room, whole // 2))
        fits = size(text) <= room
        if fits:
            pieces.append(text)
            room -= size(text) - 2
        if not fits or end is not None:
            cursor = cursors.write((replace(spot, offset=end) if fits and end else spot).as_key())
            return {"text": _ended(pieces), "nextCursor": cursor, "next": MORE}
    return {"text": _ended(pieces), "next": last_hint} if last_hint else {"text": _ended(pieces)}


def _fitted(quote: Quote, start: int, room: int) -> tuple[str, int | None]:
    """As much of it as fits, from `start` on, and where the rest begins if there is any."""
    label = f"{quote.label}{', continued' if start else ''}:\n" if quote.label else ""
    count = room
    while True:
        end = start + count
        if end < len(quote.text):
            end = quote.text.rfind("\n", start + count // 2, end) + 1 or end
        text = label + fenced(quote.text[start:end], "")
        if (taken := size(text)) <= room or count == 1:
            return text, end if end < len(quote.text) else None
        count = max(1, min(count - 1, (min(end, len(quote.text)) - start) * room // taken))


def _ended(pieces: list[str]) -> str:
    """With an empty line, so that the next page can follow it."""
    return "".join(pieces) + ("\n" if pieces and pieces[-1].startswith("- ") else "")
