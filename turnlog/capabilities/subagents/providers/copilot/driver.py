"""One turn with `copilot --acp`."""

import json
from collections.abc import Sequence
from copy import copy
from pathlib import Path

import anyio.to_thread

from turnlog.model.access import Access
from turnlog.model.dialects.fields import total_usage
from turnlog.model.events import Event, Outcome
from turnlog.model.records import Json, Native, Usage

from ..acp.driver import AcpDriver
from ..acp.options import MODE, options_of
from ..base import Launch
from ..cli_files import Tail, project_folders, settings_in, small_file, would_run
from ..common import not_enforced
from . import COPILOT, SESSIONS, own_folder, session_folder
from .parser import CopilotParser, usage_in

_TRUST = ("trustedFolders", "trusted_folders")
_AGENT_MODE = "https://agentclientprotocol.com/protocol/session-modes#agent"
_ALLOW_ALL = "permissions"
_READ_ONLY = ("--available-tools=view,grep,rg,glob", "--deny-tool=write,shell", "--disable-builtin-mcps")
_NO_SUBAGENTS = ("--excluded-tools=task,read_agent,write_agent,list_agents",)


def _refuse_hooks(folder: Path) -> None:
    """Under ACP it runs these even in a folder that it does not trust, and in spite of `disableAllHooks`."""
    for hooks in (above / ".github/hooks" for above in project_folders(folder)):
        if any(hooks.rglob("*.json")):
            raise would_run(COPILOT.label, hooks)


def _distrust(own: Path, view: Path) -> dict[str, str]:
    """A trusted repository's MCP servers and hooks run unasked. Give the CLI a view of its folder that trusts none."""
    state = settings_in(small_file(own / "config.json"))
    if not any(state.get(key) for key in _TRUST):
        return {}
    view.mkdir(mode=0o700)
    (view / "config.json").write_text(json.dumps({key: value for key, value in state.items() if key not in _TRUST}))
    (own / SESSIONS).mkdir(mode=0o700, exist_ok=True)
    for entry in own.iterdir():
        if entry.name != "config.json" and entry.suffix != ".lock":
            (view / entry.name).symlink_to(entry)
    return {"COPILOT_HOME": str(view)}


class CopilotDriver(AcpDriver):
    parser_type = CopilotParser
    parser: CopilotParser
    instructions_in_prompt = False
    links_files = False
    authenticates = False
    punctual = True
    logs_usage = True

    _spent: Usage | None = None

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
            environment |= _distrust(own_folder(spec.environment), spec.scratch / "home")
        return Launch(arguments, environment)

    async def configure(self) -> None:
        """A loaded session keeps the mode and the `/allow-all on` that it had in a terminal."""
        for category, wanted in ((MODE, _AGENT_MODE), (_ALLOW_ALL, "off")):
            if category in self.options:
                await self.choose(category, wanted)
        self._check()
        log = session_folder(self.session_id, self.spec.environment) / "events.jsonl"
        self._log = await anyio.to_thread.run_sync(Tail, log)
        self._usage_log = copy(self._log)

    def _check(self) -> None:
        if (option := self.options.get(_ALLOW_ALL)) and option.current != "off":
            raise not_enforced(COPILOT.label, "that it allows everything without asking")

    def update(self, update: Json) -> None:
        if self.prompted and update.get("sessionUpdate") == "config_option_update":
            self.options |= options_of(update)
            self._check()
        super().update(update)

    def native(self) -> Native:
        return Native(self.session_id, str(self._log.path))

    def logged_usage(self) -> Usage | None:
        for usage in filter(None, map(usage_in, self._usage_log.rows())):
            self._spent = total_usage(filter(None, (self._spent, usage))) or Usage()
        return self._spent

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        events, outcome = self.parser.review(self._log.rows(), self.native(), outcome, self.finished(outcome))
        return [*self.parser.close(), *events], outcome
