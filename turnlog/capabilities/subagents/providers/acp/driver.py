"""One turn with an ACP agent."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import anyio

from turnlog.model.access import Access
from turnlog.model.dialects.fields import as_object, as_objects, as_text, dig, first_text
from turnlog.model.errors import Code, Failure, TurnlogError, quoted, unknown
from turnlog.model.events import CANCELLED, Event, Outcome, Reported, Warned
from turnlog.model.records import Ask, Json, Native

from ..base import AskResponse, AttachedFile, ContextLost, Driver, Launch, Link, TurnSpec
from ..common import encoded, images_of, with_files
from ..rpc import Rpc, RpcError
from .options import MODE, MODEL, THINKING, Option, options_of
from .parser import AcpParser, session_cost

_VERSION = 1
_LOGIN_SECONDS = 10
_QUIET_SECONDS = 0.4  # last chunks have been seen up to 0.25 s after the turn's end
_SIGILS = ("/", "@", "!", "$", "?")
"""Agents take a prompt that starts with one for a command or a file. A line before it helps; a space does not."""
_CANCELLED = {"outcome": {"outcome": "cancelled"}}
_WORDS = {MODEL: "model", THINKING: "level of thinking", MODE: "mode"}

_STORED = re.compile(r"cached|stored|saved|existing", re.IGNORECASE)


class AcpDriver(Driver):
    """Drives any agent. A subclass adds its CLI's switches, and what only that CLI's own store holds."""

    parser_type: ClassVar[type[AcpParser]] = AcpParser
    instructions_in_prompt: ClassVar[bool] = True
    """Whether to put the instructions before the prompt, since ACP has no field for them."""
    links_files: ClassVar[bool] = True
    """Whether attachments are sent as resource links. If not, the prompt gives their paths."""
    forks: ClassVar[bool] = False
    authenticates: ClassVar[bool] = True
    """Whether to call `authenticate` if the agent will open no session without it."""
    punctual: bool = False
    """Whether it is known never to send an update after the reply that ends its turn."""

    def __init__(self, spec: TurnSpec, link: Link) -> None:
        super().__init__(spec, link)
        self.rpc = Rpc(link)
        self.parser = self.parser_type(resumed=spec.resume is not None, read_only=spec.access is Access.READ)
        self.session_id = ""
        self.capabilities: Json = {}
        self.agent_version = ""
        self.options: dict[str, Option] = {}
        self.prompted = False
        """Whether the prompt was sent. Earlier updates are replayed history or notices."""
        self.prompt_text = ""
        """The prompt exactly as it was sent."""
        self._images: dict[AttachedFile, str] = {}
        self._login_method: str | None = None
        self._loading = False
        self._own_outcome: Outcome | None = None
        self._asks = itertools.count(1)
        self._unanswered: dict[str, object] = {}

    def launch(self) -> Launch:
        if self.spec.resume and self.spec.resume.fork and not self.forks:
            raise ContextLost("ACP cannot fork a session at an earlier turn")
        launch = self.prepare()
        self._images = {file: encoded(file) for file in images_of(self.spec)}
        return launch

    def prepare(self) -> Launch:
        """A subclass returns its CLI's arguments and variables here, on a worker thread."""
        return Launch()

    async def open(self) -> None:
        try:
            await self.initialize()
            self.options = options_of(await self._open_session())
            await self.configure()
        except RpcError as error:
            raise TurnlogError.of(self.parser.failure(error)) from error
        model = self.options[MODEL].current if MODEL in self.options else ""
        self.link.emit(Reported(native=self.native(), model=model or None))

    async def initialize(self) -> None:
        params = {"protocolVersion": _VERSION, "clientCapabilities": {}}
        agent = as_object(await self.rpc.call("initialize", params))
        if (version := agent.get("protocolVersion", _VERSION)) != _VERSION:
            raise TurnlogError(
                Code.PROVIDER_UNAVAILABLE,
                f"The agent speaks version {quoted(str(version))} of ACP, and turnlog speaks version {_VERSION}. "
                "Update whichever is older.",
            )
        self.capabilities = as_object(agent.get("agentCapabilities"))
        self.agent_version = first_text(agent.get("agentInfo"), "version")
        self.punctual = self.punctual or dig(self.capabilities, "_meta", "turnlog", "punctual") is True
        self._login_method = login_method(agent, self.spec.environment) if self.authenticates else None

    async def _call_logged_in(self, method: str, params: Json) -> Json:
        """Some agents use a stored login only once they are told to. Unasked, that could open a browser."""
        try:
            return as_object(await self.rpc.call(method, params))
        except RpcError as refusal:
            if not self._login_method or self.parser.failure(refusal).code is not Code.PROVIDER_AUTH:
                raise
            with anyio.move_on_after(_LOGIN_SECONDS) as waiting:
                try:
                    await self.rpc.call("authenticate", {"methodId": self._login_method})
                except RpcError as error:
                    raise RpcError({"code": 401, "message": f"{refusal.message}: {error.message}"}) from error
            if waiting.cancelled_caught:
                raise
        return as_object(await self.rpc.call(method, params))

    async def _open_session(self) -> Json:
        where = {"cwd": str(self.spec.folder), "mcpServers": []}
        if not self.spec.resume:
            session = await self._call_logged_in("session/new", where)
            if not (session_id := as_text(session.get("sessionId"))):
                raise TurnlogError(
                    Code.PROVIDER_ERROR, "The agent opened no session. Check that its command speaks ACP."
                )
            self.session_id = session_id
            return session
        if dig(self.capabilities, "sessionCapabilities", "resume") is not None:
            method = "session/resume"
        elif self.capabilities.get("loadSession"):
            method = "session/load"
        else:
            raise ContextLost("the agent cannot resume a session")
        self.session_id = await self.session_to_resume(self.spec.resume.native)
        self._loading = True
        try:
            session = await self._call_logged_in(method, {"sessionId": self.session_id, **where})
        except RpcError as error:
            if self.cannot_load(error):
                raise ContextLost(error.message) from error
            raise
        self._loading = False
        return session

    def cannot_load(self, error: RpcError) -> bool:
        """Whether a new session might work where loading this one failed."""
        return self.parser.failure(error).code is Code.PROVIDER_ERROR

    async def session_to_resume(self, native: Native) -> str:
        return native.session_id

    async def configure(self) -> None:
        """Set the session up. The model comes first, since it decides which levels of thinking there are."""
        await self.choose(MODEL, self.spec.model)
        await self.choose(THINKING, self.spec.thinking)

    async def choose(self, category: str, wanted: str | None) -> None:
        if wanted is None:
            return
        word = _WORDS.get(category, category)
        if not (option := self.options.get(category)):
            raise TurnlogError(
                Code.UNSUPPORTED, f"This agent offers no choice of {word}, so it cannot use {quoted(wanted)}."
            )
        if (value := option.value_for(wanted)) == option.current:
            return
        params = {"sessionId": self.session_id, **option.params, option.parameter: value}
        try:
            reply = await self.rpc.call(option.method, params)
        except RpcError as error:
            if option.values and value not in option.values:
                raise TurnlogError(Code.INVALID_REQUEST, unknown(word, wanted, option.values)) from error
            raise
        self.options |= {category: replace(option, current=value)} | options_of(as_object(reply))

    def native(self) -> Native:
        return Native(self.session_id)

    async def send(self) -> None:
        """ACP has no acknowledgement, so the prompt is accepted once the agent's input has taken it whole."""
        self.prompted = True
        self.rpc.request("session/prompt", {"sessionId": self.session_id, "prompt": self._blocks()}, self._end)
        await self.link.flush()

    def _blocks(self) -> list[Json]:
        images = self._images if dig(self.capabilities, "promptCapabilities", "image") else {}
        self._images = {}
        files = [file for file in self.spec.attachments if file not in images]
        links = [
            {"type": "resource_link", "uri": file.path.as_uri(), "name": file.name, "mimeType": file.mime_type}
            for file in files
            if self.links_files
        ]
        text = self.spec.prompt if links else with_files(self.spec.prompt, files)
        if self.spec.instructions and self.instructions_in_prompt:
            text = f"<instructions>\n{self.spec.instructions}\n</instructions>\n\n{text}"
        elif text.lstrip("\ufeff").lstrip()[:1] in _SIGILS:
            text = f"Task:\n{text}"
        self.prompt_text = text
        shown = ({"type": "image", "mimeType": file.mime_type.lower(), "data": data} for file, data in images.items())
        return [{"type": "text", "text": text}, *shown, *links]

    def _end(self, reply: Json) -> None:
        events, outcome = self.parser.end(reply)
        self.emit(events)
        self._own_outcome = outcome
        self.link.end(outcome)

    def finished(self, outcome: Outcome) -> bool:
        """Whether the agent ran the turn to its end, and reported this outcome itself."""
        return outcome is self._own_outcome and outcome is not CANCELLED

    def quiet_seconds(self) -> float:
        return 0 if self.punctual or self._own_outcome in (None, CANCELLED) else _QUIET_SECONDS

    def receive(self, message: Json) -> None:
        if self.rpc.take_reply(message):
            return
        method, params = as_text(message["method"]), as_object(message.get("params"))
        if "id" in message:
            self.answer(method, message["id"], params)
        elif method == "session/update":
            update = as_object(params.get("update"))
            if params.get("sessionId") in (self.session_id, None):
                self.update(update)
            elif self.prompted and "toolCallId" in update:  # a sub-agent's calls are real; its words are no answer
                self.emit(self.parser.feed(update))
        elif method == "$/cancel_request":
            for key in [key for key, asked in self._unanswered.items() if asked == params.get("requestId")]:
                self._withdraw(key)

    def update(self, update: Json) -> None:
        if self.prompted:
            self.emit(self.parser.feed(update))
        elif self.spec.resume and (cost := session_cost(update)) is not None:
            self.parser.cost_before = cost

    def answer(self, method: str, request_id: object, params: Json) -> None:
        """Every request gets a reply, since the agent waits for it."""
        if method != "session/request_permission":
            self.rpc.refuse(request_id)
            return
        if not self.prompted or self.parser.cancelling:
            self.rpc.respond(request_id, _CANCELLED)
            return
        events, call, ask = self.parser.request(as_object(params.get("toolCall")), f"request-{request_id}")
        self.emit(events)
        offered = {
            first_text(option, "kind"): option.get("optionId") for option in as_objects(params.get("options"))[::-1]
        }

        def reply(response: AskResponse) -> Json:
            # Never `allow_always`: it grants more than was approved, and some CLIs write it to the user's settings.
            choice = offered.get("allow_once" if response.allowed else "reject_once")
            call.denied = call.denied or not response.allowed or choice is None
            if response.allowed and choice is None:
                self.link.emit(
                    Warned(f"{quoted(ask.title)} was denied: the agent offered no way to allow it just once.")
                )
            return _CANCELLED if choice is None else {"outcome": {"outcome": "selected", "optionId": choice}}

        self.put(request_id, replace(ask, takes_reason=False), reply, call.key)

    def put(
        self, request_id: object, ask: Ask, reply: Callable[[AskResponse], Json], call_key: str | None = None
    ) -> None:
        """Ask policy or the user, and answer the request with what `reply` makes of the response."""
        key = f"ask-{next(self._asks)}"
        self._unanswered[key] = request_id

        def decided(response: AskResponse) -> None:
            if key in self._unanswered:
                self.rpc.respond(self._unanswered.pop(key), reply(response))

        self.link.ask(key, ask, decided, call_key)

    def _withdraw(self, key: str) -> None:
        self.rpc.respond(self._unanswered.pop(key), _CANCELLED)
        self.link.withdraw(key)

    async def cancel(self) -> None:
        self.parser.cancelling = True
        self.rpc.notify("session/cancel", {"sessionId": self.session_id})
        for key in list(self._unanswered):  # Gemini CLI does not stop until these are answered
            self._withdraw(key)
        await self.link.flush()

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        return list(self.parser.close()), outcome

    def explain_exit(self, code: int | None, stderr: str) -> Failure:
        """Before the prompt, stderr can only be about the CLI itself, so it may show a missing login."""
        failure = self.parser.failure(RpcError(stderr[-600:]))
        if not self.prompted and failure.code is Code.PROVIDER_AUTH:
            return failure
        if self._loading:
            raise ContextLost("the agent exited while it loaded the session")
        return super().explain_exit(code, stderr)


def login_method(agent: Json, environment: Mapping[str, str]) -> str | None:
    """The id of the likeliest method in a reply to `initialize`. ACP does not say which ones open a browser."""

    def usable(method: Json) -> bool:
        if method.get("type") == "terminal" or dig(method, "_meta", "terminal-auth"):
            return False
        needed = [first_text(each, "name") for each in as_objects(method.get("vars")) if not each.get("optional")]
        return bool(first_text(method, "id")) and all(name in environment for name in needed)

    def rank(method: Json) -> tuple[bool, ...]:
        stored = _STORED.search(" ".join(first_text(method, field) for field in ("id", "name", "description")))
        default = method["id"] == dig(agent, "_meta", "defaultAuthMethodId")
        return bool(stored), default, method.get("type") == "env_var"

    return first_text(max(filter(usable, as_objects(agent.get("authMethods"))), key=rank, default=None), "id") or None
