"""GitHub Copilot CLI. It mixes notices and failures into the answer, so its own log has the last word."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import anyio.to_thread
import psutil

from turnlog.model.access import Access
from turnlog.model.clock import wall_clock
from turnlog.model.dialects import copilot as dialect
from turnlog.model.dialects.failures import model_failure
from turnlog.model.dialects.fields import as_int, as_object, as_objects, as_text, dig, first_text, total_usage
from turnlog.model.errors import Failure
from turnlog.model.events import COMPLETED, Answered, Called, Event, Logged, Outcome, Reported, Warned
from turnlog.model.machines import Supports
from turnlog.model.records import Ask, Json, Native, ToolKind, Usage
from turnlog.model.states import CallStatus

from ..base import Launch, Provider
from ..common import home_of, not_enforced
from ..tail import Tail
from . import calls
from .driver import AcpDriver
from .options import MODE, options_of
from .own_files import project_folders, settings_in, small_file, would_run
from .parser import AcpParser, Call

_LABEL = "GitHub Copilot CLI"
_LOGIN = "copilot login"
_SESSIONS = "session-state"
_TRUST = ("trustedFolders", "trusted_folders")
_NOTICES = ("Info: ", "Warning: ", "Error: ")
_DISABLED = "Info: Disabled tools: "
_AGENT_MODE = "https://agentclientprotocol.com/protocol/session-modes#agent"
_ALLOW_ALL = "permissions"
_READ_ONLY = ("--available-tools=view,grep,rg,glob", "--deny-tool=write,shell", "--disable-builtin-mcps")
_NO_SUBAGENTS = ("--excluded-tools=task,read_agent,write_agent,list_agents",)
_NAMES = {
    ("execute", "command"): "bash",
    ("edit", "file_text"): "create",
    ("edit", "new_str"): "edit",
    ("read", "path"): "view",
}
"""ACP omits the tool's name. A kind and an argument tell the commonest until the log is read."""


