"""`get` with `part`: one long text, a page at a time. These block."""

from dataclasses import dataclass
from functools import partial
from textwrap import shorten

from turnlog.model.access import Caller
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.records import Part, Run, Trigger
from turnlog.model.states import CallStatus, RunStatus

from ..arguments import GetArguments
from ..cursors import Cursors
from ..details import is_working, keeps_session_working, prefix_of
from ..replies.hints import MORE, joined
from ..replies.shapes import GetReply
from ..replies.truncation import size
from ..sources import NotYet, Sources
from ..transcripts import pages as transcripts
from .cutting import CHARACTER_BYTES, MARGIN, cut_page
from .session_diffs import DiffFinder, Read, reading

_TRANSCRIPT = "transcript"
"""It is put together from what is stored, and so is no `Part`."""
_PARTS: dict[Prefix, tuple[str, tuple[str, ...]]] = {
    Prefix.RUN: ("A run", (Part.PROMPT, Part.RESULT, Part.OUTPUT, Part.STDERR, Part.DIFF, _TRANSCRIPT)),
    Prefix.SESSION: ("A session", (Part.DIFF, _TRANSCRIPT)),
    Prefix.CALL: ("A tool call", (Part.ARGUMENTS, Part.RESULT)),
    Prefix.INTERACTION: ("An interaction", (Part.PROMPT, Part.DIFF)),
}
_LOGS = (Part.OUTPUT, Part.STDERR)
_OWNER_ALONE = (
    "No tool shows a server's stderr, since it may hold tracebacks. "
    "Its owner reads it in the console, or with `turnlog show ID --part stderr`."
)


@dataclass(frozen=True, slots=True)
class PartPage:
    """A reply, and the facts that its `next` words for a model."""

    reply: GetReply
    more: bool = False
    """Whether more is stored already. The last page of a growing text has a cursor too."""
    note: str | None = None
    """What to know about a session's diff."""


def get_part(
    sources: Sources, diffs: DiffFinder, caller: Caller, arguments: GetArguments, may_wait: bool
) -> PartPage | NotYet:
    assert arguments.id and arguments.part  # the arguments' own validation
    subject_id, part = arguments.id, arguments.part
    prefix = prefix_of(sources, subject_id)
    subject, parts = _PARTS[prefix]
    if part not in parts:
        raise TurnlogError(Code.INVALID_REQUEST, f"{subject} has no part {part}. Choose from: {', '.join(parts)}.")
    if part == _TRANSCRIPT:
        read = transcripts.of_run if prefix is Prefix.RUN else transcripts.of_session
        reply = read(sources, caller, subject_id, arguments, may_wait)
        return reply if isinstance(reply, NotYet) else PartPage(reply, more="nextCursor" in reply)
    pager = _Pager(sources, caller, subject_id, Part(part), arguments)
    if prefix is Prefix.RUN:
        return pager.of_run(may_wait)
    if prefix is Prefix.SESSION:
        return pager.of_session(diffs, may_wait)
    if prefix is Prefix.CALL:
        return pager.of_call(may_wait)
    ask = sources.interaction(caller, subject_id).ask
    text = ask.diff if Part(part) is Part.DIFF else "\n\n".join(filter(None, (ask.command, ask.detail))) or ask.title
    return pager.page(reading(text), absent="This request has no diff.")


