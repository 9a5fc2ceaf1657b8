"""One turn with `codex app-server`."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path

import anyio
import anyio.to_thread

from turnlog.model.access import Access
from turnlog.model.dialects.failures import model_failure
from turnlog.model.dialects.fields import as_list, as_object, as_text, dig
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.events import COMPLETED, Event, Outcome, Reported
from turnlog.model.records import AskKind, Json, Native, Usage

from ..asks import OpenAsks
from ..base import AskResponse, ContextLost, Driver, Launch, Link, Resume, TurnSpec
from ..cli_files import Tail
from ..common import images_of, not_enforced, prompt_text
from ..rpc import Rpc, RpcError
from ..schemas import strict
from . import CODEX
from .parser import CodexParser
from .requests import request_of

_CLIENT = {"name": "turnlog", "version": "1"}
_TIDY_SECONDS = 5
_UNWANTED = ("turn/diff/updated", "item/commandExecution/outputDelta", "item/reasoning/summaryTextDelta")
_PROFILES = {Access.READ: "turnlog-read", Access.EDIT: "turnlog-worktree"}
_AFTERWARDS = {Access.READ: ":read-only", Access.EDIT: ":workspace"}
"""A thread remembers its profile by name, and a terminal could not resume it with ours."""

_GIT_DATA = ("objects", "refs", "logs", "reftable", "lfs")
_GIT_SETTINGS = ("config.worktree", "commondir", "gitdir")
_SANDBOXES = {Access.EDIT: "workspace-write", Access.FULL: "danger-full-access"}
_REPORTED = {Access.READ: ("readOnly", "never", "user"), Access.EDIT: ("workspaceWrite", "untrusted", "user")}
_OUTSIDE_THE_SANDBOX = ("hooks", "plugins", "apps", "browser_use", "computer_use", "skill_mcp_dependency_install")


class CodexDriver(Driver):
    logs_usage = True

    def __init__(self, spec: TurnSpec, link: Link) -> None:
        super().__init__(spec, link)
        self._rpc = Rpc(link)
        self._parser = CodexParser()
        self._requests = OpenAsks(link)
        self._folder = spec.folder
        self._rollout: Tail | None = None
        self._usage_log: Tail | None = None
        self._reading = anyio.Lock()

    def launch(self) -> Launch:
        self._folder = self.spec.folder.resolve()
        if self.spec.access is Access.READ:
            _unreadable(self.spec).mkdir(exist_ok=True)
        return Launch(["app-server"])

    async def open(self) -> None:
        try:
            await self._open()
        except RpcError as error:
            raise TurnlogError.of(model_failure(error.message, login=CODEX.login)) from error

    async def _open(self) -> None:
        spec, rpc = self.spec, self._rpc
        capabilities = {"experimentalApi": True, "optOutNotificationMethods": _UNWANTED}
        await rpc.call("initialize", {"clientInfo": _CLIENT, "capabilities": capabilities})
        rpc.notify("initialized", {})
        await self._check_login()
        config = await rpc.call("config/read", {"cwd": str(self._folder)}) if _profile(spec) else None
        settings = _thread_settings(spec, as_object(dig(config, "config")))
        if spec.resume:
            opened = await self._resume(spec.resume, {**settings, "cwd": str(self._folder), "excludeTurns": True})
        else:
            # With a `cwd`, this call would mark the folder as trusted in the user's config.toml.
            start = {**settings, "developerInstructions": spec.instructions, "experimentalRawEvents": True}
            opened = await rpc.call("thread/start", start)
        _check_access(spec, as_object(opened))
        native = Native(opened["thread"]["id"], as_text(dig(opened, "thread", "path")) or None)
        self._parser.native = native
        self.link.emit(Reported(native=native, model=as_text(opened.get("model")) or None))
        if spec.resume and spec.instructions:  # a thread ignores `developerInstructions` after its start
            content = [{"type": "input_text", "text": spec.instructions}]
            item = {"type": "message", "role": "developer", "content": content}
            await rpc.call("thread/inject_items", {"threadId": native.session_id, "items": [item]})
        if native.path:
            self._rollout = await anyio.to_thread.run_sync(Tail, Path(native.path))
            self._usage_log = copy(self._rollout)

    async def _check_login(self) -> None:
        """Logged out, Codex would still send the turn, and retry it."""
        with suppress(RpcError):
            state = as_object(await self._rpc.call("account/read", {}))
            if state.get("requiresOpenaiAuth") and not state.get("account"):
                raise TurnlogError.of(model_failure("Not logged in", login=CODEX.login))
            if dig(state, "account", "type") == "chatgpt":  # It asks the vendor, so the turn does not wait for it.
                self._rpc.request("account/rateLimits/read", {}, self._take_rate_limits)

    def _take_rate_limits(self, reply: Json) -> None:
        self.emit(self._parser.rate_limits(as_object(reply.get("result"))))

    async def _resume(self, resume: Resume, settings: Json) -> Json:
        """A thread that another process has open is forked."""
        native = resume.native
        settings = {**settings, "threadId": native.session_id}
        if resume.fork and not native.checkpoint:
            raise ContextLost("that turn's place in the thread is not known")
        try:
            if not resume.fork:
                try:
                    return as_object(await self._rpc.call("thread/resume", settings))
                except RpcError as error:
                    if "active writer" not in error.message:
                        raise
            return as_object(await self._rpc.call("thread/fork", {**settings, "lastTurnId": native.checkpoint}))
        except RpcError as error:
            raise ContextLost(error.message) from error

    async def send(self) -> None:
        spec = self.spec
        images = [{"type": "localImage", "path": str(file.path)} for file in images_of(spec)]
        prompt = [*images, {"type": "text", "text": prompt_text(spec)}]
        turn = {**self._where(), "input": prompt, "effort": spec.thinking}
        if schema := strict(spec.result_schema):
            turn["outputSchema"] = schema
        self._parser.sent = True
        try:
            started = await self._rpc.call("turn/start", turn)
        except RpcError as error:
            if "exceeds the maximum length" in error.message:
                raise TurnlogError(Code.LIMIT_EXCEEDED, f"{CODEX.label} refused the prompt: {error.message}") from error
            raise TurnlogError.of(model_failure(error.message, login=CODEX.login)) from error
        self.emit(self._parser.begin(dig(started, "turn")))

    async def cancel(self) -> None:
        """Its commands live on after this, until its input is closed."""
        self._parser.stopping = True
        with suppress(RpcError):
            await self._rpc.call("turn/interrupt", self._where("turnId"))

    def _where(self, turn_field: str | None = None) -> Json:
        native = self._parser.native or Native("")
        return {"threadId": native.session_id, **({turn_field: native.turn_id or ""} if turn_field else {})}

    def receive(self, message: Json) -> None:
        if self._rpc.take_reply(message):
            return
        if "id" in message:
            self._request(message)
            return
        if message["method"] == "serverRequest/resolved":
            self._requests.withdraw(str(dig(message, "params", "requestId")))
        elif message["method"] == "thread/tokenUsage/updated" and self.spec.resume:  # it follows each round of calls
            self.link.start_soon(self._catch_up)
        self.emit(self._parser.feed(message))
        if message["method"] == "turn/completed" and self._parser.outcome:
            self._finish(self._parser.outcome)

    def _finish(self, outcome: Outcome) -> None:
        async def tidy_up() -> None:
            with suppress(RpcError), anyio.move_on_after(_TIDY_SECONDS):
                settings = {**self._where(), "permissions": _AFTERWARDS[self.spec.access]}
                await self._rpc.call("thread/settings/update", settings)
            self.link.end(outcome)

        if _profile(self.spec):
            self.link.start_soon(tidy_up)
        else:
            self.link.end(outcome)

    def _request(self, message: Json) -> None:
        request = request_of(message, self._parser.running, self._folder)
        if request is None:
            self._rpc.refuse(message["id"])
            return

        def reply(response: AskResponse) -> None:
            if response.message and not response.allowed and request.ask.kind is AskKind.PERMISSION:
                reason = [{"type": "text", "text": f"That request was denied: {response.message}"}]
                self._rpc.request("turn/steer", {**self._where("expectedTurnId"), "input": reason}, lambda _: None)
            self._rpc.respond(message["id"], request.result(response))

        self._requests.put(str(message["id"]), request.ask, reply, request.call_key)

    def _unshown_calls(self) -> list[Event]:
        return [call for row in (self._rollout.rows() if self._rollout else ()) for call in self._parser.feed_row(row)]

    async def _catch_up(self) -> None:
        async with self._reading:
            with anyio.CancelScope(shield=True):  # what was read is not read again
                self.emit(await anyio.to_thread.run_sync(self._unshown_calls))

    def usage(self) -> Usage | None:
        return self._parser.usage()

    def logged_usage(self) -> Usage | None:
        """Usage by Codex's own file.

        Its notifications count a request only once that request's calls have ended, when the next is on its way.
        """
        rows = self._usage_log.rows() if self._usage_log else ()
        return [None, *filter(None, map(self._parser.usage_in, rows))][-1]

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        events = self._unshown_calls()
        if outcome != COMPLETED:
            events.append(Reported(usage=self._parser.logged_usage or self._parser.usage()))
        return events, outcome


def _unreadable(spec: TurnSpec) -> Path:
    return spec.scratch / "unreadable"


def _profile(spec: TurnSpec) -> str | None:
    """The permission profile of our own that the turn needs, if any."""
    return _PROFILES.get(spec.access) if spec.access is Access.READ or spec.worktree_git else None


def _in_a_worktree(own: Path, sandbox: Json) -> Json:
    """The usual sandbox, with the user's settings for it, and with git's data but never its hooks or configuration."""
    writable = [
        *as_list(sandbox.get("writable_roots")),
        own,
        *filter(Path.exists, map(own.parents[1].joinpath, _GIT_DATA)),
    ]
    fixed = [*map(own.joinpath, _GIT_SETTINGS), *filter(Path.exists, [own / "modules"])]
    temporary = {":tmpdir": "exclude_tmpdir_env_var", ":slash_tmp": "exclude_slash_tmp"}
    fixed_too = [name for name, setting in temporary.items() if sandbox.get(setting)]
    paths = {**dict.fromkeys(map(str, writable), "write"), **dict.fromkeys([*map(str, fixed), *fixed_too], "read")}
    return {"extends": ":workspace", "filesystem": paths, "network": {"enabled": bool(sandbox.get("network_access"))}}


def _thread_settings(spec: TurnSpec, effective: Json) -> Json:
    """Settings that hold a thread to its access level. `effective` is Codex's own configuration for the folder."""
    # Sub-agents and goals work on after the turn has ended.
    config: Json = {"agents.enabled": False, "features.goals": False}
    common = {"model": spec.model, "approvalsReviewer": "user", "config": config}
    profile = _profile(spec)
    if spec.access is Access.EDIT and spec.worktree_git:
        sandbox = as_object(effective.get("sandbox_workspace_write"))
        config[f"permissions.{profile}"] = _in_a_worktree(spec.worktree_git, sandbox)
        return {**common, "permissions": profile, "approvalPolicy": "untrusted"}
    if spec.access is not Access.READ:
        return {**common, "sandbox": _SANDBOXES[spec.access], "approvalPolicy": "untrusted"}
    # An `allow` in a rules file lets a command out of the plain read-only sandbox, but never out of one that
    # denies the reading of some path. Hence a profile that denies an empty folder.
    config[f"permissions.{profile}"] = {"filesystem": {":root": "read", str(_unreadable(spec)): "deny"}}
    config |= {f"features.{name}": False for name in _OUTSIDE_THE_SANDBOX}
    config["mcp_servers"] = {name: {"enabled": False} for name in as_object(effective.get("mcp_servers"))}
    config["notify"] = []
    return {**common, "permissions": profile, "approvalPolicy": "never"}


def _check_access(spec: TurnSpec, opened: Json) -> None:
    found = (dig(opened, "sandbox", "type"), opened.get("approvalPolicy"), opened.get("approvalsReviewer") or "user")
    if found != _REPORTED.get(spec.access, found):
        raise not_enforced(CODEX.label, "the sandbox {} and the approval policy {}, reviewed by {}".format(*found))
    if _profile(spec) and (profile := dig(opened, "activePermissionProfile", "id")) != _profile(spec):
        raise not_enforced(CODEX.label, f"the permission profile {profile}")
