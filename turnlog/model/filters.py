"""The filters of `list` and `listToolCalls`, each declared once, as a field of `RunFilter` or `CallFilter`.

The tools' arguments, the commands' flags, the console's parameters and the stores' matching all follow from these
declarations. A filter that is `None` or empty restricts nothing. A command's `--help` imports this module, so it does
not import the records.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from .ids import Prefix
from .states import CallStatus, RunStatus, ToolKind, Verdict

if TYPE_CHECKING:
    from .records import Run, ToolCall


class FilterKind(Enum):
    """What a filter takes."""

    ANY_OF = auto()
    ONE = auto()
    YES_NO = auto()
    WORDS = auto()
    PATH = auto()
    """A file, or a folder above it, among a receipt's files or a tool call's paths. It has no trailing slash."""
    TIME = auto()
    """An inclusive bound on a run's `created_at` or a call's `started_at`."""


ANY_OF, ONE, YES_NO, WORDS, PATH, TIME = FilterKind


class Match(StrEnum):
    """How the words of a query are looked for."""

    WORDS = "words"
    PREFIX = "prefix"
    ANY = "any"


class Filter(NamedTuple):
    kind: FilterKind
    field: str | None
    """The record's field, and the column, that it compares. With `None`, each store has its own code for it."""
    flag: str = ""
    """As `--help` shows it: its names, then the name of its value."""
    help: str = ""
    description: str | None = None
    """For the tool's argument, where its name does not say enough."""
    choices: type[StrEnum] | None = None
    id_of: Prefix | None = None
    """Set if it takes an id, of which a command also takes a part."""
    of_run: bool = False
    """Whether `field` belongs to a tool call's run, and not to the call."""


