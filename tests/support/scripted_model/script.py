"""The script language. The latest prompt is the script, one directive a line.

    RUN <command>        call the CLI's shell tool
    WRITE <path> <text>  call the CLI's file tool to write the text and a newline
    CALL <tool> <json>   call the offered tool whose name is, or ends with, <tool>
    SLEEP <seconds>      wait before the next directive
    ID <id>              give every tool call of the script this id
    FAIL <status> [<s>]  answer with that HTTP error, on every retry too, and with
                         a Retry-After of that many seconds
    LIMIT <model>        answer with 429 if the model's name starts so
    RECALL               answer with the first scripted prompt of the conversation
    SEEN <word>          answer `yes` if the request has the word outside SEEN lines,
                         else `no`
    ROUND <n> <line>     play that line in fix round n, and not now
    SAY <text>           answer with the text
    CUT <text>           answer with the text, cut short by the limit on output tokens
    REFUSE <text>        answer with the text, stopped by the vendor's filter

A directive starts its line; other lines are ignored. If a prompt holds the line
`Task:`, only what follows the last such line is played. The first answer ends the
turn, and a script without one is answered `ok`.

The model keeps no state: the tool results after the prompt say how far it has got.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from .wire import Json

# The usage of every response. The input count includes the cached tokens.
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 20

# Asking for this model gives HTTP 404.
UNKNOWN_MODEL = "no-such-model"

_DIRECTIVE = re.compile(
    r"^(RUN|WRITE|CALL|ID|SLEEP|FAIL|LIMIT|RECALL|SEEN|SAY|CUT|REFUSE)(?: (.*?))?\r?$", re.MULTILINE
)
_TASK_LINE = re.compile(r"^Task:[ \t\r]*$", re.MULTILINE)
# Not anchored, and stops at an escaped newline, so that quoted copies match too.
_SEEN_LINE = re.compile(r"SEEN [^\n\\]*")
_FIX_ROUND = re.compile(r"^Fix round (\d) of ", re.MULTILINE)
_TOOL_VERBS = ("RUN", "WRITE", "CALL")


class Mark(Enum):
    """What a conversation holds besides the user's texts."""

    TOOL_RESULT = auto()
    ANSWER = auto()


@dataclass(frozen=True)
class Say:
    text: str
    verb: str = "SAY"
    """Or `CUT` or `REFUSE`, which each API spells as a reason for stopping."""


@dataclass(frozen=True)
class Call:
    """A tool call. A string is the input of a free-form tool."""

    name: str
    arguments: Json | str
    id: str | None = None


@dataclass(frozen=True)
class Fail:
    status: int
    message: str
    retry_after: str | None = None


Step = Say | Call | Fail
History = Iterable[str | Mark]
Tools = Mapping[str, Json]  # each offered tool's name, with its arguments' schema


def next_step(model: str, history: History, tools: Tools, body: Json) -> Step:
    """Decide what the model does in reply to one request."""
    if model == UNKNOWN_MODEL:
        return Fail(404, f"The model `{model}` does not exist")
    prompts: list[str] = []
    since: list[Mark] = []
    for entry in history:
        if isinstance(entry, Mark):
            since.append(entry)
        elif prompts and (fixing := _FIX_ROUND.search(entry)):
            prompts.append("\n".join(re.findall(rf"^ROUND {fixing[1]} (.*)", prompts[0], re.MULTILINE)))
            since.clear()
        elif _DIRECTIVE.search(entry) or _TASK_LINE.search(entry):
            prompts.append(entry)
            since.clear()
    # A request without tools is a side job, such as naming the session.
    if not tools or not prompts or since[-1:] == [Mark.ANSWER]:
        return Say("ok")
    played = since.count(Mark.TOOL_RESULT)
    directives = _DIRECTIVE.findall(_TASK_LINE.split(prompts[-1])[-1])
    call_id = dict(directives).get("ID")
    for verb, argument in directives:
        if played or verb == "ID":
            played -= verb in _TOOL_VERBS
        elif verb == "SLEEP":
            time.sleep(float(argument))
        elif verb == "FAIL":
            status, _, wait = argument.partition(" ")
            return Fail(int(status), f"scripted failure {status}", wait or None)
        elif verb == "LIMIT":
            if model.startswith(argument):
                return Fail(429, "scripted failure 429")
        elif verb == "RECALL":
            return Say(prompts[0])
        elif verb == "SEEN":
            return Say("yes" if _seen(argument.strip(), body) else "no")
        elif verb in ("SAY", "CUT", "REFUSE"):
            return Say(argument, verb)
        else:
            offered = (replace(c, id=call_id) for c in _calls(verb, argument, tools) if c.name in tools)
            return next(offered, Say(f"no tool for {verb}"))
    return Say("ok")


def _seen(word: str, value: object) -> bool:
    if isinstance(value, dict):
        return any(_seen(word, item) for item in (*value, *value.values()))
    if isinstance(value, list):
        return any(_seen(word, item) for item in value)
    return isinstance(value, str) and word in _SEEN_LINE.sub("", value)


def _calls(verb: str, argument: str, tools: Tools) -> Iterator[Call]:
    """The ways in which the CLIs spell a tool directive, best first."""
    first, _, rest = argument.partition(" ")
    if verb == "RUN":
        values = {"command": argument, "cmd": argument}
        for name in ("Bash", "bash", "run_shell_command", "exec_command"):
            yield _fit(name, values, tools)
        yield _fit("shell_command", values, tools)
        yield _code("exec_command", {"cmd": argument})
    elif verb == "WRITE":
        values = dict.fromkeys(("file_path", "filePath", "path"), first)
        values |= dict.fromkeys(("content", "file_text"), rest + "\n")
        for name in ("Write", "write", "write_file", "create"):
            yield _fit(name, values, tools)
        patch = f"*** Begin Patch\n*** Add File: {first}\n+{rest}\n*** End Patch\n"
        yield Call("apply_patch", patch)
        yield Call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{patch}EOF\n"})
        yield _code("apply_patch", patch)
    else:
        for name in (first, *(name for name in tools if name.endswith(first))):
            yield Call(name, json.loads(rest or "{}"))


def _fit(name: str, values: Mapping[str, str], tools: Tools) -> Call:
    """Call a tool with the values it takes, and filler for what else it requires."""
    schema = tools.get(name, {})
    arguments = dict.fromkeys(schema.get("required", ()), "scripted")
    arguments |= {k: v for k, v in values.items() if k in schema.get("properties", ())}
    return Call(name, arguments)


def _code(tool: str, argument: Json | str) -> Call:
    """Codex's newer models reach their tools through JavaScript given to `exec`."""
    return Call("exec", f"text(await tools.{tool}({json.dumps(argument)}));")
