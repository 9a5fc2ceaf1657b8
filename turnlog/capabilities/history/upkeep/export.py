"""History as a stream of whole records, in the shapes that the tools give."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field

from turnlog.model.errors import TurnlogError
from turnlog.model.limits import KIB, MIB, OUTPUT_BYTES
from turnlog.model.queries import CallFilter, CallRow, Excerpt, RunDetail, RunFilter, Window
from turnlog.model.records import Interaction, Json, Part, Run, Session, ToolCall
from turnlog.storage.contract import Store

from ..query.overlay import Overlay
from ..query.paging import walk_calls, walk_runs
from ..query.replies import views
from ..query.replies.shapes import RunView
from ..query.texts.session_diffs import DiffFinder, OpenDiff, RefreshDiff, cannot_look

_WHOLE = OUTPUT_BYTES
_USUAL_CHARS = 16 * KIB
_LOGS = (Part.OUTPUT, Part.STDERR, Part.DIFF)


@dataclass(frozen=True, slots=True)
class Export:
    rows: Overlay
    store: Store
    owner: str
    refresh_diff: RefreshDiff = cannot_look
    damaged: list[str] = field(default_factory=list)
    """The records of which some text could not be read. The export goes on without it."""

    def records(self, where: RunFilter, *, logs: bool = False) -> Iterator[Json]:
        """Runs, oldest first. Each comes after its session, and before what happened inside it."""
        sessions: set[str] = set()
        for detail in self.details(where):
            run = detail.run
            if run.session_id and run.session_id not in sessions:
                sessions.add(run.session_id)
                if session := self.rows.get_session(self.owner, run.session_id):
                    self.note_damage(session)
                    yield {"session": views.session_view(session)}
                    if logs and (found := self.session_diff(session)):
                        diff, text = found
                        marks = {"lastKnown": True} if diff.why_last_known else {}
                        yield {"sessionDiff": {"sessionId": session.id, "diffId": diff.id, **marks, "text": text}}
            yield {"run": _whole_run(detail)}
            for row in self.calls(detail, _USUAL_CHARS):
                yield {"toolCall": views.call_view(self._whole_call(row))}
            for interaction in self.interactions(run):
                yield {"interaction": views.interaction_view(interaction) | {"runId": run.id}}
            for part in _LOGS if logs else ():
                for text in self.pieces(run.id, part):
                    yield {"log": {"runId": run.id, "part": part.value, "text": text}}

    def session_diff(self, session: Session) -> tuple[OpenDiff, str] | None:
        """With its text, unless that is empty."""
        try:
            diff = DiffFinder(self.rows, self.store, self.refresh_diff).open(self.owner, session)
            chunk = diff.read(0, _WHOLE) if diff else None
        except TurnlogError as error:
            if error.failure.retryable:
                raise
            self.damaged.append(session.id)
            return None
        return (diff, chunk.data.decode(errors="replace")) if diff and chunk and chunk.data else None

    def details(self, where: RunFilter) -> Iterator[RunDetail]:
        for run in walk_runs(self.rows, self.owner, where):
            if detail := self.rows.get_detail(self.owner, run.id, chars=_WHOLE, calls=0, call_chars=0):
                if _is_cut(detail.prompt, detail.result) or run.damaged or (detail.receipt and detail.receipt.damaged):
                    self.damaged.append(run.id)
                yield detail

    def calls(self, detail: RunDetail, chars: int) -> Iterator[CallRow]:
        for row in walk_calls(self.rows, self.owner, detail.run, chars):
            self.note_damage(row.call)
            yield row

    def interactions(self, run: Run) -> list[Interaction]:
        found = self.rows.list_interactions(self.owner, run.id) if run.had_interaction else []
        self.note_damage(*found)
        return found

    def pieces(self, run_id: str, part: Part) -> Iterator[str]:
        """A log in order, as far as it reached when its first piece was read."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        offset, end = 0, None
        while end is None or offset < end:
            try:
                chunk = self.rows.read_part(
                    self.owner, run_id, part, offset, MIB if end is None else min(MIB, end - offset)
                )
            except TurnlogError as error:
                if error.failure.retryable:
                    raise
                self.damaged.append(run_id)
                return
            if chunk is None or not chunk.data:
                return
            offset, end = offset + len(chunk.data), end or chunk.size
            yield decoder.decode(chunk.data)

    def note_damage(self, *records: Session | ToolCall | Interaction) -> None:
        self.damaged.extend(each.id for each in records if each.damaged)

    def _whole_call(self, row: CallRow) -> CallRow:
        """Large payloads are read one call at a time, so that a page of them is never in memory."""
        if _is_cut(row.arguments, row.result):
            where = CallFilter(run_id=row.call.run_id, ids=(row.call.id,))
            row = next(iter(self.rows.list_calls(self.owner, where, Window(limit=1), chars=_WHOLE)), row)
            if _is_cut(row.arguments, row.result):
                self.damaged.append(row.call.id)
        return row


def _is_cut(*texts: Excerpt | None) -> bool:
    return any(text and not text.whole for text in texts)


def _whole_run(detail: RunDetail) -> RunView:
    """With what `get` leaves out to stay small: a live run's long prompt, and the end of a long list of files."""
    view = views.run_view(detail, brief=False)
    if detail.receipt and detail.receipt.files and (receipt := view["receipt"]) and receipt.pop("truncated", False):
        receipt["files"] = [views.file_view(file) for file in detail.receipt.files]
    return view