class CopilotParser(AcpParser):
    label, login = _LABEL, _LOGIN

    def __init__(self, *, resumed: bool = False, read_only: bool = False) -> None:
        super().__init__(resumed=resumed, read_only=read_only)
        self._notices: deque[str] = deque(maxlen=20)
        self._size: int | None = None
        self._attempts = 1
        self._error = ""
        """An error notice that nothing has followed."""

    def feed(self, update: Json) -> Iterator[Event]:
        """It reports the size of its context before each request. The same size again is its only sign of a retry."""
        size = as_int(update.get("used"))
        if size is not None and size == self._size:
            self._attempts += 1
            yield Reported(activity=f"Retrying: attempt {self._attempts} of a request to the model")
        elif size is not None or "content" in update or "toolCallId" in update:
            self._size, self._attempts = size, 1
        yield from super().feed(update)

    def hear(self, text: str, message_id: object) -> Iterator[Event]:
        self._error = text.removeprefix("Error: ") if text.startswith("Error: ") else ""
        if not text.startswith(_NOTICES):
            yield from super().hear(text, message_id)
            return
        self._notices.append(text[:200])
        yield Logged(f"{text}\n")
        if self.read_only and text.startswith(_DISABLED) and "bash" not in text.removeprefix(_DISABLED).split(", "):
            raise not_enforced(_LABEL, "that it still has its shell")
        if "Retrying" in text:
            self.new_message = True
            yield Reported(activity=f"Retrying: {text.partition(' ')[2][:200]}")

    def describe(self, call: Call) -> Called:
        arguments = call.fields.get("rawInput")
        if as_text(arguments).startswith("*** Begin Patch"):
            return dialect.call_started(call.key, "apply_patch", arguments)
        for (kind, argument), name in _NAMES.items():
            if call.fields.get("kind") == kind and argument in as_object(arguments):
                return dialect.call_started(call.key, name, arguments)
        return super().describe(call)

    def conclude(self, call: Call) -> Called:
        end, output = super().conclude(call), call.fields.get("rawOutput")
        codes = [as_int(part.get("exitCode")) for part in as_objects(dig(output, "contents"))]
        return replace(
            end,
            status=CallStatus.DENIED if dig(output, "code") in ("rejected", "denied") else end.status,
            result=first_text(output, "content", "message") or end.result,
            exit_code=codes[-1] if codes and call.fields.get("kind") == "execute" else None,
        )

    def ask(self, call: Call, asked: Json) -> Ask:
        """One call may ask several times: for a command, for a path, for a URL."""
        ask, whole = super().ask(call, asked), self.describe(call)
        if whole.kind is ToolKind.EXECUTE and ask.tool_kind is not ToolKind.EXECUTE:
            return replace(ask, title=f"{ask.title}: {whole.title}", tool=whole.name, tool_kind=ToolKind.OTHER)
        stated = calls.paths_of(asked)  # absolute, but for a patch only one of its files
        paths = (*stated, *(p for p in whole.paths or () if not any(s == p or s.endswith(f"/{p}") for s in stated)))
        if diff := first_text(asked.get("rawInput"), "diff").lstrip("\n"):
            ask = replace(ask, title=f"{ask.title} {', '.join(paths)}", diff=diff, detail=None)
        return replace(ask, tool=whole.name, paths=() if ask.command else paths)

    def end(self, reply: Json) -> tuple[list[Event], Outcome]:
        events, outcome = super().end(reply)
        if self._error and outcome == COMPLETED:
            outcome = Outcome.failed(model_failure(self._error, login=_LOGIN, now=wall_clock()))
        return events, outcome

    def review(
        self, rows: Iterable[Json], native: Native, outcome: Outcome, finished: bool
    ) -> tuple[list[Event], Outcome]:
        """Set the turn against its rows in the CLI's log. `finished`: the outcome is the CLI's own word."""
        events: list[Event] = []
        usages: list[Usage] = []
        failure: Failure | None = None
        answer = model = ""
        last = None
        for row in rows:
            kind, data = row.get("type"), as_object(row.get("data"))
            if kind == "user.message":
                native = replace(native, turn_id=native.turn_id or as_text(row.get("id")) or None)
            elif kind == "tool.execution_start" and self.knows(key := as_text(data.get("toolCallId"))):
                started = dialect.call_started(key, as_text(data.get("toolName")), data.get("arguments"))
                events.append(replace(started, arguments=None))
            elif kind == "session.usage_record":
                usages.append(dialect.usage_of(data.get("usage")))
                failure, model = dialect.stop_failure(data.get("usage")), first_text(data.get("usage"), "model")
            elif kind == "assistant.message":
                answer, last = as_text(data.get("content")) or answer, kind
            elif kind == "session.error":
                failure, last = dialect.error_failure(data, login=_LOGIN, now=wall_clock()), kind
            elif kind == "abort":
                last = kind
        if any(notice in answer for notice in self._notices):  # the model's own words only looked like a notice
            events.append(Answered(answer))
        events.append(Reported(native=native, model=model or None, usage=total_usage(usages) if finished else None))
        if finished and last == "abort" and outcome == COMPLETED:
            events.append(Warned("Copilot ends its turn when a request is denied. Resume to let it go on."))
        if finished and (failure or (last == "assistant.message" and self._error and self._error[:200] in answer)):
            outcome = Outcome.failed(failure) if failure else COMPLETED
        return events, outcome


def _own_folder(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("COPILOT_HOME") or home_of(environment) / ".copilot")


def _session_folder(session_id: str, environment: Mapping[str, str]) -> Path:
    return _own_folder(environment) / _SESSIONS / session_id


def _refuse_hooks(folder: Path) -> None:
    """Under ACP it runs these even in a folder that it does not trust, and in spite of `disableAllHooks`."""
    for hooks in (above / ".github/hooks" for above in project_folders(folder)):
        if any(hooks.rglob("*.json")):
            raise would_run(_LABEL, hooks)


