"""Claude Code's command line for a turn. Building it reads and writes files."""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from turnlog.model.access import Access
from turnlog.model.dialects.fields import as_object, dig
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Json

from ..base import ContextLost, Launch, Resume, TurnSpec
from ..cli_files import project_folders, settings_in, small_file
from ..common import instructions_file
from ..declaration import home_of
from .parser import SUB_AGENTS

READ_TOOLS = ("Read", "Grep", "Glob")

_PROTOCOL = (
    *("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
    *("--include-partial-messages", "--permission-prompt-tool", "stdio", "--permission-mode", "manual"),
)
# These would work on after the turn has ended, or in another folder than the one that is watched.
_UNWANTED_TOOLS = ("Workflow", "Monitor", "ScheduleWakeup", "EnterWorktree", "ExitWorktree")
_NO_BACKGROUND = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "CLAUDE_CODE_DISABLE_CRON": "1"}
_BUDGET = "--max-budget-usd"
_KEY, _KEY_HELPER = "ANTHROPIC_API_KEY", "apiKeyHelper"
_PROJECT_NOTES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")


def launch_of(spec: TurnSpec, session_id: str) -> Launch:
    arguments = [*_PROTOCOL, *_session_arguments(spec.resume, session_id)]
    settings = _own_settings(spec)
    settings["env"] = as_object(settings.get("env")) | _NO_BACKGROUND
    settings["useAutoModeDuringPlan"] = False  # or in plan mode a classifier would answer in the user's place
    if spec.access is Access.READ:
        settings["disableAllHooks"] = True
        arguments += ["--tools", ",".join(READ_TOOLS), "--setting-sources", "user", "--strict-mcp-config"]
        spec = _with_project_notes(spec)
    else:
        uncounted = SUB_AGENTS if spec.caps.max_tokens else ()  # their tokens are only reported at the turn's end
        arguments += ["--disallowedTools", ",".join((*_UNWANTED_TOOLS, *uncounted))]
    if dollars := spec.caps.dollars_left:  # it counts from the start of its process, also on a resume
        owners = [float(value) for value in _given(spec, _BUDGET) if value.replace(".", "", 1).isdecimal()]
        arguments.append(f"{_BUDGET}={min([dollars, *owners])}")
    if instructions := instructions_file(spec):
        arguments += [f"--append-system-prompt-file={instructions}", "--system-prompt-snapshot", "off"]
    settings_file = spec.scratch / "settings.json"
    settings_file.write_text(json.dumps(settings))
    options = {"model": spec.model, "effort": spec.thinking, "add-dir": spec.attachments_folder}
    arguments += [f"--{name}={value}" for name, value in options.items() if value]
    return Launch([*arguments, "--settings", str(settings_file)], _NO_BACKGROUND)


def workspace_keys(spec: TurnSpec) -> dict[str, Path]:
    """The workspace's settings files that give an API key, by the name that the CLI reports for that source."""
    found: dict[str, Path] = {}
    folders = {project_folders(spec.folder)[0]: None, spec.folder: None} if spec.access is not Access.READ else {}
    for folder in (each for each in folders if each != home_of(spec.environment)):
        for file in (folder / ".claude/settings.json", folder / ".claude/settings.local.json"):
            settings = settings_in(small_file(file))
            if dig(settings, "env", _KEY) not in (None, "", spec.environment.get(_KEY)):
                found[_KEY] = file
            if settings.get(_KEY_HELPER):
                found[_KEY_HELPER] = file
    return found


def _session_arguments(resume: Resume | None, session_id: str) -> list[str]:
    new = f"--session-id={session_id}"
    if resume is None:
        return [new]
    old = f"--resume={resume.native.session_id}"
    if not resume.fork:
        return [old]
    if not resume.native.checkpoint:
        raise ContextLost("that turn's place in the session is not known")
    return [old, "--fork-session", f"--resume-session-at={resume.native.checkpoint}", new]


def _given(spec: TurnSpec, switch: str) -> list[str]:
    """The values of a switch in the user's `command`."""
    words = [part for word in spec.command for part in word.split("=", word.startswith(f"{switch}="))]
    return [value for option, value in pairwise(words) if option == switch]


def _own_settings(spec: TurnSpec) -> Json:
    """The settings from a `--settings` in the user's `command`. The CLI takes only the last, so ours must hold them."""
    if not (given := _given(spec, "--settings")):
        return {}
    try:
        inline = given[-1].lstrip().startswith("{")
        return as_object(json.loads(given[-1] if inline else (spec.folder / given[-1]).read_bytes()))
    except (OSError, ValueError) as error:
        message = f"The --settings in Claude Code's `command` cannot be read: {error}. Correct config.toml."
        raise TurnlogError(Code.PROVIDER_UNAVAILABLE, message) from error


def _with_project_notes(spec: TurnSpec) -> TurnSpec:
    """Without the project's settings, the CLI does not load the project's instructions either."""
    notes = next((name for name in _PROJECT_NOTES if (spec.folder / name).is_file()), None)
    pointer = notes and f"This project's instructions are in {notes}. Read that file before you begin."
    return replace(spec, instructions="\n\n".join(filter(None, (spec.instructions, pointer))))
