"""`get` with `part`: one long text, a page at a time. These block."""

from collections.abc import Callable
from functools import partial

from turnlog.model import limits
from turnlog.model.access import Caller
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix
from turnlog.model.queries import Chunk, RunFilter, Window
from turnlog.model.records import Part, Run, Trigger
from turnlog.model.states import CallStatus, RunStatus
from turnlog.storage.contract import Store

from ..redaction.redactor import boundary, masked
from .arguments import GetArguments
from .cursors import Cursors
from .details import is_working, keeps_session_working, prefix_of
from .overlay import Overlay
from .replies.hints import MORE, joined
from .replies.shapes import GetReply
from .replies.truncation import size
from .sources import NotYet, Sources

_PARTS = {
    Prefix.RUN: ("A run", (Part.PROMPT, Part.RESULT, Part.OUTPUT, Part.STDERR, Part.DIFF)),
    Prefix.SESSION: ("A session", (Part.DIFF,)),
    Prefix.CALL: ("A tool call", (Part.ARGUMENTS, Part.RESULT)),
    Prefix.INTERACTION: ("An interaction", (Part.PROMPT, Part.DIFF)),
}
_LOGS = (Part.OUTPUT, Part.STDERR)
# How far beyond both edges of a diff's page secrets are looked for: more than the largest private key.
_MARGIN = 16 * limits.KIB
_CHARACTER_BYTES = 4
_OWNER_ALONE = (
    "No tool shows a server's stderr, since it may hold tracebacks. "
    "Its owner reads it in the console, or with `turnlog show ID --part stderr`."
)

Read = Callable[[int, int], Chunk | None]


def get_part(sources: Sources, caller: Caller, arguments: GetArguments, may_wait: bool) -> GetReply | NotYet:
    assert arguments.id and arguments.part  # the arguments' own validation
    subject_id, part = arguments.id, Part(arguments.part)
    prefix = prefix_of(sources, subject_id)
    subject, parts = _PARTS[prefix]
    if part not in parts:
        raise TurnlogError(Code.INVALID_REQUEST, f"{subject} has no part {part}. Choose from: {', '.join(parts)}.")
    pager = _Pager(sources, caller, subject_id, part, arguments)
    if prefix is Prefix.RUN:
        return pager.of_run(may_wait)
    if prefix is Prefix.SESSION:
        return pager.of_session(may_wait)
    if prefix is Prefix.CALL:
        return pager.of_call(may_wait)
    ask = sources.interaction(caller, subject_id).ask
    text = ask.diff if part is Part.DIFF else "\n\n".join(filter(None, (ask.command, ask.detail))) or ask.title
    return pager.page(_reading(text), absent="This request has no diff.")


def _reading(text: str | None) -> Read:
    data = (text or "").encode()
    return lambda offset, count: None if text is None else Chunk(data[offset : offset + count], len(data))


