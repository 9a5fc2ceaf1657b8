"""The few events that every source is turned into: a provider adapter, an importer, the plugin.

Texts in events are raw: the recorder makes them storable and redacts them. A `key` is the source's
own id for a tool call or a request. `at` is for sources that know the true time.
"""

from dataclasses import dataclass
from enum import Enum, auto

from .errors import Failure
from .machines import Quota
from .records import Answer, Ask, Native, ToolKind, Usage
from .states import CallStatus, RunStatus


@dataclass(frozen=True, slots=True)
class Said:
    """The agent's own words, added to the live log and to the answer.

    The answer is the agent's last message that is not blank. `new_message` starts one.
    """

    text: str
    new_message: bool = False


@dataclass(frozen=True, slots=True)
class Answered:
    """The whole answer, in place of what was `Said`. A blank one erases nothing."""

    text: str


@dataclass(frozen=True, slots=True)
class Logged:
    """Text for the live log, or for the stderr log, that is no part of the answer."""

    text: str
    stderr: bool = False


class Timing(Enum):
    """Says that a call did not work exactly between its first event and its end. Authorship depends on that."""

    LATE = auto()
    """It is only reported once it has run."""
    OVER = auto()
    """Its work is over, though its outcome is not known yet."""
    BACKGROUND = auto()
    """It has returned, but its command runs on."""
    INDIRECT = auto()
    """It works only through other calls, which are reported too."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Called:
    """News of a tool call. The first with a key starts it, and later ones fill in what is not `None`.

    A terminal `status` ends it. `completed` with an exit code other than 0 is recorded as `failed`.
    """

    key: str
    starts: bool = False
    """It begins a call even if its key has been used, as some models give every call one id. Send it once a call.

    Other news goes to the oldest call with the key that still runs or, if all have ended, to the latest.
    """
    status: CallStatus = CallStatus.RUNNING
    name: str | None = None
    kind: ToolKind | None = None
    title: str | None = None
    """For a shell command, the command."""
    arguments: object = None
    result: str | None = None
    exit_code: int | None = None
    paths: tuple[str, ...] | None = None
    at: int | None = None
    timing: Timing | None = None
    check: bool = False
    """It begins one of turnlog's checks."""
    new_file: bool = False
    context_kept: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Asked:
    """An interaction begins. With an `answer` it was decided at once, and the run never waits."""

    key: str
    ask: Ask
    call_key: str | None = None
    grants: tuple[str, ...] = ()
    answer: Answer | None = None
    at: int | None = None


@dataclass(frozen=True, slots=True)
class Decided:
    """An interaction ends."""

    key: str
    answer: Answer


@dataclass(frozen=True, slots=True, kw_only=True)
class Reported:
    """Facts about the run. Each one that is not `None` replaces the last."""

    model: str | None = None
    usage: Usage | None = None
    """The whole run's own. Report it only once it is known to be complete."""
    native: Native | None = None
    activity: str | None = None
    """What holds the run up, such as a retry. The next word or tool call clears it."""
    quotas: tuple[Quota, ...] = ()
    """The provider's, which its machine remembers. They are no part of the run."""


@dataclass(frozen=True, slots=True)
class Warned:
    """A fact for the receipt's warnings."""

    text: str


Event = Said | Answered | Logged | Called | Asked | Decided | Reported | Warned


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a run ended."""

    status: RunStatus
    error: Failure | None = None

    @staticmethod
    def failed(error: Failure) -> "Outcome":
        return Outcome(RunStatus.FAILED, error)


COMPLETED = Outcome(RunStatus.COMPLETED)
CANCELLED = Outcome(RunStatus.CANCELLED)
