"""The arguments of `subagent.session`: one flat set, of which each operation takes its own."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import from_json

from turnlog.capabilities.history.query.arguments import MAX_IDS, Arguments, Cursor, Limit, Many, Text
from turnlog.model import limits
from turnlog.model.access import Access
from turnlog.model.records import Decision, Json


class Operation(StrEnum):
    DESCRIBE = "describe"
    START = "start"
    RESUME = "resume"
    STATUS = "status"
    RESPOND = "respond"
    STOP = "stop"
    LIST = "list"
    REVERT = "revert"
    APPLY = "apply"
    COMMIT = "commit"
    PUBLISH = "publish"
    DISCARD = "discard"
    DELETE = "delete"


_OPTIONS = (
    "access",
    "model",
    "thinking",
    "attachments",
    "timeout_seconds",
    "operation_id",
    "queue",
    "depends_on",
    "on_limit",
    "skip_checks",
    "fix_rounds",
    "max_tokens",
    "max_cost_usd",
    "result_schema",
)
_ON_SESSION = (("session_id",), ())
_COMMITTING = (("session_id", "message"), ("expected_diff", "force"))

# For each operation: what it needs, and what else it takes.
ARGUMENTS: dict[Operation, tuple[tuple[str, ...], tuple[str, ...]]] = {
    Operation.DESCRIBE: ((), ()),
    Operation.START: (("target", "prompt"), ("workspace", "isolation", "branch", "base", "from_session_id", *_OPTIONS)),
    Operation.RESUME: (
        ("session_id", "prompt"),
        ("parent_run_id", "expected_revision", "target", "interrupt", *_OPTIONS),
    ),
    Operation.STATUS: _ON_SESSION,
    Operation.RESPOND: (("interaction_id", "decision"), ("message", "pattern", "session_id")),
    Operation.STOP: (("session_id",), ("run_id",)),
    Operation.LIST: ((), ("workspace", "limit", "cursor")),
    Operation.REVERT: (("run_id",), ("session_id", "paths", "dry_run")),
    Operation.APPLY: (("session_id",), ("expected_diff", "dry_run", "force")),
    Operation.COMMIT: _COMMITTING,
    Operation.PUBLISH: _COMMITTING,
    Operation.DISCARD: _ON_SESSION,
    Operation.DELETE: _ON_SESSION,
}
_ALWAYS = ("operation", "max_chars", "wait_seconds")
_WAIT_SECONDS = {Operation.STATUS: 0}


def _encodable(value: object) -> object:
    """A lone surrogate cannot be sent to any CLI."""
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _as_schema(value: object) -> object:
    """Forms, commands and some hosts send its JSON text. A host that fills in every argument sends `{}`."""
    if isinstance(value, str):
        try:
            value = from_json(value.strip().encode() or b"{}", allow_inf_nan=False)
        except ValueError as error:
            raise ValueError(f"it is not JSON ({error}).") from None
    if not isinstance(value, dict):
        raise ValueError('it must be a JSON object, such as {"type": "array"}.')
    return value or None


Schema = Annotated[Json | None, BeforeValidator(_as_schema)]
Prose = Annotated[str, BeforeValidator(_encodable)]
Setting = Annotated[str, Field(max_length=200)]


class AttachmentArgument(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)

    name: Text
    mime_type: Text
    data: str = Field(description="Base64.")

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, given: object) -> object:
        """Each unknown field would become an error of its own."""
        if isinstance(given, dict) and len(given) > MAX_IDS:
            raise ValueError("An attachment has only `name`, `mimeType` and `data`.")
        return given


class SessionArguments(Arguments):
    operation: Operation
    target: Text | None = Field(None, description="A provider or profile. On resume, another one takes over.")
    prompt: Prose | None = Field(None, description="The whole task: the agent does not see your conversation.")
    session_id: Text | None = None
    workspace: Text | None = Field(None, description="A name, not a path. Optional if there is only one.")
    access: Access | None = Field(
        None, description="read: changes nothing. edit (default): edits files, asks for the rest. full: never asks."
    )
    isolation: Literal["none", "worktree"] = Field(
        "none", description="worktree: its own git branch, to publish or apply."
    )
    branch: Setting | None = Field(None, description="Names the worktree's branch.")
    base: Setting | None = Field(None, description="The worktree's start. If equal to branch, adds to it.")
    from_session_id: Text | None = Field(
        None, description="Review that session's work, given its diff. It edits unless access is read."
    )
    model: Setting | None = None
    thinking: Setting | None = Field(None, description="Effort level, such as high.")
    attachments: Many[AttachmentArgument] = Field((), description="Images or files: 8 MiB each, 12 MiB in all.")
    timeout_seconds: float | None = Field(
        None, gt=0, le=7 * 86400, description="The turn's working time: default 3600, at most 604800."
    )
    operation_id: Annotated[Text, Field(max_length=200)] | None = Field(
        None, description="A unique key of yours. A retry with it never runs the prompt twice."
    )
    wait_seconds: float | None = Field(
        None, ge=0, le=limits.WAIT_SECONDS, description="Wait for the end: default 30 (status: 0), at most 45."
    )
    parent_run_id: Text | None = Field(None, description='Branch after this run, or "root".')
    expected_revision: int | None = Field(None, ge=0, lt=2**31, description="The session's revision, for parentRunId.")
    interrupt: bool = Field(False, description="Stop the live turn first.")
    queue: bool = Field(False, description="Run after other turns in the folder (start) or session (resume).")
    depends_on: Many[Text] = Field((), description="Runs that must complete first. The agent gets their answers.")
    on_limit: Many[Setting] | None = Field(None, description='At a usage limit, try in order: targets, "wait".')
    skip_checks: bool = Field(False, description="Skip the workspace's checks.")
    fix_rounds: int | None = Field(
        None, ge=0, le=limits.FIX_ROUNDS, description="Extra turns to fix failed checks or JSON: default 0, at most 5."
    )
    max_tokens: int | None = Field(None, ge=1, description="Stop past this many, input plus output.")
    max_cost_usd: float | None = Field(None, gt=0, description="Stop past this cost.")
    result_schema: Schema = Field(None, description="A JSON Schema for the answer, which becomes resultJson.")
    interaction_id: Text | None = Field(None, description="From the run's `pending`.")
    decision: Decision | None = Field(
        None, description="allow: once. allow_session: this exact command or file, all session."
    )
    message: Annotated[Prose, Field(max_length=100_000)] | None = Field(
        None, description="Commit message, or respond's reason or answer."
    )
    pattern: Text | None = Field(None, description='allow_session: also commands that match, such as "pytest *".')
    run_id: Text | None = Field(None, description="revert: the run to undo. stop: only this one.")
    paths: Many[Text] = Field((), description="revert: only these files or folders, up to 50.")
    expected_diff: Text | None = Field(None, description="The diffId from get. Refused if stale.")
    dry_run: bool = Field(False, description="Only say what would change.")
    force: bool = Field(False, description="Ignore failed checks or a secret, if the user says so.")
    limit: Limit = limits.PAGE_ROWS
    cursor: Cursor = None

    @property
    def wait(self) -> float:
        return _WAIT_SECONDS.get(self.operation, 30) if self.wait_seconds is None else self.wait_seconds

    @model_validator(mode="after")
    def _fit_the_operation(self) -> Self:
        needed, optional = ARGUMENTS[self.operation]
        if missing := [name for name in needed if getattr(self, name) is None]:
            raise ValueError(f"`{self.operation}` needs {_listed(missing)}.")
        # A host that fills in every default asks for nothing by that.
        given = {name for name in self.model_fields_set if getattr(self, name) != type(self).model_fields[name].default}
        if strays := sorted(given.difference(needed, optional, _ALWAYS)):
            takes = _listed([*needed, *optional]) or "no arguments"
            raise ValueError(f"`{self.operation}` does not take {_listed(strays)}. It takes {takes}.")
        if self.prompt is not None and self.prompt.isspace():
            raise ValueError("`prompt` is empty. Say what the agent should do.")
        if self.operation in (Operation.COMMIT, Operation.PUBLISH) and not (self.message or "").strip():
            raise ValueError("`message` is empty. Say what the commit does.")
        for name in ("branch", "base"):
            if (value := getattr(self, name)) and self.isolation != "worktree":
                raise ValueError(f"`{name}` needs `isolation` worktree.")
            if value and not value.isprintable():
                raise ValueError(f"`{name}` must be a name on one line.")
        if self.queue and self.interrupt:
            raise ValueError("`queue` waits for the live turn, and `interrupt` stops it. Give one of them.")
        if self.pattern and self.decision is not Decision.ALLOW_SESSION:
            raise ValueError("`pattern` goes only with `allow_session`.")
        if self.parent_run_id and self.expected_revision is None:
            raise ValueError("`parentRunId` needs `expectedRevision`: the session's `revision`, which `status` gives.")
        for name in ("model", "thinking"):
            if (value := getattr(self, name)) and not is_plain_setting(value):
                raise ValueError(f"`{name}` must be a name on one line that does not start with `-`.")
        return self


def is_plain_setting(value: str) -> bool:
    """It becomes an argument of a CLI, so it may not look like a switch."""
    return value.isprintable() and not value.lstrip().startswith("-")


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{to_camel(name)}`" for name in names)
