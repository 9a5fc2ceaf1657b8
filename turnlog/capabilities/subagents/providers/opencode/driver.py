"""One turn with `opencode acp`. It always serves HTTP too: that gets a password, and tells what ACP does not."""

import base64
import http.client
import json
import secrets
import socket
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import anyio
import anyio.to_thread

from turnlog.model.access import Access
from turnlog.model.clock import rfc3339, wall_clock
from turnlog.model.dialects.fields import as_int, as_objects, dig, first_text, object_in, total_usage
from turnlog.model.dialects.opencode import usage_of
from turnlog.model.errors import Code, TurnlogError, unknown
from turnlog.model.events import Event, Logged, Outcome, Reported
from turnlog.model.records import Json, Native, Usage

from ..acp.driver import AcpDriver
from ..acp.options import MODE, MODEL
from ..base import ContextLost, Launch, Link, TurnSpec
from ..cli_files import settings_in, small_file, would_run
from ..common import not_enforced
from ..declaration import home_of
from . import OPENCODE
from .parser import OpenCodeParser, review
from .settings import (
    SettingsFile,
    configured_model,
    future_marker,
    project_plugin,
    settings_files,
    turn_settings,
)

_HOST = "127.0.0.1"
_USER = "opencode"
_HOSTED = "opencode"
_HTTP_SECONDS = 60
_POLL_SECONDS = 1.0
_IN_SESSION = "FROM message WHERE session_id = ?"


