"""`get` with `file`: a file or a folder of a session or a workspace, from whichever machine has it."""

from dataclasses import dataclass, replace
from typing import Self

import anyio.to_thread
from pydantic import Field, model_validator

from turnlog.capabilities.history.query.arguments import GetArguments, Text
from turnlog.capabilities.history.query.cursors import Cursors
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.hints import MORE, joined
from turnlog.capabilities.history.query.replies.shapes import FileReply
from turnlog.capabilities.history.query.replies.truncation import size
from turnlog.capabilities.history.query.replies.views import present
from turnlog.model.access import Access, Caller
from turnlog.model.advice import Argument
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.folders import FileRequest
from turnlog.model.ids import Prefix
from turnlog.model.turns import Job, JobKind

from ..admission.lookups import find_session
from ..admission.permissions import Permissions
from ..catalog.targets import Catalog
from ..machines.inspection import Inspector

_CHANGED = "It has changed since the previous page."
_LEFT_OUT = "Ignored files, .git and .env are left out."
_THREADS = 8


class GetFileArguments(GetArguments):
    """The arguments of `get` in turnlog's own server."""

    file: Text | None = Field(None, description="A file, image or folder (.) of the session `id`, or of `workspace`.")
    workspace: Text | None = None

    @property
    def reads_file(self) -> bool:
        return bool(self.file or self.workspace)

    @model_validator(mode="after")
    def _one_folder(self) -> Self:
        if self.reads_file and (self.ids or self.part):
            raise ValueError("`file` and `workspace` go with neither `ids` nor `part`.")
        if self.workspace and self.id:
            raise ValueError("Give a session's `id` or a `workspace`, not both.")
        return self


@dataclass(frozen=True, slots=True)
class ShownFile:
    reply: FileReply
    image: str | None = None
    """In base64. It is no part of the reply, so `maxChars` does not limit it."""
    remark: str = ""
    """What to know about this page, on any surface. `next` adds how a model gets the following one."""


class FileReader:
    def __init__(self, queries: Queries, catalog: Catalog, inspector: Inspector) -> None:
        self._queries = queries
        self._catalog = catalog
        self._inspector = inspector
        # Its own threads, since each may wait for a machine that does not answer.
        self._threads = anyio.CapacityLimiter(_THREADS)

    async def read(self, caller: Caller, args: GetFileArguments) -> ShownFile:
        return await anyio.to_thread.run_sync(self._read, caller, args, limiter=self._threads)

    def _read(self, caller: Caller, args: GetFileArguments) -> ShownFile:
        job, path = self._job(caller, args), args.file or "."
        cursors = Cursors(caller.owner, f"{job.session_id} {job.machine_id} {job.workspaces} {path}")
        offset, version = cursors.read(args.cursor) or (0, "")
        frame = FileReply(
            mimeType=" " * 16,
            text="",
            totalBytes=2**63,
            nextCursor=cursors.write((0, " " * 8)),
            next=joined(_CHANGED, _LEFT_OUT, MORE),
        )
        request = FileRequest(path=path, offset=max(0, offset), room=args.max_chars - size(frame))
        page = self._inspector.ask(replace(job, file=request)).page
        assert page
        more, changed = page.end < page.total, version not in ("", page.version)
        remark = joined(_CHANGED if changed else None, _LEFT_OUT if page.left_out else None)
        reply = FileReply(mimeType=page.mime_type, totalBytes=page.total, next=joined(remark, MORE if more else None))
        if page.image is None:
            reply["text"] = page.text
        if more:
            reply["nextCursor"] = cursors.write((page.end, page.version))
        return ShownFile(present(reply), page.image, remark or "")

    def _job(self, caller: Caller, args: GetFileArguments) -> Job:
        store, catalog = self._queries.store, self._catalog
        permissions = Permissions.of(caller, store, catalog.machine_id)
        permissions.require(Access.READ, "read files")
        session = None
        if args.id:
            if not (session_id := self._queries.whole_id(caller, args.id)).startswith(Prefix.SESSION):
                why = " shows a folder as it is now, so it needs the id of a session. A run gives its `sessionId`."
                raise TurnlogError(Code.INVALID_REQUEST, Argument("file"), why)
            session = find_session(store, caller.owner, session_id)
            permissions.require_sight_of(session)
        place = catalog.place_of(session) if session else catalog.place(args.workspace)
        job = self._inspector.job(JobKind.FILE, place.machine.id, session.id if session else "")
        return replace(job, workspaces=(place.workspace.path,))
