"""One turn with `claude -p`."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import anyio

from turnlog.model.access import Access
from turnlog.model.dialects.failures import model_failure
from turnlog.model.dialects.fields import as_list, as_object, as_objects, as_text, dig
from turnlog.model.errors import TurnlogError
from turnlog.model.events import Event, Outcome, Reported, Warned
from turnlog.model.records import Json, Native, Usage

from ..asks import OpenAsks
from ..base import ContextLost, Driver, Launch, Link, TurnSpec
from ..cli_files import current_text
from ..common import encoded, images_of, not_enforced, prompt_text
from ..schemas import portable
from . import CLAUDE
from .launch import READ_TOOLS, launch_of, workspace_keys
from .parser import ANSWER_TOOL, ClaudeParser, errors_of
from .requests import ask_of, call_of, response_to

_ASKING_MODES = ("default", "manual")
_HARMLESS_TOOLS = ("ToolSearch", "EndConversation", ANSWER_TOOL)
_OPENING = "open"
_SHELL_HOOK = {"PreToolUse": [{"matcher": "Bash", "hookCallbackIds": ["folder"]}]}
"""Its shell stays where an earlier command went, and only a hook is told where that is."""
# A leading /word runs as a command, and an @path inlines a file unasked. An @ within a word, as in an address, is text.
_COMMAND_OR_MENTION = re.compile(r"\A[\s\ufeff]*/|(?<![A-Za-z0-9])@")


class ClaudeDriver(Driver):
    caps_cost = True

    def __init__(self, spec: TurnSpec, link: Link) -> None:
        super().__init__(spec, link)
        resume = spec.resume
        session_id = resume.native.session_id if resume and not resume.fork else str(uuid.uuid4())
        self._parser = ClaudeParser(Native(session_id))
        self._schema = portable(spec.result_schema)
        self._parser.structured = self._schema is not None
        self._requests = OpenAsks(link)
        self._images: list[Json] = []
        self._folders: dict[str, str] = {}
        """Where each shell call starts, by its id."""
        self._ready = anyio.Event()
        self._accepted = anyio.Event()

    def launch(self) -> Launch:
        self._images = [
            {"type": "image", "source": {"type": "base64", "media_type": file.mime_type.lower(), "data": encoded(file)}}
            for file in images_of(self.spec)
        ]
        self._parser.workspace_keys = workspace_keys(self.spec)
        return launch_of(self.spec, self._parser.native.session_id)

    async def open(self) -> None:
        """The CLI needs no handshake, but its reply to one is the only sign that it found the session."""
        options = {"hooks": _SHELL_HOOK if self.spec.access is Access.EDIT else None, "jsonSchema": self._schema}
        self._control(_OPENING, "initialize", **{name: value for name, value in options.items() if value})
        await self._ready.wait()
        self.link.emit(Reported(native=self._parser.native))

    async def send(self) -> None:
        text, prompt_id = prompt_text(self.spec), str(uuid.uuid4())
        content = [*self._images, {"type": "text", "text": text}] if self._images else text
        self._parser.native = replace(self._parser.native, turn_id=prompt_id, checkpoint=prompt_id)
        self.link.emit(Reported(native=self._parser.native))
        # `client_composed` keeps these as text, but also skips nested CLAUDE.md and rules files, and the skill list.
        as_written = {"client_composed": True} if _COMMAND_OR_MENTION.search(text) else {}
        self.link.post(
            {"type": "user", "uuid": prompt_id, **as_written, "message": {"role": "user", "content": content}}
        )
        self._images = []
        await self._accepted.wait()

    async def cancel(self) -> None:
        self._parser.stopping = True
        self._control("stop", "interrupt")

    def receive(self, message: Json) -> None:
        kind = message.get("type")
        if kind == "control_request":
            self._request(message.get("request_id"), as_object(message.get("request")))
        elif kind == "control_cancel_request":
            self._requests.withdraw(str(message.get("request_id")))
        elif kind == "control_response" and dig(message, "response", "request_id") == _OPENING:
            self._opened(as_object(dig(message, "response", "response")))
        elif kind == "result" and not self._ready.is_set() and message.get("is_error"):
            if self.spec.resume:
                raise ContextLost(errors_of(message))
            raise TurnlogError.of(model_failure(errors_of(message), login=CLAUDE.login))
        else:
            self._event(message)

    def _event(self, message: Json) -> None:
        starts = message.get("type") == "system" and message.get("subtype") == "init"
        if starts and not self._accepted.is_set():
            self._check(message.get("permissionMode"), as_list(message.get("tools")))
        if self._parser.native.turn_id and (starts or message.get("type") in ("assistant", "result")):
            self._accepted.set()
        self.emit(self._parser.feed(message))
        if self._parser.outcome:
            self.link.end(self._parser.outcome)

    def _opened(self, facts: Json) -> None:
        self._check(facts.get("current_permission_mode"), ())
        models = as_objects(facts.get("models"))
        levels = {as_text(level) for model in models for level in as_list(model.get("supportedEffortLevels"))}
        if self.spec.thinking and levels and self.spec.thinking not in levels:
            known = ", ".join(sorted(levels))
            self.link.emit(
                Warned(f"{CLAUDE.label} may have ignored thinking {self.spec.thinking!r}. It knows: {known}.")
            )
        self._ready.set()

    def _check(self, mode: object, tools: Sequence[object]) -> None:
        if mode is not None and mode not in _ASKING_MODES and self.spec.access is not Access.FULL:
            raise not_enforced(CLAUDE.label, f"the permission mode {mode}")
        extra = [str(tool) for tool in tools if tool not in (*READ_TOOLS, *_HARMLESS_TOOLS)]
        if extra and self.spec.access is Access.READ:
            raise not_enforced(CLAUDE.label, f"the tools {', '.join(extra)}")

    def _request(self, request_id: object, request: Json) -> None:
        def respond(subtype: str, **fields: object) -> None:
            response = {"subtype": subtype, "request_id": request_id, **fields}
            self.link.post({"type": "control_response", "response": response})

        call_key = as_text(request.get("tool_use_id"))
        if request.get("subtype") == "hook_callback":
            if folder := as_text(dig(request, "input", "cwd")):
                self._folders[call_key] = "." if Path(folder) == self.spec.folder.resolve() else folder
            respond("success", response={})
            return
        if request.get("subtype") != "can_use_tool":
            respond("error", error="turnlog cannot answer this request")
            return
        self.emit(self._parser.start_call(call_of(request), in_message=False))
        self._requests.put_soon(
            str(request_id),
            lambda: ask_of(request, lambda path: current_text(self.spec.folder / path), self._folders.get(call_key)),
            lambda response: respond("success", response=response_to(request, response)),
            self._parser.key_of(request.get("tool_use_id")),
        )

    def usage(self) -> Usage | None:
        return self._parser.usage.so_far()

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        return [Reported(usage=self._parser.usage.total())], outcome

    def _control(self, request_id: str, subtype: str, **fields: object) -> None:
        request = {"subtype": subtype, **fields}
        self.link.post({"type": "control_request", "request_id": request_id, "request": request})
