"""The types of the tools' replies. `views` builds them, and the tools' output schemas are derived from them.

A key whose type admits `None` is left out when it has no value: no reply holds a null. An object that was cut to fit
`maxChars` says `truncated`, and may then lack any key.
"""

from typing import Required, TypedDict

from turnlog.model.records import Json


class Cuttable(TypedDict, total=False):
    truncated: bool | None


class UsageView(TypedDict, total=False):
    inputTokens: int | None
    cachedTokens: int | None
    outputTokens: int | None
    costUsd: float | None
    estimatedCostUsd: float | None


class ErrorView(Cuttable, total=False):
    code: Required[str]
    message: Required[str]
    retryable: Required[bool]
    retryAt: str | None


class FileView(TypedDict, total=False):
    path: Required[str]
    change: Required[str]
    added: int | None
    removed: int | None
    oldPath: str | None
    notByAgent: bool | None


class CommandView(TypedDict, total=False):
    command: Required[str]
    exitCode: int | None


class CheckView(Cuttable, total=False):
    name: Required[str]
    status: Required[str]
    exitCode: int | None
    toolCallId: Required[str]
    output: str | None


class ReceiptView(Cuttable, total=False):
    warnings: list[str]
    checks: list[CheckView] | None
    fixRoundsStopped: str | None
    fileCount: int | None
    files: list[FileView] | None
    commits: list[str] | None
    lastCommands: list[CommandView]
    failedCalls: int
    deniedCalls: int


class InteractionView(Cuttable, total=False):
    id: Required[str]
    status: Required[str]
    kind: Required[str]
    title: Required[str]
    tool: str | None
    toolCallId: str | None
    command: str | None
    paths: list[str] | None
    detail: str | None
    diff: str | None
    options: list[str] | None
    createdAt: Required[str]
    decision: str | None
    message: str | None
    pattern: str | None
    decidedBy: str | None
    decidedAt: str | None
    runId: str


class RunLocation(TypedDict, total=False):
    url: str | None
    machine: str | None
    machineLastHeardAt: str | None
    waitingFor: str | None


class RunRowView(RunLocation, Cuttable, total=False):
    id: Required[str]
    status: Required[str]
    trigger: Required[str]
    name: str | None
    title: str | None
    sessionId: str | None
    parentRunId: str | None
    callerRunId: str | None
    conversationId: str | None
    provider: str | None
    model: str | None
    workspace: str | None
    server: str | None
    client: str | None
    createdAt: Required[str]
    lastActivityAt: str | None
    durationMs: int | None
    toolCallCount: Required[int]
    hadInteraction: Required[bool]
    neededUser: Required[bool]
    usage: UsageView | None
    activity: str | None
    verdict: str | None
    warningCount: int | None
    notBefore: str | None
    nextRunId: str | None
    revertedBy: str | None
    snippet: str | None
    taskRunId: str | None
    task: str | None
    prompt: str | None
    error: ErrorView | None


class RunView(RunRowView, total=False):
    triggerMeta: Json | None
    access: str | None
    context: str | None
    startedAt: str | None
    finishedAt: str | None
    pending: list[InteractionView] | None
    result: str | None
    receipt: ReceiptView | None
    resultJson: object


class CallView(Cuttable, total=False):
    id: Required[str]
    runId: Required[str]
    provider: str | None
    name: Required[str]
    kind: Required[str]
    title: str | None
    status: Required[str]
    exitCode: int | None
    startedAt: Required[str]
    durationMs: int | None
    check: bool | None
    paths: list[str] | None
    snippet: str | None
    arguments: object
    """A JSON value when it is whole, and the start of its JSON text when it is cut."""
    result: str | None


class WorktreeView(TypedDict):
    path: str
    branch: str
    baseCommit: str


