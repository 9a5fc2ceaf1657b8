"""What only Gemini CLI's telemetry tells: why an answer stopped, and that a hook blocked the prompt. It blocks."""

import json
import mmap
import re
import sys
from contextlib import suppress
from pathlib import Path

from turnlog.model.dialects.failures import blocked_by_hook, cut_short, refused
from turnlog.model.dialects.fields import dig, first_text, object_in
from turnlog.model.errors import Failure
from turnlog.model.records import Json

from ..base import TurnSpec
from ..cli_files import settings_in, small_file

_SYSTEM_FOLDER = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
_FINISH = re.compile(rb'"finish_reasons": \[[^\]]{0,100000}?"(\w+)"\s*\],\s*"role": "main"')
_REQUEST = b'"event.name": "gemini_cli.api_request"'
_PROMPT_HOOK = b'"hook_event_name": "BeforeAgent"'
_HOOK_OUTPUT = re.compile(_PROMPT_HOOK + rb',\n(?:    .*\n){0,10}?    "hook_output": (".*"),?\n')


def telemetry_variables(spec: TurnSpec, own_folder: Path, user: Json, project: Json) -> dict[str, str]:
    """Send its telemetry to a private file, unless somebody else collects it."""
    system = Path(spec.environment.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or Path(_SYSTEM_FOLDER, "settings.json"))
    layers = [
        user,
        project,
        *(settings_in(small_file(path)) for path in (system, system.with_name("system-defaults.json"))),
    ]
    if "GEMINI_TELEMETRY_ENABLED" in spec.environment or any(dig(layer, "telemetry", "enabled") for layer in layers):
        return {}
    layers += (settings_in(small_file(path)) for path in own_folder.glob("extensions/*/hooks/hooks.json"))
    # A hook's reason is written only together with every request's text, which makes the file large.
    may_block = any(dig(layer, "hooks", "BeforeAgent") for layer in layers)
    return {
        "GEMINI_TELEMETRY_ENABLED": "true",
        "GEMINI_TELEMETRY_TARGET": "local",
        "GEMINI_TELEMETRY_LOG_PROMPTS": "true" if may_block else "false",
        "GEMINI_TELEMETRY_OUTFILE": str(spec.scratch / "telemetry"),
    }


def telemetry_failure(spec: TurnSpec) -> Failure | None:
    """What is wrong with a turn that the CLI has ended as usual."""
    with (
        suppress(OSError, ValueError),
        (spec.scratch / "telemetry").open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        outputs = [object_in(json.loads(output)) for output in _HOOK_OUTPUT.findall(text)]
        for output in outputs:
            if output.get("continue") is False or output.get("decision") in ("block", "deny"):
                return blocked_by_hook(first_text(output, "stopReason", "reason"))
        if not outputs and text.find(_PROMPT_HOOK) >= 0 and text.find(_REQUEST) < 0:
            return blocked_by_hook("")
        reason = [b"", *_FINISH.findall(text)][-1]
        return {b"length": cut_short("length"), b"content_filter": refused("content filter")}.get(reason)
    return None
