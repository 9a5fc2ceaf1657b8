"""An invented history: 20,000 runs a month with five tool calls each, and skewed values for every filter.

It is made in blocks of 1,000 runs, counted back from a fixed end, so histories of any size end alike. The oldest
block, which is the farthest from a newest-first reader, holds the rare values.
"""

import itertools
import json
import random
from dataclasses import replace

from turnlog.model.access import Access
from turnlog.model.clock import DAY
from turnlog.model.errors import Code, Failure
from turnlog.model.ids import Prefix, derived_id
from turnlog.model.records import (
    Answer,
    Ask,
    AskKind,
    Change,
    CommandRun,
    Decision,
    FileChange,
    Interaction,
    Part,
    Receipt,
    Run,
    Session,
    ToolCall,
    ToolKind,
    Usage,
)
from turnlog.model.states import CallStatus, InteractionStatus, RunStatus
from turnlog.model.updates import Append, CallUpdate, RunEnd, RunUpdate
from turnlog.model.words import as_words
from turnlog.storage.imports import Arrival

from .text import code, prose

BLOCK = 1000
CALLS_A_RUN = 5
END = 1_780_000_000_000
STEP = 30 * DAY // 20_000
RARE_RUNS = 25
RARE = {
    "trigger": "nightly",
    "name": "reindex",
    "provider": "goose",
    "workspace": "attic",
    "client": "cron",
    "conversation_id": "conversation-rare",
    "caller_run_id": derived_id(Prefix.RUN, 0, "caller"),
    "session_id": derived_id(Prefix.SESSION, 0, "rare"),
}
RARE_WORD, RARE_PATH, RARE_TOOL = "zeppelin", "attic/forgotten.py", "WebFetch"


def _skewed(**shares):
    """A list in which each name lies as often as its share."""
    return [name for name, share in shares.items() for _ in range(share)]


_TRIGGERS = _skewed(subagent=9, tool=2, **{"import": 9})
_PROVIDERS = _skewed(claude=60, codex=25, opencode=7, gemini=4, copilot=3, pi=1)
_WORKSPACES = _skewed(shop=50, api=20, web=10, **{f"project{number}": 1 for number in range(20)})
_CLIENTS = _skewed(ChatGPT=12, Claude=6, cli=2)
_NAMES = _skewed(search=6, checkout=2, refund=1, report=1)
_TOOLS = _skewed(Bash=9, Read=6, Edit=3, Grep=2)
_KINDS = {"Bash": ToolKind.EXECUTE, "Read": ToolKind.READ, "Edit": ToolKind.EDIT, "Grep": ToolKind.SEARCH}
_FAILURE = Failure(Code.PROVIDER_ERROR, "The agent exited with code 1.")


def run_id(age):
    """Of the run that has `age` runs after it."""
    return derived_id(Prefix.RUN, END - age * STEP, "run")


def tool_call(draw, run, place, name=None):
    name, at = name or draw.choice(_TOOLS), run.created_at + 900 * place
    path = f"src/module{int(draw.paretovariate(0.4)) % 500}.py"
    failed, paths = draw.random() < 0.06, (path,) if name in ("Read", "Edit") else ()
    if name == "Bash":
        title = prose(draw, 35)[:200]
        arguments, result = {"command": title}, f"{code(draw, 120)}\n{draw.getrandbits(28):07x}"
    elif name == "Edit":
        title, result = f"Edit {path}", f"The file {path} was updated."
        arguments = {"file_path": path, "old_string": code(draw, 50), "new_string": code(draw, 70)}
    elif name == "Read":
        title, arguments, result = f"Read {path}", {"file_path": path}, code(draw, 250)
    else:
        title, arguments, result = name, {"pattern": prose(draw, 10)}, code(draw, 100)
    call = ToolCall(
        id=f"call_{at:012x}{draw.getrandbits(64):016x}",
        run_id=run.id,
        name=name,
        status=CallStatus.FAILED if failed else CallStatus.COMPLETED,
        started_at=at,
        finished_at=at + 300,
        kind=_KINDS.get(name, ToolKind.OTHER),
        provider=run.provider,
        title=title,
        exit_code=int(failed) if name == "Bash" else None,
        paths=paths,
    )
    return CallUpdate(call, json.dumps(arguments, ensure_ascii=False), result)


