"""One turn with `pi --mode rpc`."""

import json
from collections.abc import Sequence
from pathlib import Path

import anyio
import anyio.to_thread

from turnlog.model.access import Access
from turnlog.model.clock import SECOND
from turnlog.model.dialects.failures import blocked_by_hook, model_failure
from turnlog.model.dialects.fields import as_list, as_number, as_object, as_text, dig
from turnlog.model.errors import TurnlogError
from turnlog.model.events import Event, Outcome, Reported, Warned
from turnlog.model.records import Json, Native, Usage

from ..asks import OpenAsks
from ..base import Driver, Launch, Link, TurnSpec
from ..cli_files import Tail, current_text
from ..common import encoded, images_of, instructions_file, not_enforced, prompt_text
from . import PI
from .parser import DIALOGS, GATE, PiParser, ask_of, gated_call, response_to
from .sessions import session_arguments, with_entry_ids

_GATE_FILE = Path(__file__).with_name("gate.ts")
_READ_TOOLS = ("read", "grep", "find", "ls")


class PiDriver(Driver):
    def __init__(self, spec: TurnSpec, link: Link) -> None:
        super().__init__(spec, link)
        self._parser = PiParser()
        self._requests = OpenAsks(link)
        self._images: list[Json] = []
        self._tools: list[object] | None = None
        """Pi's active tools, as the gate extension reported them."""
        self._replies: dict[str, Json] = {}
        self._replied = anyio.Event()
        self._sent = False
        self._session: tuple[Native, Tail] | None = None

    def launch(self) -> Launch:
        spec = self.spec
        arguments = ["--mode", "rpc", "--extension", str(_GATE_FILE)]
        if spec.resume:
            arguments += session_arguments(spec.resume, spec.folder, spec.scratch)
        if spec.access is Access.READ:
            arguments += ["--tools", ",".join(_READ_TOOLS), "--no-mcp", "--no-approve"]
        options = {"model": spec.model, "thinking": spec.thinking, "append-system-prompt": instructions_file(spec)}
        for name, value in options.items():
            arguments += [f"--{name}", str(value)] if value else []
        self._images = [
            {"type": "image", "data": encoded(file), "mimeType": file.mime_type.lower()} for file in images_of(spec)
        ]
        return Launch(arguments)

    async def _command(self, kind: str, **fields: object) -> Json:
        self._replied = anyio.Event()
        self.link.post({"id": kind, "type": kind, **fields})
        while kind not in self._replies:
            await self._replied.wait()
            self._replied = anyio.Event()
        reply = self._replies.pop(kind)
        if not reply.get("success"):
            raise TurnlogError.of(model_failure(as_text(reply.get("error")), login=PI.login))
        return as_object(reply.get("data"))

    async def open(self) -> None:
        state, thinking = await self._command("get_state"), self.spec.thinking
        if self._tools is None:
            raise not_enforced(PI.label, "no sign of the extension through which turnlog is asked")
        extra = [str(tool) for tool in self._tools if tool not in _READ_TOOLS]
        if extra and self.spec.access is Access.READ:
            raise not_enforced(PI.label, f"the tools {', '.join(extra)}")
        if thinking and (level := as_text(state.get("thinkingLevel"))) not in ("", thinking):
            self.link.emit(Warned(f"{PI.label} used thinking {level!r}, not {thinking!r}."))
        native = Native(state["sessionId"], as_text(state.get("sessionFile")) or None)
        self.link.emit(Reported(native=native))
        if native.path:
            self._session = native, await anyio.to_thread.run_sync(Tail, Path(native.path))

    async def send(self) -> None:
        text, self._sent, self._parser.notice = prompt_text(self.spec), True, ""
        # A space keeps Pi from taking it as a command, a skill or a template.
        accepted = await self._command("prompt", message=f" {text}" if text[:1] == "/" else text, images=self._images)
        self._images = []
        if accepted.get("disposition") == "handled":
            raise TurnlogError.of(blocked_by_hook(self._parser.notice))

    async def cancel(self) -> None:
        self.link.post({"id": "abort", "type": "abort"})

    def receive(self, message: Json) -> None:
        kind, method = message.get("type"), message.get("method")
        if kind == "response" and message.get("id") in ("get_state", "prompt"):
            self._replies[message["id"]] = message
            self._replied.set()
        elif kind == "extension_ui_request" and method in DIALOGS:
            self._request(message)
        elif kind == "extension_ui_request" and message.get("statusKey") == GATE:
            self._tools = as_list(json.loads(message["statusText"]))
        elif self._sent or kind in ("extension_error", "extension_ui_request"):
            self.emit(self._parser.feed(message))
            if self._parser.outcome:
                self.link.end(self._parser.outcome)

    def _request(self, request: Json) -> None:
        key, reply = str(request.get("id")), {"type": "extension_ui_response", "id": request.get("id")}
        self._requests.put_soon(
            key,
            lambda: ask_of(request, lambda path: current_text(self.spec.folder / path)),
            lambda response: self.link.post(reply | response_to(request, response)),
            as_text(dig(gated_call(request), "toolCallId")) or None,
        )
        if timeout := as_number(request.get("timeout")):  # after which Pi goes on without saying so

            async def lapse() -> None:
                await anyio.sleep(timeout / SECOND)
                self._requests.withdraw(key)

            self.link.start_soon(lapse)

    def usage(self) -> Usage | None:
        return self._parser.spent[0] if self._parser.spent else None

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        native = with_entry_ids(self._session[0], self._session[1].rows()) if self._session else None
        return [Reported(native=native, usage=self._parser.usage())], outcome