def _distrust(own: Path, view: Path) -> dict[str, str]:
    """A trusted repository's MCP servers and hooks run unasked. Give the CLI a view of its folder that trusts none."""
    state = settings_in(small_file(own / "config.json"))
    if not any(state.get(key) for key in _TRUST):
        return {}
    view.mkdir(mode=0o700)
    (view / "config.json").write_text(json.dumps({key: value for key, value in state.items() if key not in _TRUST}))
    (own / _SESSIONS).mkdir(mode=0o700, exist_ok=True)
    for entry in own.iterdir():
        if entry.name != "config.json" and entry.suffix != ".lock":
            (view / entry.name).symlink_to(entry)
    return {"COPILOT_HOME": str(view)}


class CopilotDriver(AcpDriver):
    parser_type = CopilotParser
    parser: CopilotParser
    instructions_in_prompt = False
    links_files = False

    def prepare(self) -> Launch:
        spec = self.spec
        arguments = ["--acp", "--no-auto-update", *(_READ_ONLY if spec.access is Access.READ else _NO_SUBAGENTS)]
        # As flags, these last only for this process.
        arguments += [f"--model={spec.model}"] if spec.model else []
        arguments += [f"--reasoning-effort={spec.thinking}"] if spec.thinking else []
        environment = {"COPILOT_ALLOW_ALL": "false"}
        if spec.instructions:
            (spec.scratch / "turnlog.instructions.md").write_text(spec.instructions, "utf-8", "replace")
            folders = (spec.environment.get("COPILOT_CUSTOM_INSTRUCTIONS_DIRS"), str(spec.scratch))
            environment["COPILOT_CUSTOM_INSTRUCTIONS_DIRS"] = ",".join(filter(None, folders))
        if spec.access is Access.READ:
            _refuse_hooks(spec.folder)
            environment |= _distrust(_own_folder(spec.environment), spec.scratch / "home")
        return Launch(arguments, environment)

    async def configure(self) -> None:
        """A loaded session keeps the mode and the `/allow-all on` that it had in a terminal."""
        for category, wanted in ((MODE, _AGENT_MODE), (_ALLOW_ALL, "off")):
            if category in self.options:
                await self.choose(category, wanted)
        self._check()
        log = _session_folder(self.session_id, self.spec.environment) / "events.jsonl"
        self._log = await anyio.to_thread.run_sync(Tail, log)

    def _check(self) -> None:
        if (option := self.options.get(_ALLOW_ALL)) and option.current != "off":
            raise not_enforced(_LABEL, "that it allows everything without asking")

    def update(self, update: Json) -> None:
        if self.prompted and update.get("sessionUpdate") == "config_option_update":
            self.options |= options_of(update)
            self._check()
        super().update(update)

    def native(self) -> Native:
        return Native(self.session_id, str(self._log.path))

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        events, outcome = self.parser.review(self._log.rows(), self.native(), outcome, self.finished(outcome))
        return [*self.parser.close(), *events], outcome


def _is_open(native: Native, environment: Mapping[str, str]) -> bool:
    """A lock is named after its process. One that is younger than the lock has only inherited the number."""
    for lock in _session_folder(native.session_id, environment).glob("inuse.*.lock"):
        try:
            if psutil.Process(int(lock.name.split(".")[1])).create_time() <= lock.stat().st_mtime + 2:
                return True
        except (psutil.Error, OSError, ValueError):
            continue
    return False


COPILOT = Provider(
    name="copilot",
    label=_LABEL,
    driver=CopilotDriver,
    supports=Supports(),
    programs=("copilot",),
    install="npm install -g @github/copilot",
    login=_LOGIN,
    tested_version="1.0.102",
    oldest_version="1.0.81",  # before it, turning `allow_all` off could fail silently
    switches=(
        "--acp",
        "--no-auto-update",
        "--available-tools",
        "--excluded-tools",
        "--deny-tool",
        "--disable-builtin-mcps",
        "--model",
        "--reasoning-effort",
    ),
    nesting_variables=(
        "COPILOT_CLI",
        "COPILOT_AGENT_SESSION_ID",
        "COPILOT_CLI_RESOLVED_DIST_DIR",
        "COPILOT_CLI_BINARY_VERSION",
    ),
    resume_arguments=lambda native: (f"--resume={native.session_id}",),
    is_open=_is_open,
)
