"""One request to the console: reading its parameters, querying and acting as the console, and replying."""

import base64
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar
from urllib.parse import urlencode

from anyio import to_thread
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from turnlog.auth.keys import same, sign
from turnlog.auth.login import current_login
from turnlog.auth.owner import form_text
from turnlog.capabilities.history.query.arguments import GetArguments, ListArguments
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.replies.shapes import GetReply, ListReply, OperationReply, RunRowView
from turnlog.capabilities.history.query.replies.views import row_view
from turnlog.capabilities.history.reader import Reader
from turnlog.capabilities.subagents.admission.arguments import SessionArguments
from turnlog.capabilities.subagents.catalog.offers import Offers, offers_for
from turnlog.model.access import Caller
from turnlog.model.clock import MINUTE
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.ids import Prefix, WrongKindOfId, wrong_kind
from turnlog.model.limits import MAX_REPLY_CHARS
from turnlog.model.records import Json
from turnlog.server.http.app import Web

from .rendering import HEADERS, render
from .wording import Times, runs_named_by, title_of

_KIND_OF_PATH = {"runs": Prefix.RUN, "sessions": Prefix.SESSION, "calls": Prefix.CALL}
CONSOLE = Caller("console", "console", sees_tracebacks=True)

_NOTICE_COOKIE = "turnlog_notice"
_NOTICE_BYTES = 2500
_NOTICE_AGE = MINUTE
_QUEUED = (
    "This is not done yet. It is tried once the session's machine takes it, and may then be refused. "
    "To find out, press the button again later: it happens only once."
)
_STATUS = {
    Code.INVALID_REQUEST: 400,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.BUSY: 409,
    Code.CONFLICT: 409,
    Code.STORAGE_UNAVAILABLE: 503,
    Code.INTERNAL_ERROR: 500,
}

Found = TypeVar("Found")