# The formatter would give each argument of these declarations a line of its own.
# fmt: off
_Names = tuple[str, ...]
_Path = Annotated[str | None, Filter(
    PATH, None, "--path PATH", "Only what touched this file or folder. It is relative to the workspace, unless it "
    "starts with ./, ../ or /.",
    "A touched file or folder, relative to the workspace.",
)]
_Match = Annotated[Match | None, Filter(
    ONE, None, "--match HOW", "Find each word whole (the default), each as a word's start, or any one",
    "For `query`; default words.", choices=Match,
)]
_Since = Annotated[int | None, Filter(
    TIME, None, "--since TIME", "From then on: a time, a date, or an age such as 2h or 7d.",
    "Inclusive: RFC 3339, a date (2026-03-14) or an age (2h, 7d).",
)]
_Until = Annotated[int | None, Filter(TIME, None, "--until TIME", "Up to then.", "Inclusive; same forms as `since`.")]
_SESSION = Filter(ONE, "session_id", "--session ID", "Only this session's.", id_of=Prefix.SESSION)
_PROVIDER = Filter(ANY_OF, "provider", "-p --provider NAME", "Only this coding CLI's.")
_WORKSPACE = Filter(ANY_OF, "workspace", "-w --workspace NAME", "Only this workspace's.")


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFilter:
    query: Annotated[str | None, Filter(
        WORDS, None,
        description="An id, or words in prompt, answers, error or tool calls. Ignores case; no operators.",
    )] = None
    match: _Match = None
    status: Annotated[tuple[RunStatus, ...], Filter(
        ANY_OF, "status", "-s --status STATUS", "Only runs that are", choices=RunStatus,
    )] = ()
    verdict: Annotated[tuple[Verdict, ...], Filter(
        ANY_OF, "verdict", "--verdict VERDICT", "Only runs whose checks gave", choices=Verdict,
    )] = ()
    trigger: Annotated[_Names, Filter(
        ANY_OF, "trigger", "--trigger WORD", "What started it: subagent, import, tool, revert, apply and so on.",
        "What started it: subagent, import, tool, or a program's own word.",
    )] = ()
    name: Annotated[_Names, Filter(
        ANY_OF, "name", "--name TOOL", "Only this recorded tool's.", "A recorded tool's name.",
    )] = ()
    server: Annotated[_Names, Filter(
        ANY_OF, "server", "--server NAME", "Only this recorded MCP server's.", "A recorded MCP server's name.",
    )] = ()
    provider: Annotated[_Names, _PROVIDER] = ()
    workspace: Annotated[_Names, _WORKSPACE] = ()
    client: Annotated[_Names, Filter(ANY_OF, "client", "--client NAME", "Only what this client asked for.")] = ()
    path: _Path = None
    commit: Annotated[str | None, Filter(
        ONE, None, "--commit HASH", "Only what made this git commit.", "A git hash, 4+ digits.",
    )] = None
    session_id: Annotated[str | None, _SESSION] = None
    caller_run_id: Annotated[str | None, Filter(
        ONE, "caller_run_id", "--caller ID", "Only what this run's agent delegated or called.",
        "What this run's agent delegated or called.", id_of=Prefix.RUN,
    )] = None
    conversation_id: Annotated[str | None, Filter(
        ONE, "conversation_id", "--conversation ID", "Only this host conversation's.", "The host's own conversation.",
    )] = None
    had_interaction: Annotated[bool | None, Filter(
        YES_NO, "had_interaction", "--asked/--not-asked", "Whether it asked for a permission or an answer.",
        "Asked for a permission or an answer.",
    )] = None
    needed_user: Annotated[bool | None, Filter(
        YES_NO, "needed_user", "--needed-user/--not-needed-user",
        "Whether it asked something that was left to the user.",
        "Asked something that was left to the user.",
    )] = None
    since: _Since = None
    until: _Until = None
    ids: tuple[str, ...] = ()
    except_ids: tuple[str, ...] = ()
    server_id: str | None = None

    def admits(self, run: "Run") -> bool:
        """By all but `query`, `path` and `commit`, which need more than the run."""
        return (
            _has_values(run, compared(self))
            and (not self.ids or run.id in self.ids)
            and run.id not in self.except_ids
            and self.server_id in (None, run.server_id)
            and _is_within(run.created_at, self)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class CallFilter:
    run_id: Annotated[str | None, Filter(
        ONE, "run_id", "--run ID", "Only this run's, in their order.",
        "Omit to search all runs.", id_of=Prefix.RUN,
    )] = None
    session_id: Annotated[str | None, _SESSION._replace(of_run=True)] = None
    provider: Annotated[_Names, _PROVIDER._replace(of_run=True)] = ()
    workspace: Annotated[_Names, _WORKSPACE._replace(of_run=True)] = ()
    name: Annotated[_Names, Filter(
        ANY_OF, "name", "--name TOOL", "Only this tool's, by the CLI's own name, such as Bash.",
        "Tool name, such as Bash.",
    )] = ()
    kind: Annotated[tuple[ToolKind, ...], Filter(
        ANY_OF, "kind", "-k --kind KIND", "Only of this kind", choices=ToolKind,
    )] = ()
    status: Annotated[tuple[CallStatus, ...], Filter(
        ANY_OF, "status", "-s --status STATUS", "Only calls that are", choices=CallStatus,
    )] = ()
    path: _Path = None
    query: Annotated[str | None, Filter(
        WORDS, None, description="An id, or words in the call. Ignores case; no operators.",
    )] = None
    match: _Match = None
    since: _Since = None
    until: _Until = None
    ids: tuple[str, ...] = ()
    server_id: str | None = None

    def admits(self, call: "ToolCall") -> bool:
        """By all that the call alone tells: not by `query`, nor by its run's fields."""
        return (
            _has_values(call, compared(self))
            and (not self.ids or call.id in self.ids)
            and _is_within(call.started_at, self)
            and (not self.path or touches(call.paths, self.path))
        )

    def admits_calls_of(self, run: "Run") -> bool:
        return _has_values(run, compared(self, of_run=True)) and self.server_id in (None, run.server_id)
# fmt: on


class GroupBy(StrEnum):
    """Each but `DAY` is a field of a run, and a column."""

    STATUS = "status"
    PROVIDER = "provider"
    MODEL = "model"
    WORKSPACE = "workspace"
    CLIENT = "client"
    NAME = "name"
    SERVER = "server"
    VERDICT = "verdict"
    DAY = "day"


class CallGroupBy(StrEnum):
    PROGRAM = "program"
    NAME = "name"
    KIND = "kind"
    STATUS = "status"
    PATH = "path"
    DAY = "day"


def _declared(kind: type) -> dict[str, Filter]:
    return {name: each.__metadata__[0] for name, each in kind.__annotations__.items() if hasattr(each, "__metadata__")}


RUN_FILTERS = _declared(RunFilter)
CALL_FILTERS = _declared(CallFilter)


def given(where: RunFilter | CallFilter) -> list[tuple[str, Filter, Any]]:
    """The name, declaration and value of each filter that restricts something."""
    declared = RUN_FILTERS if isinstance(where, RunFilter) else CALL_FILTERS
    return [(name, each, value) for name, each in declared.items() if (value := getattr(where, name)) or value == 0]


def compared(where: RunFilter | CallFilter, *, of_run: bool = False) -> dict[str, Collection[Any]]:
    """For each field that is compared, the values that it may have."""
    return {
        each.field: value if each.kind is ANY_OF else (value,)
        for _, each, value in given(where)
        if each.field and each.of_run is of_run
    }


def touches(paths: Iterable[str], wanted: str) -> bool:
    """Whether one of them is that file, or lies in that folder."""
    return any(f"{path}/".startswith(f"{wanted}/") for path in paths)


def _has_values(record: object, wanted: dict[str, Collection[Any]]) -> bool:
    return all(getattr(record, field) in values for field, values in wanted.items())


def _is_within(at: int, where: RunFilter | CallFilter) -> bool:
    return (where.since is None or where.since <= at) and (where.until is None or at <= where.until)
