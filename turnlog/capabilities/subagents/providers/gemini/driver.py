"""One turn with `gemini --acp`."""

import glob
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path

import anyio
import anyio.to_thread

from turnlog.model.access import Access
from turnlog.model.dialects.fields import as_list, as_text, dig
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.events import COMPLETED, Event, Outcome, Reported, Warned
from turnlog.model.records import Ask, AskKind, Json, Native, Usage

from ..acp.driver import AcpDriver
from ..acp.options import MODE, THINKING
from ..base import AskResponse, ContextLost, Launch, TurnSpec
from ..cli_files import Tail, current_text, settings_in, small_file
from ..common import key_is_billed, not_enforced
from ..declaration import home_of
from ..rpc import RpcError
from . import GEMINI
from .parser import NO_ANSWER, PLAN_TITLE, GeminiParser, facts_in, loses_prompt
from .telemetry import telemetry_failure, telemetry_variables

_SUBAGENTS = ("invoke_agent",)
_CHANGING = (
    "run_shell_command",
    "write_file",
    "replace",
    "save_memory",
    "activate_skill",
    "enter_plan_mode",
    "exit_plan_mode",
    "discovered_tool_*",
    "mcp_*",
)
_PROJECT_HINT = "This project's own instructions are in GEMINI.md. Read it first, unless you have it already."
_LOADS_SAFELY = (0, 72)
_POLL_SECONDS = 0.25

_KEYS = {None: "GEMINI_API_KEY", "gemini-api-key": "GEMINI_API_KEY", "vertex-ai": "GOOGLE_API_KEY"}
"""By the login that its settings select. Any other login uses no key."""


def _own_folder(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("GEMINI_CLI_HOME") or home_of(environment), ".gemini")


def _session_file(session_id: str, environment: Mapping[str, str]) -> Path | None:
    """The session's largest file, since the CLI also leaves files that hold only a header."""
    with suppress(OSError):
        pattern = f"tmp/*/chats/session-*-{glob.escape(session_id[:8])}.jsonl"
        return max(_own_folder(environment).glob(pattern), key=lambda path: path.stat().st_size, default=None)
    return None


