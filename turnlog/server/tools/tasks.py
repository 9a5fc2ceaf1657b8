"""The Tasks extension. A task is a run, with any that continue it.

Its id also encodes how it was asked for, so nothing more is stored.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from anyio import to_thread
from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult
from mcp.server.extension import Extension, MethodBinding
from mcp.server.mcpserver.server import require_client_extension
from mcp.types import INTERNAL_ERROR, INVALID_PARAMS, CallToolRequestParams, ElicitResult, RequestParams
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import Field, ValidationError

from turnlog.capabilities.history.query.arguments import MIN_REPLY_CHARS, GetArguments
from turnlog.capabilities.history.query.replies.shapes import OperationReply, RunView
from turnlog.capabilities.history.query.replies.views import error_view
from turnlog.capabilities.subagents.admission.arguments import Operation, SessionArguments
from turnlog.model import limits
from turnlog.model.access import Caller, Scope
from turnlog.model.errors import BUG, Code, Failure, TurnlogError, quoted
from turnlog.model.records import AskKind, Decision, Interaction, Json
from turnlog.model.states import RunStatus, is_live
from turnlog.model.text import repeats

from ..wiring.runtime import Runtime
from .base import Identify, Request, Tool, success

logger = logging.getLogger(__name__)

_POLL_MS = 2000
_DETAIL_CHARS = 8000
_DISMISSED = "The user closed the request without answering."
_OPERATIONS = (Operation.START, Operation.RESUME, Operation.RESPOND)
_ID = re.compile(rf"(run_\w{{1,64}})\.({'|'.join(_OPERATIONS)})\.(\d{{1,6}})\.([01])\.(forms|\d{{1,9}})", re.ASCII)
_OUR_FAULT = (Code.STORAGE_UNAVAILABLE, Code.INTERNAL_ERROR)


class TaskParams(RequestParams):
    task_id: str


class UpdateParams(TaskParams):
    input_responses: dict[str, Json] = Field(fail_fast=True)


@dataclass(frozen=True, slots=True)
class Task:
    run_id: str
    operation: str
    max_chars: int
    replayed: bool
    settled: int | None
    """How many of the run's requests were already answered when the task began, or `None` if its host shows forms.

    Without forms the task ends at the next request, so that the host's model can call `respond`.
    """

    @property
    def id(self) -> str:
        asking = "forms" if self.settled is None else self.settled
        return f"{self.run_id}.{self.operation}.{self.max_chars}.{self.replayed:d}.{asking}"

    @staticmethod
    def parse(task_id: str) -> "Task":
        match = _ID.fullmatch(task_id)
        if not match or not MIN_REPLY_CHARS <= int(match[3]) <= limits.MAX_REPLY_CHARS:
            raise TurnlogError(Code.NOT_FOUND, f"There is no task {quoted(task_id)}. Send a `taskId` as it was given.")
        return Task(match[1], match[2], int(match[3]), match[4] == "1", None if match[5] == "forms" else int(match[5]))


@dataclass(frozen=True, slots=True)
class State:
    task: Task
    run: RunView
    interactions: Sequence[Interaction]

    @property
    def pending(self) -> list[Interaction]:
        return [each for each in self.interactions if not each.answer]

    @property
    def status(self) -> str:
        """It is derived only from facts that are final, so a task that has ended keeps its status."""
        later = () if self.task.settled is None else self.interactions[self.task.settled :]
        if any(each.needs_user for each in later):
            return "completed"
        if not is_live(RunStatus(self.run["status"])):  # a run that failed is a result, as it is without tasks
            return "cancelled" if self.run["status"] == RunStatus.CANCELLED else "completed"
        return "input_required" if self.pending else "working"

    @property
    def live(self) -> bool:
        return self.status in ("working", "input_required")

    def view(self) -> Json:
        run = self.run
        doing = f"waiting for {run['waitingFor']}" if "waitingFor" in run else run.get("activity") or run["status"]
        said = f"{run['id']} is {doing}; tool calls: {run['toolCallCount']}."
        return {
            "taskId": self.task.id,
            "status": self.status,
            "statusMessage": f"{said} Call get with that id for its receipt." if self.status == "cancelled" else said,
            "createdAt": run["createdAt"],
            "lastUpdatedAt": run.get("finishedAt") or run.get("lastActivityAt") or run["createdAt"],
            "ttlMs": None,
            "pollIntervalMs": _POLL_MS,
        }


def form_of(interaction: Interaction) -> Json:
    """A request as an elicitation form. Its command and paths are never cut, since they are what gets allowed."""
    ask = interaction.ask
    lines = [None if repeats(ask.title, ask.command) else ask.title, ask.command, *ask.paths]
    for text in filter(None, (ask.detail, ask.diff)):
        rest = f"\n[Cut here. `turnlog show {interaction.id}` has all of it.]" if len(text) > _DETAIL_CHARS else ""
        lines.append(text[:_DETAIL_CHARS] + rest)
    if ask.kind is AskKind.QUESTION:
        hint = f"Such as: {', '.join(ask.options)}" if ask.options else "In your own words."
        fields: Json = {"message": {"type": "string", "title": "Answer", "description": hint, "minLength": 1}}
    else:
        what = "this exact command" if ask.command else "these files" if ask.paths else "this very call"
        hint = f"allow is for this once. With allow_session, the session does not ask about {what} again."
        hint = "allow and allow_session both accept this plan, and no later one." if ask.kind is AskKind.PLAN else hint
        fields = {
            "decision": {"type": "string", "title": "Decision", "description": hint, "enum": list(Decision)},
            "message": {"type": "string", "title": "Reason"},
        }
    schema = {"type": "object", "properties": fields, "required": list(fields)[:1]}
    message = "\n".join(["A coding agent asks:", *dict.fromkeys(filter(None, lines))])
    return {"method": "elicitation/create", "params": {"mode": "form", "message": message, "requestedSchema": schema}}


def answer_in(form: ElicitResult, interaction: Interaction) -> Json:
    """The arguments of `respond`. A form is shown only once, so one that was closed counts as a denial."""
    if form.action != "accept":
        return {"decision": Decision.DENY, "message": _DISMISSED if form.action == "cancel" else None}
    filled = form.content or {}
    decision = Decision.ALLOW if interaction.ask.kind is AskKind.QUESTION else filled.get("decision")
    return {"decision": decision, "message": filled.get("message")}


def _shows_forms(request: Request, caller: Caller) -> bool:
    """Whether the host can show forms, and the caller may answer them. An empty `elicitation` means forms."""
    declared = request.session.client_capabilities
    modes = declared.elicitation if declared else None
    may_allow = Scope.AGENTS_APPROVE in caller.scopes and caller.run_id is None
    return may_allow and modes is not None and (modes.form is not None or modes.url is None)


def _protocol_error(failure: Failure) -> MCPError:
    code = INTERNAL_ERROR if failure.code in _OUR_FAULT else INVALID_PARAMS
    return MCPError(code=code, message=failure.message, data=error_view(failure))


class Tasks(Extension):
    """It reads through `get` and acts through `subagent.session`, so their scope checks are its own."""

    identifier = "io.modelcontextprotocol/tasks"

    def __init__(self, runtime: Runtime, tool: Tool, identify: Identify) -> None:
        self._runtime = runtime
        self._tool = tool
        self._identify = identify

    def methods(self) -> Sequence[MethodBinding]:
        versions = frozenset(MODERN_PROTOCOL_VERSIONS)
        return [
            MethodBinding("tasks/get", TaskParams, partial(self._serve, self._get), versions),
            MethodBinding("tasks/update", UpdateParams, partial(self._serve, self._update), versions),
            MethodBinding("tasks/cancel", TaskParams, partial(self._serve, self._cancel), versions),
        ]

    async def intercept_tool_call(
        self, params: CallToolRequestParams, ctx: Request, call_next: CallNext
    ) -> HandlerResult:
        given = params.arguments or {}
        ours = params.name in (self._tool.name, *self._tool.aliases) and given.get("operation") in _OPERATIONS
        if not (ours and self._is_declared(ctx)):
            return await call_next(ctx)
        if given.get("waitSeconds") in (None, ""):  # the task does the waiting
            given = given | {"waitSeconds": 0}
        result = await self._tool.call(ctx, given, self._identify)
        reply: OperationReply = result["structuredContent"]
        run = reply.get("run")
        if run and (run.get("status") in (RunStatus.QUEUED, RunStatus.RUNNING) or "nextRunId" in run):
            with suppress(TurnlogError):  # the turn is admitted, so its caller must get the plain reply at least
                return await self._create(ctx, self._tool.parse(given), reply)
        return result

    def _is_declared(self, request: Request) -> bool:
        declared = request.session.client_capabilities
        extensions = (declared.extensions if declared else None) or {}
        return self.identifier in extensions and request.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def _create(self, request: Request, arguments: SessionArguments, reply: OperationReply) -> Json:
        caller, run_id = self._identify(request), reply["run"]["id"]
        run, asked = await self._read(caller, run_id)
        settled = next((count for count, each in enumerate(asked) if not each.answer), len(asked))
        forms = _shows_forms(request, caller)
        task = Task(
            run_id, arguments.operation, arguments.max_chars, bool(reply.get("replayed")), None if forms else settled
        )
        # Any other status needs fields that only `tasks/get` has. `next` may hold a note that is given only once.
        seed = {"resultType": "task", "status": "working", "statusMessage": reply["next"]}
        return State(task, run, asked).view() | seed

    async def _read(self, caller: Caller, run_id: str) -> tuple[RunView, Sequence[Interaction]]:
        """The last of the run's continuations, with the requests of them all."""
        reader, asked = self._runtime.reader, list[Interaction]()
        while True:
            run = (await reader.get(caller, GetArguments.parse({"id": run_id})))["run"]
            if run.get("hadInteraction"):
                asked += await to_thread.run_sync(reader.queries.rows.list_interactions, caller.owner, run_id)
            if not (run_id := run.get("nextRunId") or ""):
                return run, asked

    async def _serve(self, handler: Callable[..., Awaitable[Json]], request: Request, params: TaskParams) -> Json:
        require_client_extension(request, self.identifier)
        try:
            caller, task = self._identify(request), Task.parse(params.task_id)
            return await handler(caller, State(task, *await self._read(caller, task.run_id)), params)
        except TurnlogError as error:
            raise _protocol_error(error.failure) from None
        except Exception:
            logger.exception("%s failed", request.method)
            raise _protocol_error(BUG) from None

    async def _get(self, caller: Caller, state: State, params: TaskParams) -> Json:
        task = state.task
        if state.status == "input_required":
            return state.view() | {"inputRequests": {each.id: form_of(each) for each in state.pending}}
        if state.status != "completed":
            return state.view()
        head = OperationReply(operation=task.operation)
        if task.operation != Operation.RESPOND:
            head["replayed"] = task.replayed
        reply = await self._runtime.reader.show_turn(
            caller, state.run["id"], wait_seconds=0, max_chars=task.max_chars, head=head
        )
        result = success(reply, task.max_chars)
        return state.view() | {"result": result}

    async def _update(self, caller: Caller, state: State, params: UpdateParams) -> Json:
        """An answer to a request that is not pending is ignored."""
        for asked in state.pending if state.live else ():
            if asked.id not in params.input_responses:
                continue
            try:
                answer = answer_in(ElicitResult.model_validate(params.input_responses[asked.id]), asked)
                await self._perform(caller, Operation.RESPOND, interactionId=asked.id, **answer)
            except ValidationError:
                message = f"The answer to {asked.id} needs an `action`: accept (with `content`), decline or cancel."
                raise TurnlogError(Code.INVALID_REQUEST, message) from None
            except TurnlogError as error:
                if error.code is not Code.CONFLICT:
                    raise
        return {}

    async def _cancel(self, caller: Caller, state: State, params: TaskParams) -> Json:
        if state.live:
            await self._perform(caller, Operation.STOP, sessionId=state.run.get("sessionId"), runId=state.task.run_id)
        return {}

    async def _perform(self, caller: Caller, operation: Operation, **arguments: object) -> None:
        parsed = SessionArguments.parse({"operation": operation, "waitSeconds": 0, **arguments})
        await self._runtime.agents.perform(caller, parsed)
