"""Turns with a real CLI, through `Conversation`, the policy and the recorder, with no server or database."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio
import psutil

from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.approvals.policy import Policy
from turnlog.capabilities.subagents.processes.survivors import processes_of
from turnlog.capabilities.subagents.providers.base import AskResponse, AttachedFile, Resume, TurnSpec
from turnlog.capabilities.subagents.providers.conversation import Conversation
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.model.access import Access
from turnlog.model.clock import wall_clock
from turnlog.model.events import Reported
from turnlog.model.records import Part, Run, ToolCall, Trigger
from turnlog.model.states import RunStatus

from .agents import agent_environment, pinned

ALLOW = AskResponse(True)
DENY = AskResponse(False)
_PATIENCE = 200


@dataclass
class Call:
    """A tool call as history would hold it. It has the fields of `ToolCall` too."""

    record: ToolCall
    arguments: object = None
    result: str | None = None

    def __getattr__(self, name):
        return getattr(self.record, name)


@dataclass
class Recorded:
    """What the recorder made of some events."""

    status: RunStatus
    error: object
    answer: str | None
    model: str | None
    usage: object
    native: object
    calls: list
    output: str
    stderr: str
    warnings: list
    activities: list
    asks: list = field(default_factory=list)
    """Every request, whether policy or the user answered it."""


def record(events, outcome, folder="/home/user/project"):
    run = Run(id="run_test", status=RunStatus.RUNNING, trigger=Trigger.SUBAGENT, created_at=1, folder=str(folder))
    recorder = Recorder(run, Redactor(), wall_clock)
    for event in events:
        recorder.feed(event)
    update = recorder.finish(outcome)

    def text(part):
        return "".join(append.text for append in update.appends if append.part is part)

    return Recorded(
        status=update.end.status,
        error=update.end.error,
        answer=update.end.result,
        model=update.model,
        usage=update.usage,
        native=update.native,
        calls=[Call(c.call, c.arguments and json.loads(c.arguments), c.result) for c in update.calls],
        output=text(Part.OUTPUT),
        stderr=text(Part.STDERR),
        warnings=recorder.warnings,
        activities=[event.activity for event in events if isinstance(event, Reported) and event.activity],
    )


class Turn:
    """A conversation's listener. `user` answers what policy leaves open, or leaves it open by giving `None`."""

    def __init__(self, provider, spec, user):
        self.spec = spec
        self.events = []
        self.asks = []
        self.withdrawn = []
        self.sent = False
        self._user = user
        self._policy = Policy(access=spec.access, folder=spec.folder, attachments=spec.scratch.parent / "attached")
        self.conversation = Conversation(provider, spec, self)

    def emit(self, event):
        self.events.append(event)

    def ask(self, key, ask, reply, call_key):
        async def answer():
            if response := self._policy.decide(ask) or self._user(ask):
                reply(response)

        self.asks.append(ask)
        self.conversation.start_soon(answer)

    def withdraw(self, key):
        self.withdrawn.append(key)

    async def room(self):
        await anyio.lowlevel.checkpoint()

    async def dispatching(self):
        self.sent = True

    async def accepted(self):
        await anyio.lowlevel.checkpoint()

    @property
    def processes(self):
        return processes_of({self.spec.run_id})

    async def play(self, meanwhile=None):
        """`meanwhile(turn)` runs beside it. Afterwards no process may be left."""
        try:
            with anyio.fail_after(_PATIENCE):
                async with anyio.create_task_group() as tasks:
                    if meanwhile:
                        tasks.start_soon(meanwhile, self)
                    outcome = await self.conversation.run()
                    tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        assert not [process for process in self.processes if alive(process)]
        return replace(record(self.events, outcome, self.spec.folder), asks=self.asks)


class Cli:
    """A pinned CLI with a scratch home and a project folder. `command` and `environment` may be changed."""

    def __init__(self, name, root, model):
        self.name = name
        self.provider = PROVIDERS[name]
        self.model = model
        self.root = root = root.resolve()
        self.home = root / "home"
        self.folder = root / "project"
        self.folder.mkdir(parents=True)
        self.command = (str(pinned(name)),)
        self.environment = agent_environment(name, self.home, model)
        self._turns = 0

    def attach(self, name, mime_type, data):
        return AttachedFile(name, mime_type, write(self.root / "attached" / name, data))

    def turn(self, prompt, *, access=Access.FULL, after=None, fork=False, user=lambda ask: DENY, **options):
        """`after` is the `Recorded` turn to go on from. `options` are further fields of `TurnSpec`."""
        self._turns += 1
        scratch = self.root / f"scratch-{self._turns}"
        scratch.mkdir()
        attached = self.root / "attached"
        fields = {
            "run_id": f"run_{os.urandom(8).hex()}",
            "command": self.command,
            "environment": self.environment,
            "folder": self.folder,
            "scratch": scratch,
            "attachments_folder": attached if attached.exists() else None,
            "resume": after and Resume(after.native, fork),
        }
        return Turn(self.provider, TurnSpec(prompt=prompt, access=access, **fields | options), user)

    async def play(self, prompt, *, meanwhile=None, **options):
        return await self.turn(prompt, **options).play(meanwhile)

    @property
    def last_request(self):
        """The body of the last request to the model that offered tools, as JSON text."""
        return json.dumps(next(r.body for r in reversed(self.model.requests) if "tools" in json.dumps(r.body)))


def call(tool, **arguments):
    """The line of a script that has the model call this tool."""
    return f"CALL {tool} {json.dumps(arguments, default=str)}"


def write(path, content):
    """Bytes or text as they are, anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def until(condition):
    """For what has no event to wait on, such as a file that another process makes."""
    with anyio.fail_after(_PATIENCE):
        while not (value := condition()):  # noqa: ASYNC110
            await anyio.sleep(0.05)
    return value