def _settings(draw):
    """For each run, what it shares with the other turns of its session."""
    for number in itertools.count():
        trigger, provider = draw.choice(_TRIGGERS), draw.choice(_PROVIDERS)
        shared = {"trigger": trigger, "client": None if trigger == "import" else draw.choice(_CLIENTS)}
        if trigger == "tool":
            shared["name"] = draw.choice(_NAMES)
        else:
            shared |= {"provider": provider, "model": f"{provider}-{number % 2}", "access": Access.EDIT}
            shared |= {"workspace": draw.choice(_WORKSPACES), "session_id": f"ses_{draw.getrandbits(112):028x}"}
        if shared["client"] == "ChatGPT":
            shared["conversation_id"] = f"conversation-{draw.getrandbits(64):x}"
        yield from itertools.repeat(shared, 1 + int(draw.expovariate(1 / 3)))


def _rare_call(draw, run):
    usual = tool_call(draw, run, 0, RARE_TOOL)
    call = replace(usual.call, kind=ToolKind.FETCH, status=CallStatus.DENIED, paths=(RARE_PATH,))
    return replace(usual, call=call, result=f"{usual.result} {RARE_WORD}")


def _with_words(update):
    """An agent says something before two calls in five, which makes a third of its words. No other draw changes."""
    draw, said, calls = random.Random(update.run_id), [], []
    for each in update.calls:
        if draw.random() < 0.4:
            said.append(prose(draw, 60))
        calls.append(replace(each, call=replace(each.call, position=len(said) + len(calls))))
    asked = tuple(replace(each, position=len(said) + len(calls)) for each in update.interactions)
    words = Append(Part.WORDS, 0, as_words([*said, update.end.result]))
    return replace(update, calls=tuple(calls), interactions=asked, appends=(words,))


def _arrival(draw, age, shared, call_count, rare):
    at, prompt = END - age * STEP, prose(draw, 120)
    run = Run(
        id=run_id(age), status=RunStatus.RUNNING, created_at=at, started_at=at, title=prompt[:60], **shared | rare
    )
    calls = [_rare_call(draw, run)] if rare else []
    calls += [tool_call(draw, run, place, shared.get("name")) for place in range(len(calls), call_count)]
    ended = at + 900 * len(calls) + int(draw.lognormvariate(9, 1))
    status = RunStatus.CANCELLED if rare else RunStatus.FAILED if draw.random() < 0.08 else RunStatus.COMPLETED
    edited = {each.call.paths[0] for each in calls if each.call.kind is ToolKind.EDIT}
    commands = [CommandRun(each.call.title, each.call.exit_code) for each in calls if each.call.name == "Bash"]
    receipt = Receipt(
        files=tuple(FileChange(path, Change.MODIFIED, 4, 2) for path in sorted(edited)),
        last_commands=tuple(commands[-3:]),
    )
    asked, tokens = (), draw.randrange(5_000, 400_000)
    if run.trigger == "subagent" and draw.random() < 0.15:
        ask = Ask(kind=AskKind.PERMISSION, title="Run the tests?", command="pytest")
        answer = Answer(status=InteractionStatus.ACCEPTED, at=ended, decision=Decision.ALLOW, decided_by=run.client)
        asked = (
            Interaction(
                id=derived_id(Prefix.INTERACTION, at, ""), run_id=run.id, ask=ask, created_at=at, answer=answer
            ),
        )
    cost = round(tokens / 1e6, 6) if run.provider == "claude" else None
    update = RunUpdate(
        run_id=run.id,
        at=ended,
        opened=run,
        prompt=prompt,
        calls=tuple(calls),
        interactions=asked,
        usage=Usage(tokens, tokens * 4 // 5, tokens // 50, cost) if run.provider else None,
        end=RunEnd(
            status=status,
            finished_at=ended,
            error=_FAILURE if status is RunStatus.FAILED else None,
            result=prose(draw, 250),
            receipt=receipt,
        ),
    )
    session = run.session_id and Session(
        id=run.session_id,
        created_at=at,
        updated_at=ended,
        provider=run.provider,
        title=run.title,
        workspace=run.workspace,
        active_run_id=run.id,
        last_run_id=run.id,
        last_run_status=status,
    )
    return Arrival(_with_words(update) if run.provider else update, session, replaces=False)


def block(number, oldest):
    """Its runs, oldest first. Block 0 is the newest."""
    draw, owed = random.Random(number), 0
    for place, shared in zip(range(BLOCK - 1, -1, -1), _settings(draw), strict=False):
        owed += CALLS_A_RUN
        count = 1 if shared["trigger"] == "tool" else max(1, round(draw.expovariate(1 / CALLS_A_RUN) + owed / 20 - 2))
        count = count if place else max(1, owed)
        owed -= count
        rare = RARE if oldest and place % (BLOCK // RARE_RUNS) == 1 else {}
        yield _arrival(draw, number * BLOCK + place, shared, count, rare)