class OpenCodeDriver(AcpDriver):
    parser_type = OpenCodeParser
    parser: OpenCodeParser
    instructions_in_prompt = False
    links_files = False
    forks = True
    authenticates = False
    punctual = True
    logs_usage = True

    def __init__(self, spec: TurnSpec, link: Link) -> None:
        super().__init__(spec, link)
        self._agent = f"turnlog-{secrets.token_hex(4)}"
        """A name that no repository's settings can redefine."""
        self._password = secrets.token_urlsafe(24)
        self._port = 0
        self._files: list[SettingsFile] = []
        self._marker: Path | None = None
        self._default_model = ""
        self._has_hosted_login = False
        self._fork_before: Json = {}
        self._sent_at = 0
        self._updated = anyio.Event()

    def prepare(self) -> Launch:
        if self.spec.resume:
            self._check_resume(self.spec.resume.native, self.spec.resume.fork)
        with socket.socket() as probe:
            probe.bind((_HOST, 0))
            self._port = probe.getsockname()[1]
        self._files, self._marker = settings_files(self.spec), future_marker(self.spec.folder)
        self._default_model = configured_model(self.spec, self._files)
        logins = settings_in(small_file(self._data_folder() / "auth.json"))
        self._has_hosted_login = _HOSTED in logins or "OPENCODE_API_KEY" in self.spec.environment
        environment = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(turn_settings(self.spec, self._agent, self._files)),
            "OPENCODE_SERVER_USERNAME": _USER,
            "OPENCODE_SERVER_PASSWORD": self._password,
        }
        if self.spec.access is Access.READ:  # it has no folder trust: a project's MCP servers and plugins just run
            environment["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
            if plugin := project_plugin(self.spec.folder):  # its second loader ignores that switch
                raise would_run(OPENCODE.label, plugin)
        return Launch(["acp", f"--hostname={_HOST}", f"--port={self._port}"], environment)

    def _check_resume(self, native: Native, fork: bool) -> None:
        for (folder,) in self._query("SELECT directory FROM session WHERE id = ?", native.session_id):
            if Path(folder).resolve() != self.spec.folder.resolve():
                raise ContextLost("OpenCode would go on in the folder where the session began")
        if fork:
            ids = [
                row[0] for row in self._query(f"SELECT id {_IN_SESSION} ORDER BY time_created, id", native.session_id)
            ]
            if native.checkpoint not in ids:
                raise ContextLost("OpenCode's store does not show where that turn ended")
            later = ids[ids.index(native.checkpoint) + 1 :]
            self._fork_before = {"messageID": later[0]} if later else {}

    def _data_folder(self) -> Path:
        environment = self.spec.environment
        return Path(environment.get("XDG_DATA_HOME") or home_of(environment) / ".local/share", "opencode")

    def _query(self, statement: str, *values: object) -> list[tuple[str, ...]]:
        """Query OpenCode's database. Each release channel has a file of its own, and the first with rows wins."""
        folder, chosen = self._data_folder(), self.spec.environment.get("OPENCODE_DB")
        for path in [folder / chosen] if chosen else sorted(folder.glob("opencode*.db")):
            with (
                suppress(sqlite3.Error),
                closing(sqlite3.connect(f"file:{quote(str(path))}?mode=ro", uri=True)) as store,
            ):
                if rows := store.execute(statement, values).fetchall():
                    return rows
        return []

    async def _http(self, path: str, body: Json | None = None) -> object:
        """Call OpenCode's HTTP server. Returns `None` if that fails."""

        def fetch() -> object:
            login = base64.b64encode(f"{_USER}:{self._password}".encode()).decode()
            headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection = http.client.HTTPConnection(_HOST, self._port, timeout=_HTTP_SECONDS)
            with suppress(OSError, ValueError, http.client.HTTPException), closing(connection):
                connection.request(method, f"{path}?directory={quote(str(self.spec.folder))}", data, headers)
                with connection.getresponse() as response:
                    return json.load(response) if response.status == http.client.OK else None
            return None

        return await anyio.to_thread.run_sync(fetch, abandon_on_cancel=True)

    async def open(self) -> None:
        try:
            await super().open()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._undo_start)

    def _undo_start(self) -> None:
        """Undo what OpenCode writes to the user's files as it starts, which no switch prevents."""
        for file in self._files:
            file.restore()
        if self._marker:
            with suppress(OSError):
                self._marker.unlink()

    async def session_to_resume(self, native: Native) -> str:
        """ACP's own fork copies the later turns too."""
        if not (self.spec.resume and self.spec.resume.fork):
            return native.session_id
        fork = await self._http(f"/session/{quote(native.session_id, safe='')}/fork", self._fork_before)
        if not (session_id := first_text(fork, "id")):
            raise ContextLost("OpenCode could not fork the session")
        return session_id

    async def configure(self) -> None:
        await super().configure()
        if not self.spec.model and not self.spec.resume and MODEL in self.options:
            self._check_default(self.options[MODEL].values)
        if MODE not in self.options or self._agent not in self.options[MODE].values:
            raise not_enforced(OPENCODE.label, "that it lacks the agent that turnlog defined")
        await self.choose(MODE, self._agent)
        if self.options[MODE].current != self._agent:
            raise not_enforced(OPENCODE.label, f"the agent {self.options[MODE].current}")
        if self.spec.access is Access.READ:
            await self._check_rules()

    def _check_default(self, models: Collection[str]) -> None:
        """Lacking a login or its default model, it would quietly send the prompt to another, even a hosted one."""
        vendors, wanted = {model.partition("/")[0] for model in models}, self._default_model
        if wanted in models or (not wanted and (vendors != {_HOSTED} or self._has_hosted_login)):
            return
        if wanted.partition("/")[0] in vendors:
            problem = unknown("model", wanted, models)
            raise TurnlogError(Code.INVALID_REQUEST, f"{problem} Correct OpenCode's settings, or give `model`.")
        raise TurnlogError(
            Code.PROVIDER_AUTH,
            f"OpenCode has no login for {wanted or 'any model'}. Run `{OPENCODE.login}` on its machine, or name its "
            "API key in `pass_env`. To use one of its free models, give that as `model`.",
        )

    async def _check_rules(self) -> None:
        agent = next(
            (agent for agent in as_objects(await self._http("/agent")) if agent.get("name") == self._agent), {}
        )
        for tool in ("bash", "edit"):
            rules = [rule for rule in as_objects(agent.get("permission")) if rule.get("permission") in ("*", tool)]
            if not rules or (rules[-1].get("pattern"), rules[-1].get("action")) != ("*", "deny"):
                raise not_enforced(OPENCODE.label, f"no rule that denies {tool}")

    async def send(self) -> None:
        self._sent_at = wall_clock()
        self.link.start_soon(self._watch_retries)
        await super().send()

    async def _watch_retries(self) -> None:
        """Poll for retries, which OpenCode does not report over ACP."""
        shown = None
        while True:
            await anyio.sleep(_POLL_SECONDS)
            status = dig(await self._http("/session/status"), self.session_id)
            if dig(status, "type") == "retry" and status != shown:
                when = f" at {rfc3339(at)}" if (at := as_int(dig(status, "next"))) else ""
                notice = f"Retrying{when} (attempt {dig(status, 'attempt')}): {first_text(status, 'message')[:200]}"
                self.emit((Logged(f"{notice}\n"), Reported(activity=notice)))
            shown = status

    def answer(self, method: str, request_id: object, params: Json) -> None:
        if method == "fs/write_text_file":  # it has written the file itself, and would log a refusal as a crash
            self.rpc.respond(request_id, {})
        elif self.parser.lacks_arguments(params.get("toolCall")):
            self.link.start_soon(partial(self._answer_later, method, request_id, params))
        else:
            super().answer(method, request_id, params)

    async def _answer_later(self, method: str, request_id: object, params: Json) -> None:
        """A request can overtake the update that has its call's arguments."""
        with anyio.move_on_after(_POLL_SECONDS):
            while self.parser.lacks_arguments(params.get("toolCall")):
                self._updated = anyio.Event() if self._updated.is_set() else self._updated
                await self._updated.wait()
        super().answer(method, request_id, params)

    def update(self, update: Json) -> None:
        super().update(update)
        self._updated.set()

    def _messages(self) -> list[Json]:
        """The turn's own, from OpenCode's store."""
        statement = f"SELECT id, data {_IN_SESSION} AND time_created >= ? ORDER BY time_created, id"
        return [
            object_in(data.encode()) | {"id": key}
            for key, data in self._query(statement, self.session_id, self._sent_at)
        ]

    def logged_usage(self) -> Usage | None:
        requests = list(filter(None, map(usage_of, self._messages())))
        return (total_usage(requests) or Usage()) if requests else None

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        self._undo_start()
        events, outcome = review(self._messages(), self.native(), outcome, self.finished(outcome))
        return [*self.parser.close(), *events], outcome
