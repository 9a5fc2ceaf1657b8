"""What a driver is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from turnlog.model.access import Access
from turnlog.model.errors import Code, Failure
from turnlog.model.events import Event, Outcome
from turnlog.model.records import Ask, Json, Native, Usage
from turnlog.model.spending.caps import Caps


class ContextLost(Exception):
    """The CLI cannot resume or fork that session. Raised before the prompt is sent, so that a digest can serve."""


@dataclass(frozen=True, slots=True)
class AttachedFile:
    name: str
    mime_type: str
    path: Path
    """Outside the workspace, below `TurnSpec.attachments_folder`."""


@dataclass(frozen=True, slots=True)
class Resume:
    native: Native
    """The CLI's own ids for the turn to continue from."""
    fork: bool = False
    """Start a new native session that knows that turn and none after it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnSpec:
    run_id: str
    command: tuple[str, ...]
    """The program, with the user's own arguments."""
    environment: Mapping[str, str]
    folder: Path
    scratch: Path
    """An empty private folder that is removed after the turn."""
    prompt: str
    access: Access
    model: str | None = None
    thinking: str | None = None
    instructions: str | None = None
    attachments: tuple[AttachedFile, ...] = ()
    attachments_folder: Path | None = None
    """Holds what was attached to this and earlier turns of the session. Policy allows reading it."""
    resume: Resume | None = None
    worktree_git: Path | None = None
    """The git folder of the session's worktree, which lies outside it, at `worktrees/NAME` in the repository's."""
    caps: Caps = field(default_factory=Caps)
    result_schema: Json | None = None
    """The prompt asks for it already, and turnlog validates the answer. A driver may pass it on where that helps."""


@dataclass(frozen=True, slots=True)
class Launch:
    """What a driver adds to the command and the environment."""

    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AskResponse:
    """The reply to a request. `message` is the reason for a denial, or the answer to a question."""

    allowed: bool
    message: str | None = None


class Link(Protocol):
    """What a driver uses to write to the CLI, and to report to the run."""

    def post(self, message: Json) -> None:
        """Queue a message for the CLI."""

    async def flush(self) -> None:
        """Wait until the CLI's input has taken all that was posted."""

    def emit(self, event: Event) -> None: ...

    def ask(self, key: str, ask: Ask, reply: Callable[[AskResponse], None], call_key: str | None = None) -> None:
        """Put a request to policy or to the user. `reply` is called later, at most once."""

    def withdraw(self, key: str) -> None:
        """The CLI no longer wants an answer."""

    def end(self, outcome: Outcome) -> None:
        """End the turn. The first outcome given wins, and the driver's current step is cancelled."""

    def start_soon(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run work beside the conversation, for as long as that lasts."""


class Driver(ABC):
    """One turn with one process. Its steps come in the order below, and may raise `TurnlogError`."""

    caps_cost = False
    """Whether the CLI itself is told to stop at `spec.caps.dollars_left`."""
    logs_usage = False
    """Whether a turn with caps needs `logged_usage`."""

    def __init__(self, spec: TurnSpec, link: Link) -> None:
        self.spec = spec
        self.link = link

    def emit(self, events: Iterable[Event]) -> None:
        for event in events:
            self.link.emit(event)

    @abstractmethod
    def launch(self) -> Launch:
        """Called on a worker thread, so it may use files. May raise `ContextLost`."""

    @abstractmethod
    async def open(self) -> None:
        """Get ready for the prompt, without sending any of it. May raise `ContextLost`."""

    @abstractmethod
    async def send(self) -> None:
        """Send the prompt, and return once the CLI has accepted it."""

    @abstractmethod
    def receive(self, message: Json) -> None:
        """Handle one message of the CLI. If this raises an unexpected error, the message is logged and skipped."""

    @abstractmethod
    async def cancel(self) -> None:
        """Ask the CLI to stop a turn that has not ended. It has a moment to obey before its processes are ended."""

    def usage(self) -> Usage | None:
        """What the turn's finished requests have used, by the messages so far, or `None` before the first.

        A figure that one of them lacks is absent. In a turn with caps, it is asked after each message.
        """
        return None

    def logged_usage(self) -> Usage | None:
        """The same by the CLI's own files. Called on a worker thread, a few times a second."""
        return None

    def quiet_seconds(self) -> float:
        """How long a CLI that has ended its turn must be silent before its input is closed."""
        return 0

    def settle(self, outcome: Outcome) -> tuple[Sequence[Event], Outcome]:
        """Once the processes are gone, add what only the CLI's own file holds. Called on a worker thread."""
        return (), outcome

    def explain_exit(self, code: int | None, stderr: str) -> Failure:
        """Why the CLI exited before the turn's end, given the end of its stderr. May raise `ContextLost`."""
        how = "went away" if code is None else f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
        said = f" It said: {stderr.strip()[-600:]}" if stderr.strip() else ""
        return Failure(Code.PROVIDER_ERROR, f"The CLI {how} before the turn ended.{said}")
