"""Records as the tools show them: camelCase, RFC 3339 times, and no absent values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from typing import cast

from pydantic_core import from_json

from turnlog.model.clock import rfc3339
from turnlog.model.errors import Failure
from turnlog.model.queries import CallGroup, CallRow, Group, RunDetail
from turnlog.model.records import Check, FileChange, Interaction, Receipt, Run, Session, Usage
from turnlog.model.spending.prices import NO_PRICES, Estimate, Prices

from .shapes import (
    CallGroupView,
    CallView,
    CheckView,
    CommandView,
    Durations,
    ErrorView,
    FileView,
    GroupView,
    InteractionView,
    Percentiles,
    ReceiptView,
    RunRowView,
    RunView,
    SessionView,
    UsageView,
)
from .truncation import Shape

_ROW_ERROR_CHARS = 200
_LIVE_PROMPT_CHARS = 300
_FEW_FILES = 20
_MOST_FILES = 3000  # more than the largest reply can hold


def present(fields: Shape) -> Shape:
    """Without the keys that have no value."""
    return cast(Shape, {name: value for name, value in fields.items() if value is not None})


def _time(at: int | None) -> str | None:
    return None if at is None else rfc3339(at)


def usage_view(usage: Usage, estimate: float | None = None) -> UsageView:
    return present(
        UsageView(
            inputTokens=usage.input_tokens,
            cachedTokens=usage.cached_tokens,
            outputTokens=usage.output_tokens,
            costUsd=None if usage.cost_usd is None else round(usage.cost_usd, 10),
            estimatedCostUsd=estimate,
        )
    )


def error_view(error: Failure) -> ErrorView:
    return present(
        ErrorView(
            code=error.code.value,
            message=error.message,
            retryable=error.retryable,
            retryAt=_time(error.retry_at),
        )
    )


def row_view(run: Run, snippet: str | None = None, prices: Prices = NO_PRICES) -> RunRowView:
    """A run as a row of a list: enough to tell it from the others."""
    row = present(
        RunRowView(
            id=run.id,
            status=run.status.value,
            trigger=str(run.trigger),
            name=run.name,
            title=run.title,
            sessionId=run.session_id,
            parentRunId=run.parent_run_id,
            callerRunId=run.caller_run_id,
            conversationId=run.conversation_id,
            provider=run.provider,
            model=run.model,
            workspace=run.workspace,
            server=run.server,
            client=run.client,
            createdAt=rfc3339(run.created_at),
            lastActivityAt=_time(run.last_activity_at) if run.finished_at is None else None,
            durationMs=run.duration_ms,
            toolCallCount=run.agent_call_count,
            hadInteraction=run.had_interaction,
            neededUser=run.needed_user,
            usage=(usage_view(run.usage, prices.of(run.model, run.usage)) or None) if run.usage else None,
            activity=run.activity,
            verdict=run.verdict.value if run.verdict else None,
            warningCount=run.warning_count,
            notBefore=_time(run.not_before),
            nextRunId=run.next_run_id,
            revertedBy=run.reverted_by,
            snippet=snippet,
        )
    )
    if run.error:
        row["error"] = error = error_view(run.error)
        if len(run.error.message) > _ROW_ERROR_CHARS:
            error |= {"message": run.error.message[:_ROW_ERROR_CHARS], "truncated": True}
    return row


def run_view(detail: RunDetail, *, brief: bool = True, prices: Prices = NO_PRICES) -> RunView:
    """A whole run. A live one is polled often, so a `brief` view has its prompt only if that is short."""
    run, prompt, result = detail.run, detail.prompt, detail.result
    if brief and run.live and prompt and (len(prompt.text) > _LIVE_PROMPT_CHARS or not prompt.whole):
        prompt = None
    view: RunView = {
        **row_view(run, prices=prices),
        "triggerMeta": run.trigger_meta or None,
        "access": run.access.value if run.access else None,
        "context": run.context.value if run.context else None,
        "startedAt": _time(run.started_at),
        "finishedAt": None if run.untimed else _time(run.finished_at),
        "lastActivityAt": None if run.untimed else _time(run.last_activity_at),
        "error": error_view(run.error) if run.error else None,
        "pending": [interaction_view(each) for each in detail.interactions if not each.answer] or None,
        "prompt": prompt.text if prompt else None,
        "result": result.text if result else None,
        "receipt": receipt_view(detail.receipt) if detail.receipt else None,
        "resultJson": None,
        "truncated": any(text and not text.whole for text in (prompt, result)) or None,
    }
    view = present(view)
    if run.structured and result and result.whole:
        with suppress(ValueError):  # the text was damaged
            view["resultJson"] = from_json(result.text)  # which may be null
    return view


def file_view(file: FileChange) -> FileView:
    return present(
        FileView(
            path=file.path,
            change=file.change.value,
            added=file.added,
            removed=file.removed,
            oldPath=file.old_path,
            notByAgent=file.not_by_agent or None,
        )
    )


def _check_view(check: Check) -> CheckView:
    return present(
        CheckView(
            name=check.name,
            status=check.status.value,
            exitCode=check.exit_code,
            toolCallId=check.call_id,
            output=check.output,
        )
    )


def receipt_view(receipt: Receipt) -> ReceiptView:
    files = receipt.files
    return present(
        ReceiptView(
            warnings=list(receipt.warnings),
            checks=[_check_view(check) for check in receipt.checks] or None,
            fixRoundsStopped=receipt.fix_stop.value if receipt.fix_stop else None,
            fileCount=len(files) if files and len(files) > _FEW_FILES else None,
            files=None if files is None else [file_view(file) for file in files[:_MOST_FILES]],
            commits=list(receipt.commits) or None,
            lastCommands=[
                present(CommandView(command=each.command, exitCode=each.exit_code)) for each in receipt.last_commands
            ],
            failedCalls=receipt.failed_calls,
            deniedCalls=receipt.denied_calls,
            truncated=(files is not None and len(files) > _MOST_FILES) or None,
        )
    )


def call_view(row: CallRow) -> CallView:
    call, arguments, result = row.call, row.arguments, row.result
    return present(
        CallView(
            id=call.id,
            runId=call.run_id,
            provider=call.provider,
            name=call.name,
            kind=call.kind.value,
            title=call.title,
            status=call.status.value,
            exitCode=call.exit_code,
            startedAt=rfc3339(call.started_at),
            durationMs=call.duration_ms,
            check=call.check or None,
            paths=list(call.paths) or None,
            snippet=row.snippet,
            arguments=arguments and (_parsed(arguments.text) if arguments.whole else arguments.text),
            result=result.text if result else None,
            truncated=bool((arguments and not arguments.whole) or (result and not result.whole)) or None,
        )
    )


def _parsed(text: str) -> object:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text


def interaction_view(interaction: Interaction) -> InteractionView:
    ask, answer = interaction.ask, interaction.answer
    return present(
        InteractionView(
            id=interaction.id,
            status=interaction.status.value,
            kind=ask.kind.value,
            title=ask.title,
            tool=ask.tool,
            toolCallId=interaction.call_id,
            command=ask.command,
            paths=list(ask.paths) or None,
            detail=ask.detail,
            diff=ask.diff,
            options=list(ask.options) or None,
            createdAt=rfc3339(interaction.created_at),
            decision=answer.decision.value if answer and answer.decision else None,
            message=answer.message if answer else None,
            pattern=answer.pattern if answer else None,
            decidedBy=answer.decided_by if answer else None,
            decidedAt=rfc3339(answer.at) if answer else None,
        )
    )


def session_view(
    session: Session, totals: Sequence[Group] = (), last: Run | None = None, estimates: Sequence[Estimate] = ()
) -> SessionView:
    """`totals` are the sums of its turns, in any groups."""
    tree, landing = session.worktree, session.landing
    return present(
        SessionView(
            id=session.id,
            status="running" if session.live_run_id else "idle",
            revision=session.revision,
            liveRunId=session.live_run_id,
            activeRunId=session.active_run_id,
            lastRunStatus=session.last_run_status.value if session.last_run_status else None,
            verdict=last.verdict.value if last and last.verdict else None,
            warningCount=last.warning_count if last else None,
            title=session.title,
            provider=session.provider,
            profile=session.profile,
            workspace=session.workspace,
            # It would lead into a worktree that was discarded.
            resumeCommand=None if session.isolated and not session.worktree else session.resume_command,
            createdAt=rfc3339(session.created_at),
            updatedAt=rfc3339(session.updated_at),
            worktree={"path": tree.path, "branch": tree.branch, "baseCommit": tree.base_commit} if tree else None,
            outcome=landing.outcome.value if landing else None,
            outcomeAt=rfc3339(landing.at) if landing else None,
            outcomeBy=landing.by if landing else None,
            newerWork=session.newer_work if landing else None,
            usage=_session_usage(totals, estimates) or None,
        )
    )


def _session_usage(totals: Sequence[Group], estimates: Sequence[Estimate]) -> UsageView:
    """A cost that leaves out some turns would pass for the whole, so each turn must have a cost or an estimate."""
    by_figure = zip(*(astuple(group.usage) for group in totals), strict=True)
    known = ([each for each in figures if each is not None] for figures in by_figure)
    usage = Usage(*(sum(figures) if figures else None for figures in known))
    if sum(group.runs_without_cost for group in totals) != sum(each.runs for each in estimates):
        return usage_view(replace(usage, cost_usd=None))
    return usage_view(usage, round(sum(each.usd for each in estimates), 9) if estimates else None)


def group_view(group: Group, estimate: Estimate | None = None) -> GroupView:
    return present(
        GroupView(
            key=group.key,
            runs=group.runs,
            failed=group.failed,
            failureRate=None if group.failed is None else float(f"{group.failed / group.runs:.3g}"),
            usage=usage_view(group.usage, estimate.usd if estimate else None) or None,
            runsWithoutCost=group.runs_without_cost,
            runsEstimated=estimate.runs if estimate else None,
            durationMs=present(Percentiles(p50=group.p50_ms, p95=group.p95_ms)) or None,
        )
    )


def call_group_view(group: CallGroup) -> CallGroupView:
    return present(
        CallGroupView(
            key=group.key,
            calls=group.calls,
            failed=group.failed,
            durationMs=present(Durations(total=group.total_ms, p50=group.p50_ms, p95=group.p95_ms)) or None,
            latestCallId=group.latest_call_id,
        )
    )
