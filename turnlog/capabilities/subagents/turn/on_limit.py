"""What follows a turn that met a usage limit: another agent takes over, the same one goes on later, or nothing does.

The entries of `on_limit` are tried from the first at each limit. That ends, since a provider is given the task only
once between two waits, and the waits are counted.
"""

from dataclasses import dataclass, replace

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import Access
from turnlog.model.clock import DAY, HOUR, MINUTE, SECOND
from turnlog.model.dialects.failures import continued
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.turns import WAIT, Assignee, LimitProgress
from turnlog.model.updates import RunEnd

from ..admission.permissions import least
from ..catalog.targets import Catalog
from .continuations import assignee_of, continuation_of
from .preparation import Prepared

MARGIN = 15 * SECOND
FIRST_BACK_OFF = MINUTE
LONGEST_BACK_OFF = 4 * HOUR
MOST_WAITS = 16
LONGEST_WAIT = 7 * DAY

GO_ON = (
    "The last turn was cut off by a usage limit before its task was done. Go on with that task. "
    "Some of the work may be done already, so look first, and repeat nothing."
)


@dataclass(frozen=True, slots=True)
class _Step:
    assignee: Assignee
    progress: LimitProgress
    most_access: Access = Access.FULL
    not_before: int | None = None


class _PassedOver(Exception):
    """Why an entry of `on_limit` cannot be used now."""


def after_limit(end: RunEnd, prepared: Prepared, catalog: Catalog, redactor: Redactor, *, accepted: bool) -> RunEnd:
    """The end with the continuation that `on_limit` asks for, or with a warning that says why it has none.

    It blocks, but not on the store.
    """
    turn, error, now = prepared.turn, end.error, end.finished_at
    if not (turn.on_limit and error and error.code is Code.PROVIDER_RATE_LIMITED):
        return end
    if cap := turn.caps.used_up:
        return end.with_warning(f"Nothing in onLimit could go on with the task, since its `{cap}` is used up.")
    progress, reasons = _with_limit(turn.progress, assignee_of(prepared), now), []
    for entry in turn.on_limit:
        try:
            step = _wait(progress, end, catalog) if entry == WAIT else _hand_over(entry, progress, prepared, catalog)
        except _PassedOver as reason:
            reasons.append(f"{entry}: {reason}")
            continue
        following = continuation_of(
            prepared,
            GO_ON if accepted else prepared.continuing or GO_ON,
            redactor,
            now,
            accepted=accepted,
            assignee=step.assignee,
            most_access=step.most_access,
            not_before=step.not_before,
        )
        following = replace(following, turn=replace(following.turn, progress=step.progress))
        return replace(end, error=continued(error), continuation=following)
    warning = redactor.text(f"Nothing in onLimit could go on with the task ({'; '.join(reasons)}).")
    return end.with_warning(warning)


def _with_limit(progress: LimitProgress, assignee: Assignee, now: int) -> LimitProgress:
    others = (each for each in progress.limited if each.provider != assignee.provider)
    passed_over = (*progress.passed_over, assignee.provider)
    return replace(progress, limited=(assignee, *others), passed_over=passed_over, since=progress.since or now)


def _hand_over(name: str, progress: LimitProgress, prepared: Prepared, catalog: Catalog) -> _Step:
    try:
        target = catalog.target(name, catalog.place_here(prepared.workspace))
    except TurnlogError as error:
        raise _PassedOver("it is not available") from error
    provider, profile = target.provider, target.profile
    if provider.name in progress.passed_over or catalog.limits.of(provider.name).until:
        raise _PassedOver("it has reached a limit too")
    access = least(prepared.spec.access, (profile and profile.access) or Access.FULL)
    if access not in provider.supports.access:
        raise _PassedOver(f"it cannot enforce `{access}` access")
    if cap := provider.supports.cannot_measure(prepared.turn.caps):
        raise _PassedOver(f"it cannot measure `{cap}`")
    if profile is None:
        return _Step(Assignee(provider=provider.name), progress)
    assignee = Assignee(provider=provider.name, profile=profile.name, model=profile.model, thinking=profile.thinking)
    return _Step(assignee, progress, access)


def _wait(progress: LimitProgress, end: RunEnd, catalog: Catalog) -> _Step:
    """Wait for a limit to reset: that of the agent which has just failed, or an earlier one's if sooner."""
    if progress.waits >= MOST_WAITS:
        raise _PassedOver(f"it has been tried {MOST_WAITS} times")
    now, (latest, *earlier) = end.finished_at, progress.limited
    reset = (end.error and end.error.retry_at) or 0
    back_off = min(FIRST_BACK_OFF << progress.waits, LONGEST_BACK_OFF)
    times = {latest: reset + MARGIN if reset > now else now + back_off}
    for other in earlier:
        limit = catalog.limits.of(other.provider)
        times[other] = limit.until + MARGIN if limit.until and limit.stated else now + back_off
    assignee = min(times, key=times.__getitem__)
    if times[assignee] > (progress.since or now) + LONGEST_WAIT + MARGIN:
        raise _PassedOver("the limit lasts for more than a week")
    return _Step(assignee, replace(progress, passed_over=(), waits=progress.waits + 1), not_before=times[assignee])