class SessionView(Cuttable, total=False):
    id: Required[str]
    status: Required[str]
    revision: Required[int]
    liveRunId: str | None
    activeRunId: str | None
    lastRunStatus: str | None
    verdict: str | None
    warningCount: int | None
    title: str | None
    provider: Required[str]
    profile: str | None
    workspace: str | None
    resumeCommand: str | None
    createdAt: Required[str]
    updatedAt: Required[str]
    worktree: WorktreeView | None
    outcome: str | None
    outcomeAt: str | None
    outcomeBy: str | None
    newerWork: bool | None
    usage: UsageView | None
    # Only `get` with `ids` gives these.
    lastRunId: str
    files: list[FileView]
    fileCount: int | None
    result: str | None


class Percentiles(TypedDict, total=False):
    p50: int | None
    p95: int | None


class GroupView(Cuttable, total=False):
    key: str | None
    runs: Required[int]
    usage: UsageView | None
    failed: int | None
    failureRate: float | None
    runsWithoutCost: Required[int]
    runsEstimated: int | None
    durationMs: Percentiles | None


class Durations(Percentiles, total=False):
    total: int | None


class CallGroupView(Cuttable, total=False):
    key: str | None
    calls: Required[int]
    failed: Required[int]
    durationMs: Durations | None
    latestCallId: Required[str]


class QuotaView(TypedDict, total=False):
    window: Required[str]
    usedPercent: Required[float]
    resetsAt: str | None


class ProviderView(TypedDict, total=False):
    name: Required[str]
    available: Required[bool]
    version: str | None
    untested: bool | None
    problem: str | None
    access: Required[list[str]]
    supports: Required[list[str]]
    limitedUntil: str | None
    quotas: list[QuotaView] | None
    machine: str | None


class ProfileView(TypedDict, total=False):
    name: Required[str]
    provider: Required[str]
    description: str | None
    model: str | None
    thinking: str | None
    access: str | None
    workspace: str | None
    machine: str | None


class WorkspaceView(TypedDict, total=False):
    name: Required[str]
    path: Required[str]
    maxAccess: Required[str]
    branch: str | None
    dirty: bool | None
    checks: list[str] | None
    allow: list[str] | None
    publishes: bool | None
    machine: str | None
    offline: bool | None


class MachineView(TypedDict):
    id: str
    name: str
    online: bool
    lastSeenAt: str
    workspaces: list[str]
    providers: list[str]


class Description(TypedDict, total=False):
    """What `describe` gives."""

    providers: list[ProviderView]
    profiles: list[ProfileView]
    workspaces: list[WorkspaceView]
    machines: list[MachineView] | None
    profileErrors: list[str] | None
    profileWarnings: list[str] | None
    guide: str


class ToolReply(Cuttable, total=False):
    """What any reply may hold. A refusal holds `error` alone."""

    next: str | None
    error: ErrorView


class PagedReply(ToolReply, total=False):
    nextCursor: str


class ListReply(PagedReply, total=False):
    runs: list[RunRowView]
    groups: list[GroupView]
    total: int
    totalCapped: bool


class CallsReply(PagedReply, total=False):
    toolCalls: list[CallView]
    groups: list[CallGroupView]


class DetailReply(PagedReply, Description, total=False):
    """What both `get` and `subagent.session` may give."""

    run: RunView
    session: SessionView
    sessions: list[SessionView]


class GetReply(DetailReply, total=False):
    toolCall: CallView
    interaction: InteractionView
    runs: list[RunRowView]
    toolCalls: list[CallView]
    interactions: list[InteractionView]
    text: str
    totalBytes: int
    diffId: str
    lastKnown: bool


class FileReply(GetReply, total=False):
    """What `get` gives in turnlog's own server, which also reads files."""

    mimeType: str | None


class OperationReply(DetailReply, total=False):
    operation: str
    replayed: bool
    queued: bool
    dryRun: bool | None
    files: list[FileView]
    runId: str | None
    diffId: str | None
    commit: str | None
    pushed: list[str] | None
    pushedTo: str | None
    url: str | None
    deletedSessionId: str