class _Pager:
    def __init__(self, sources: Sources, caller: Caller, subject_id: str, part: Part, arguments: GetArguments) -> None:
        self._sources = sources
        self._caller = caller
        self._id = subject_id
        self._part = part
        self._max_chars = arguments.max_chars
        self._cursors = Cursors(caller.owner, f"{subject_id} {part}")
        # A session's cursor names the diff that it began, so that no later change can shift its pages.
        offset, self._pinned = self._cursors.read(arguments.cursor) or (0, "")
        self._offset = max(0, offset)

    def of_run(self, may_wait: bool) -> PartPage | NotYet:
        # The run first and its text second: once the run has ended, nothing more can be appended.
        run = self._sources.run(self._caller, self._id)
        if self._part is Part.STDERR and run.trigger == Trigger.TOOL and not self._caller.sees_tracebacks:
            return self.page(reading(None), absent=_OWNER_ALONE)
        read = self._stored(run.id, self._part)
        if not run.live or self._part is Part.PROMPT:
            return self.page(read, absent=f"This run has no {self._part}.")
        if self._part in _LOGS:
            return self._live_log(run, read, may_wait)
        if may_wait and is_working(run):
            return NotYet.of(run)
        return self.page(read, absent=f"No {self._part} until the run ends. {self._sources.hints.poll(run.id)}")

    def of_session(self, diffs: DiffFinder, may_wait: bool) -> PartPage | NotYet:
        session = self._sources.session(self._caller, self._id)
        live = self._sources.run(self._caller, session.live_run_id) if session.live_run_id else None
        if may_wait and live and keeps_session_working(live):
            return NotYet.of(live)
        diff = diffs.open(self._caller.owner, session, self._pinned)
        if diff is None:
            return self.page(reading(None), absent="No diff of this session has been recorded.")
        self._pinned, head = diff.id, GetReply(diffId=diff.id)
        if diff.why_last_known:
            head["lastKnown"] = True
        return self.page(
            diff.read, head=head, note=diff.note and shorten(diff.note, self._max_chars // 4, placeholder="…")
        )

    def of_call(self, may_wait: bool) -> PartPage | NotYet:
        call = self._sources.call(self._caller, self._id, 0).call
        awaited = call.status is CallStatus.RUNNING and self._part is Part.RESULT
        if may_wait and awaited and is_working(run := self._sources.run(self._caller, call.run_id)):
            return NotYet.of(run)
        absent = f"No result yet. {self._sources.hints.poll(call.run_id)}" if awaited else None
        return self.page(self._stored(call.id, self._part), absent=absent or f"This tool call has no {self._part}.")

    def page(
        self,
        read: Read,
        *,
        absent: str | None = None,
        live: str | None = None,
        head: GetReply | None = None,
        note: str | None = None,
    ) -> PartPage:
        """`absent` is the hint for a part that does not exist, and `live` that for the end of a growing one.

        The reply begins with `head`, and its hint with `note`.
        """
        margin = MARGIN if self._part is Part.DIFF else 0
        base = max(0, self._offset - margin)
        start = self._offset - base
        chunk = read(base, start + self._max_chars + margin + CHARACTER_BYTES)
        if chunk is None and not live:
            return PartPage({"text": "", "next": absent})
        data, whole = (chunk.data, chunk.size) if chunk else (b"", 0)
        longest = joined(note, max(MORE, live or "", key=len))
        room = self._max_chars - size(
            {**(head or {}), "text": "", "totalBytes": whole, "nextCursor": self._cursor(0), "next": longest}
        )
        spans = self._sources.redactor.spans(data) if margin else []
        text, end = cut_page(data, spans, start, room)
        reply: GetReply = {**(head or {}), "text": text, "totalBytes": whole}
        more = base + end < whole
        if hint := MORE if more else live:
            reply["nextCursor"] = self._cursor(base + end)
        return PartPage(reply | {"next": joined(note, hint)} if note or hint else reply, more, note)

    def _live_log(self, run: Run, read: Read, may_wait: bool) -> PartPage | NotYet:
        hints = self._sources.hints
        if run.status is RunStatus.WAITING:
            hint = hints.needs_answer(run.id)
        else:
            hint = joined(hints.follow_log(), hints.silence(run, self._sources.store.now())) or ""
        page = self.page(read, live=hint)
        if not page.more and self._sources.flush_log(run.id):
            page = self.page(read, live=hint)
        return NotYet.of(run) if may_wait and is_working(run) and not page.reply["text"] else page

    def _cursor(self, offset: int) -> str:
        return self._cursors.write((offset, self._pinned))

    def _stored(self, subject_id: str, part: Part) -> Read:
        return partial(self._sources.rows.read_part, self._caller.owner, subject_id, part)