@dataclass(slots=True)
class ConsoleRequest:
    web: Web
    http: Request
    form: dict[str, str] = field(default_factory=dict)
    """What was posted. A page that is shown again puts it back into its fields."""
    attachments: list[Json] = field(default_factory=list)
    refusal: TurnlogError | None = None
    damage: list[str] = field(default_factory=list)

    @property
    def is_refresh(self) -> bool:
        """Whether console.js is refreshing the page, and so will not use the reply's notice or form fields."""
        return "x-turnlog-refresh" in self.http.headers

    @property
    def reader(self) -> Reader:
        return self.web.runtime.reader

    @property
    def subject_id(self) -> str:
        """The id in the path, which must be of the kind that the path names."""
        subject: str = self.http.path_params["id"]
        prefix = _KIND_OF_PATH[self.http.scope["path"].split("/")[1]]
        if not (subject.startswith(prefix) and subject.isascii() and subject.isidentifier() and len(subject) < 100):
            raise wrong_kind(subject, (prefix,)) or TurnlogError(Code.NOT_FOUND, f"{quoted(subject)} is no id.")
        return subject

    @property
    def has_wrong_kind_of_id(self) -> bool:
        return isinstance(self.refusal, WrongKindOfId)

    @property
    def times(self) -> Times:
        return Times(self.web.runtime.store.now(), self.web.runtime.settings.zone)

    def query(self, name: str) -> str | None:
        return self.http.query_params.get(name, "").strip() or None

    def number(self, name: str) -> int | None:
        if (text := self.query(name)) is None:
            return None
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise TurnlogError(Code.INVALID_REQUEST, f"`{name}` must be a whole number; got {quoted(text)}.")
        return int(text)

    def posted(self, *names: str) -> Json:
        return {name: self.form.get(name) for name in names}

    def link(self, **changes: object) -> str:
        """This page, with parameters changed, or left out with None."""
        query = {
            name: value for name, value in {**self.http.query_params, **changes}.items() if value not in (None, "")
        }
        path: str = self.http.scope["path"]
        return f"{path}?{urlencode(query)}" if query else path

    async def list_runs(self, **arguments: object) -> ListReply:
        return await self.reader.list_runs(CONSOLE, ListArguments.parse({"maxChars": MAX_REPLY_CHARS, **arguments}))

    async def get(self, **arguments: object) -> GetReply:
        return await self.reader.get(CONSOLE, GetArguments.parse({"maxChars": MAX_REPLY_CHARS, **arguments}))

    async def offers(self, session_id: str) -> Offers | None:
        """`None` in a console that only shows a history."""
        runtime = self.web.runtime
        if not runtime.delegates:
            return None
        why_gone = partial(runtime.files.why_gone, CONSOLE.owner)
        return await to_thread.run_sync(offers_for, session_id, runtime.catalog, runtime.store, why_gone)

    async def titles(self, runs: Iterable[RunRowView]) -> dict[str, str]:
        """By id, those of the runs that these wait for, or that their errors name."""
        ids = {name for run in runs for name in runs_named_by(run)}
        return await self.reader.read(_titles, ids) if ids else {}

    async def perform(self, operation: str, **arguments: object) -> OperationReply:
        return await self.web.runtime.agents.perform(CONSOLE, _parsed(operation, arguments))

    async def perform_with_note(self, operation: str, **arguments: object) -> tuple[OperationReply, str | None]:
        return await self.web.runtime.agents.perform_with_note(CONSOLE, _parsed(operation, arguments))

    async def run_job(self, operation: str, **arguments: object) -> tuple[OperationReply, str | None]:
        """The reply to a revert, apply, discard or delete, and the note for the next page."""
        reply, note = await self.perform_with_note(operation, **arguments)
        return reply, _QUEUED if reply.get("queued") else note

    async def unless_damaged(self, read: Awaitable[Found]) -> Found | None:
        """A text that cannot be read becomes a warning, so that the rest of the page is still shown."""
        try:
            return await read
        except TurnlogError as error:
            if error.code is not Code.STORAGE_UNAVAILABLE:
                raise
            self.damage.append(error.message)
            return None

    async def page(self, name: str, **values: object) -> Response:
        notice = self._notice()
        values |= {
            "request": self,
            "times": self.times,
            "csrf": current_login(self.http).csrf,
            "operation_id": self._operation_id(),
            "notice": notice,
        }
        html = await to_thread.run_sync(partial(render, name, values))
        response = HTMLResponse(html, _STATUS.get(self.refusal.code, 422) if self.refusal else 200, HEADERS)
        if notice:
            response.delete_cookie(_NOTICE_COOKIE)
        return response

    def redirect(self, path: str, done: str | None = None, note: str | None = None) -> Response:
        """Redirect after a change. A signed cookie has the next page show `done` and `note` once."""
        response = RedirectResponse(path, 303, HEADERS)
        if done or note:
            text = f"{done or ''}\0{note or ''}".encode(errors="replace")
            kept = text if len(text) <= _NOTICE_BYTES else text[:_NOTICE_BYTES] + "…".encode()
            body = base64.urlsafe_b64encode(kept).decode().rstrip("=")
            signed = f"{body}.{self._signature(body)}"
            self.web.owner.set_cookie(self.http, response, _NOTICE_COOKIE, signed, _NOTICE_AGE)
        return response

    def _notice(self) -> dict[str, str]:
        body, _, signature = self.http.cookies.get(_NOTICE_COOKIE, "").partition(".")
        if self.is_refresh or not body or not same(signature, self._signature(body)):
            return {}
        done, _, note = base64.urlsafe_b64decode(body + "==").decode(errors="ignore").partition("\0")
        return {"done": done, "note": note}

    def _signature(self, body: str) -> str:
        return sign(current_login(self.http).csrf, "notice", body)

    def _operation_id(self) -> str:
        """A form that is shown again keeps its key, in case its turn was admitted, unless that key was refused."""
        spent = self.refusal and self.refusal.code in (Code.CONFLICT, Code.NOT_FOUND, Code.INVALID_REQUEST)
        return (not spent and self.form.get("operationId")) or f"console-{secrets.token_hex(12)}"


def _titles(queries: Queries, ids: set[str]) -> dict[str, str]:
    found = (queries.rows.get_run(CONSOLE.owner, each) for each in ids)
    return {run.id: title_of(row_view(run)) for run in found if run}


def _parsed(operation: str, arguments: Json) -> SessionArguments:
    return SessionArguments.parse({"operation": operation, "maxChars": MAX_REPLY_CHARS, "waitSeconds": 0, **arguments})


async def _attachment(file: UploadFile) -> Json:
    data = base64.b64encode(await file.read()).decode()
    return {"name": file.filename, "mimeType": file.content_type or "application/octet-stream", "data": data}


Handler = Callable[[ConsoleRequest], Awaitable[Response]]


def endpoint(web: Web, show: Handler, act: Handler | None) -> Callable[[Request], Awaitable[Response]]:
    async def respond(http: Request) -> Response:
        request = ConsoleRequest(web, http)
        if act and http.method == "POST":
            async with http.form() as form:
                request.form = {name: form_text(form, name).replace("\r\n", "\n") for name in form}
                files = (each for each in form.getlist("attachments") if isinstance(each, UploadFile))
                request.attachments = [await _attachment(each) for each in files if each.filename]
            try:
                return await act(request)
            except TurnlogError as refusal:
                request.refusal = refusal
        try:
            return await show(request)
        except TurnlogError as error:
            request.refusal = error
            return await request.page("problem.html")

    return respond


def unknown_action() -> TurnlogError:
    return TurnlogError(Code.INVALID_REQUEST, "This page has no such action. Reload it and try again.")
