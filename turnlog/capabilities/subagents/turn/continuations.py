"""Making the turn that continues a run. `on_limit` and `fix_rounds` decide when there is one."""

from dataclasses import replace

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Access
from turnlog.model.ids import Prefix, new_id
from turnlog.model.lifecycle import next_time
from turnlog.model.records import HAS_RESULT_SCHEMA, Run
from turnlog.model.states import RunStatus
from turnlog.model.turns import Assignee, Continuation

from ..admission.permissions import least
from .preparation import Prepared

_SAME_META = (
    "fromSessionId",
    "attachments",
    "onLimit",
    "skipChecks",
    "fixRounds",
    "maxTokens",
    "maxCostUsd",
    HAS_RESULT_SCHEMA,
)


def assignee_of(prepared: Prepared) -> Assignee:
    turn = prepared.turn
    return Assignee(
        provider=prepared.run.provider or "", profile=turn.profile, model=turn.model, thinking=turn.thinking
    )


def continuation_of(
    prepared: Prepared,
    prompt: str,
    redactor: Redactor,
    now: int,
    *,
    accepted: bool = True,
    assignee: Assignee | None = None,
    most_access: Access = Access.FULL,
    not_before: int | None = None,
) -> Continuation:
    """The next turn of the prepared run's task, for its end to carry. It never has more access than that run.

    `prompt` tells the agent how to go on. `accepted` is whether the CLI took the run's own prompt: if not, the
    continuation stands in its place in the session's tree.
    """
    run, to = prepared.run, assignee or assignee_of(prepared)
    created_at = next_time(prepared.session, now)
    meta = {name: value for name, value in (run.trigger_meta or {}).items() if name in _SAME_META}
    meta |= {"continuesRunId": run.id, "profile": to.profile, "thinking": to.thinking and redactor.text(to.thinking)}
    meta["fixRound"] = prepared.turn.fix_round
    following = Run(
        id=new_id(Prefix.RUN, created_at),
        status=RunStatus.QUEUED,
        trigger=run.trigger,
        trigger_meta={name: value for name, value in meta.items() if value},
        created_at=created_at,
        title=run.title,
        session_id=run.session_id,
        parent_run_id=run.id if accepted else run.parent_run_id,
        caller_run_id=run.caller_run_id,
        conversation_id=run.conversation_id,
        provider=to.provider,
        model=to.model and redactor.text(to.model),
        workspace=run.workspace,
        client=run.client,
        client_id=run.client_id,
        revocable=run.revocable,
        access=least(run.access or Access.READ, most_access),
        folder=run.folder,
        worktree_of=run.worktree_of,
        machine_id=run.machine_id,
        continues_run_id=run.id,
        must_pass=run.must_pass,
        not_before=not_before,
        # A delayed turn waits for its folder, since whoever starts a turn there meanwhile is not warned of it.
        needs_folder=run.needs_folder or not_before is not None,
    )
    turn = replace(prepared.turn, profile=to.profile, model=to.model, thinking=to.thinking, reply_by=None)
    return Continuation(run=following, turn=turn, prompt=redactor.text(prompt))