class _Pager:
    def __init__(self, sources: Sources, caller: Caller, subject_id: str, part: Part, arguments: GetArguments) -> None:
        self._sources = sources
        self._caller = caller
        self._id = subject_id
        self._part = part
        self._max_chars = arguments.max_chars
        self._cursors = Cursors(caller.owner, f"{subject_id} {part}")
        # A session's cursor names the run whose patch it began, so that a later turn cannot shift its pages.
        offset, self._pinned = self._cursors.read(arguments.cursor) or (0, "")
        self._offset = max(0, offset)

    def of_run(self, may_wait: bool) -> GetReply | NotYet:
        # The run first and its text second: once the run has ended, nothing more can be appended.
        run = self._sources.run(self._caller, self._id)
        if self._part is Part.STDERR and run.trigger == Trigger.TOOL and not self._caller.sees_tracebacks:
            return self.page(_reading(None), absent=_OWNER_ALONE)
        read = self._stored(run.id, self._part)
        if not run.live or self._part is Part.PROMPT:
            return self.page(read, absent=f"This run has no {self._part}.")
        if self._part in _LOGS:
            return self._live_log(run, read, may_wait)
        if may_wait and is_working(run):
            return NotYet.of(run)
        return self.page(read, absent=f"No {self._part} until the run ends. {self._sources.hints.poll(run.id)}")

    def of_session(self, may_wait: bool) -> GetReply | NotYet:
        session = self._sources.session(self._caller, self._id)
        live = self._sources.run(self._caller, session.live_run_id) if session.live_run_id else None
        if may_wait and live and keeps_session_working(live):
            return NotYet.of(live)
        self._pinned = self._pinned or session_diff_run(self._sources.rows, self._caller.owner, self._id) or ""
        read = self._stored(self._pinned, Part.SESSION_DIFF) if self._pinned else _reading(None)
        return self.page(read, absent="No ended run of this session has a diff.")

    def of_call(self, may_wait: bool) -> GetReply | NotYet:
        call = self._sources.call(self._caller, self._id, 0).call
        awaited = call.status is CallStatus.RUNNING and self._part is Part.RESULT
        if may_wait and awaited and is_working(run := self._sources.run(self._caller, call.run_id)):
            return NotYet.of(run)
        absent = f"No result yet. {self._sources.hints.poll(call.run_id)}" if awaited else None
        return self.page(self._stored(call.id, self._part), absent=absent or f"This tool call has no {self._part}.")

    def page(self, read: Read, *, absent: str | None = None, live: str | None = None) -> GetReply:
        """`absent` is the hint for a part that does not exist, and `live` that for the end of a growing one."""
        margin = _MARGIN if self._part is Part.DIFF else 0
        base = max(0, self._offset - margin)
        start = self._offset - base
        chunk = read(base, start + self._max_chars + margin + _CHARACTER_BYTES)
        if chunk is None and not live:
            return {"text": "", "next": absent}
        data, whole = (chunk.data, chunk.size) if chunk else (b"", 0)
        frame = {"text": "", "totalBytes": whole, "nextCursor": self._cursor(0), "next": max(MORE, live or "", key=len)}
        room = self._max_chars - size(frame)
        spans = self._sources.redactor.spans(data) if margin else []
        count = room
        while True:
            end = max(start, boundary(data, min(len(data), start + max(count, _CHARACTER_BYTES))))
            # A page never ends inside a secret.
            end = next(((first if first > start else last) for first, last in spans if first < end < last), end)
            text = masked(data, spans, start, end).decode(errors="replace")
            if (taken := size(text) - 2) <= room or count <= _CHARACTER_BYTES:
                break
            count = min(count - 1, (end - start) * room // taken)
        reply: GetReply = {"text": text, "totalBytes": whole}
        if base + end < whole or live:
            reply |= {"nextCursor": self._cursor(base + end), "next": MORE if base + end < whole else live}
        return reply

    def _live_log(self, run: Run, read: Read, may_wait: bool) -> GetReply | NotYet:
        hints = self._sources.hints
        if run.status is RunStatus.WAITING:
            hint = hints.needs_answer(run.id)
        else:
            hint = joined(hints.follow_log(), hints.silence(run, self._sources.store.now())) or ""
        reply = self.page(read, live=hint)
        if reply["next"] != MORE and self._sources.flush_log(run.id):
            reply = self.page(read, live=hint)
        return NotYet.of(run) if may_wait and is_working(run) and not reply["text"] else reply

    def _cursor(self, offset: int) -> str:
        return self._cursors.write((offset, self._pinned))

    def _stored(self, subject_id: str, part: Part) -> Read:
        return partial(self._sources.rows.read_part, self._caller.owner, subject_id, part)


def session_diff_run(rows: Overlay | Store, owner: str, session_id: str) -> str | None:
    """The session's newest run that has its whole patch."""
    where, window = RunFilter(session_id=session_id), Window(limit=limits.PAGE_ROWS)
    while page := rows.list_runs(owner, where, window).rows:
        for row in page:
            if rows.read_part(owner, row.run.id, Part.SESSION_DIFF, 0, 1):
                return row.run.id
        window = Window(limit=limits.MAX_PAGE_ROWS, after=(page[-1].run.created_at, page[-1].run.id))
    return None