class GeminiDriver(AcpDriver):
    parser_type = GeminiParser
    parser: GeminiParser
    links_files = False  # beside a link, it drops the images
    authenticates = False  # that would write to the user's settings
    punctual = True
    logs_usage = True

    _log: Tail | None = None
    _usage_log: tuple[Tail, GeminiParser] | None = None
    """A second reader of the session's file, for another thread."""
    _following = False
    _key_warning: Warned | None = None

    def prepare(self) -> Launch:
        spec, folder = self.spec, _own_folder(self.spec.environment)
        earlier = _session_file(spec.resume.native.session_id, spec.environment) if spec.resume else None
        if earlier and any(map(loses_prompt, Tail(earlier, whole=True).rows())):
            raise ContextLost("Gemini CLI would load the session without its first prompt")
        settings = settings_in(small_file(folder / "settings.json"))
        denied = _SUBAGENTS + _CHANGING if spec.access is Access.READ else _SUBAGENTS
        policy = spec.scratch / "policy.toml"
        if spec.access is Access.READ and "," in str(policy):
            raise TurnlogError(
                Code.UNSUPPORTED,
                f"{GEMINI.label} cannot be held to `read`: it would split the path of its policy, {policy}, at the "
                "comma. Set TURNLOG_HOME to a path without one.",
            )
        policy.write_text(f'[[rule]]\ntoolName = {json.dumps(denied)}\ndecision = "deny"\npriority = 999\n')
        # The flag takes the place of the user's own policies, so those are named too.
        policies = [*map(as_text, as_list(settings.get("policyPaths")))] or [str(folder / "policies")]
        arguments = ["--acp", "--approval-mode=default", *(f"--policy={path}" for path in (policy, *policies))]
        arguments += [f"--model={spec.model}"] if spec.model else []
        if spec.attachments_folder and spec.attachments_folder.is_dir():
            arguments.append(f"--include-directories={spec.attachments_folder}")
        project = settings_in(small_file(spec.folder / ".gemini/settings.json"))
        self._key_warning = key_warning(spec, folder, settings, project)
        environment = {"GEMINI_CLI_NO_RELAUNCH": "true", **telemetry_variables(spec, folder, settings, project)}
        # A trusted folder's hooks and MCP servers run unasked. At `edit`, the user's own decision holds.
        if spec.access is not Access.EDIT:
            environment["GEMINI_CLI_TRUST_WORKSPACE"] = "true" if spec.access is Access.FULL else "false"
        if spec.access is not Access.FULL and not spec.resume and (spec.folder / "GEMINI.md").is_file():
            self.spec = replace(spec, instructions="\n\n".join(filter(None, (spec.instructions, _PROJECT_HINT))))
        return Launch(arguments, environment)

    async def session_to_resume(self, native: Native) -> str:
        """0.61 empties a session that it loads, or deletes it on its next start, and replays it into the new turn."""
        if () < tuple(map(int, re.findall(r"\d{1,9}", self.agent_version)[:2])) < _LOADS_SAFELY:
            raise ContextLost(f"{GEMINI.label} {self.agent_version} may destroy a session by loading it")
        return native.session_id

    def cannot_load(self, error: RpcError) -> bool:
        """With a key in the environment and no login in its settings, it opens a new session but loads none."""
        return True

    async def configure(self) -> None:
        await self.choose(THINKING, self.spec.thinking)
        if (mode := self.options.get(MODE)) and mode.current != "default":
            raise not_enforced(GEMINI.label, f"the mode {mode.current}")
        await anyio.to_thread.run_sync(self._find_log)
        if self._key_warning:
            self.link.emit(self._key_warning)

    def _find_log(self) -> None:
        if path := _session_file(self.session_id, self.spec.environment):
            self._log = Tail(path)
            self._usage_log = copy(self._log), GeminiParser()

    def native(self) -> Native:
        return Native(self.session_id, str(self._log.path) if self._log else None, self.parser.turn_id)

    def update(self, update: Json) -> None:
        super().update(update)
        if self.parser.waiting and not self._log:
            self.emit(self.parser.release())
        elif self.parser.waiting and not self._following:
            self._following = True
            self.link.start_soon(self._follow)

    async def _follow(self) -> None:
        """The CLI writes a call to its file just after it reports the call's end."""
        while True:
            self.emit(self.parser.feed_facts(await anyio.to_thread.run_sync(self._new_facts)))
            if not self.parser.waiting:
                break
            await anyio.sleep(_POLL_SECONDS)
        self._following = False

    def _new_facts(self) -> list[Json]:
        return [fact for row in self._log.rows() for fact in facts_in(row, self.prompt_text)] if self._log else []

    def logged_usage(self) -> Usage | None:
        if not self._usage_log:
            return Usage()
        log, counter = self._usage_log
        facts = (fact for row in log.rows() for fact in facts_in(row, self.prompt_text))
        list(counter.feed_facts(fact for fact in facts if "id" not in fact))
        return counter.logged_usage()

    def put(
        self, request_id: object, ask: Ask, reply: Callable[[AskResponse], Json], call_key: str | None = None
    ) -> None:
        """A request to approve a plan gives only the name of its file."""
        put = super().put

        async def put_plan() -> None:
            plan = await anyio.to_thread.run_sync(current_text, Path(ask.title.removeprefix(PLAN_TITLE)))
            put(request_id, replace(ask, detail=plan), reply, call_key)

        if ask.kind is AskKind.PLAN:
            self.link.start_soon(put_plan)
        else:
            put(request_id, ask, reply, call_key)

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        events = [*self.parser.feed_facts(self._new_facts()), *self.parser.close(), Reported(native=self.native())]
        if not self.parser.counted:
            events.append(Reported(usage=self.parser.logged_usage()))
        if outcome in (COMPLETED, NO_ANSWER) and (failure := telemetry_failure(self.spec)):
            outcome = Outcome.failed(failure)
        return events, outcome


def key_warning(spec: TurnSpec, own_folder: Path, user: Json, project: Json) -> Warned | None:
    """For an API key that Gemini CLI takes from a `.env` file that came with the workspace. It blocks.

    The CLI reads the nearest `.env`, even in a folder that it does not trust. A variable that is set counts for more.
    """
    trusted = spec.access is Access.FULL or (spec.access is Access.EDIT and _trusts(spec, own_folder, user))
    layers = (project, user) if trusted else (user,)
    login = _setting(layers, "security", "auth", "selectedType")
    name = next((name for selected, name in _KEYS.items() if selected == login), None)
    if name is None or name in spec.environment:
        return None
    ignored = _setting(layers, "advanced", "ignoreLocalEnv") or "--ignore-env" in spec.command
    names = [each for each, read in ((".gemini/.env", trusted), (".env", not ignored)) if read]
    files = (folder / each for folder in (spec.folder, *spec.folder.parents) for each in names)
    file = next((each for each in files if each.exists()), None)
    if file is None or file.parent in (own_folder, home_of(spec.environment)):
        return None
    given = re.search(
        rf"""^[ \t]*(?:export[ \t]+)?{name}[ \t]*[=:][ \t]*["'`]?\w""", current_text(file) or "", re.MULTILINE
    )
    return key_is_billed(GEMINI.label, name, file) if given else None


def _setting(layers: Sequence[Json], *keys: str) -> object:
    return next((value for layer in layers if (value := dig(layer, *keys)) is not None), None)


def _trusts(spec: TurnSpec, own_folder: Path, user: Json) -> bool:
    """Of the user's rules that cover the folder, the one with the longest path decides."""
    if dig(user, "security", "folderTrust", "enabled") is False:
        return True
    file = spec.environment.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or own_folder / "trustedFolders.json"
    covering = [
        (len(path), level != "DO_NOT_TRUST")
        for path, level in settings_in(small_file(Path(file))).items()
        if spec.folder.is_relative_to(Path(path).parent if level == "TRUST_PARENT" else path)
    ]
    return max(covering, default=(0, False))[1]
