"""Telling a model's failures apart: a login, a quota, or anything else."""

import re
from dataclasses import replace

from ..clock import DAY, HOUR, MINUTE, SECOND
from ..errors import Code, Failure

_SAID_CHARS = 600
_BLOCKED = "A hook of the CLI blocked the prompt, so the agent never got it."
_LIMITED = "The CLI has reached a rate or usage limit."
_UNTIL_KNOWN = "Resume once it has ended, or now with another agent."
_UNTIL_UNKNOWN = "Its end is not known: resume after a wait, or now with another agent."
_BEGUN = "Work had begun, so do not repeat the prompt."
_SAID = re.compile(r"It said: |It gave no reason\.|\Z")
_STATUS = re.compile(r"(?:^|\b(?:status|code|error|http)\b\W{0,3})([45]\d\d)\b", re.IGNORECASE)
_AUTH = re.compile(
    r"unauthori[sz]ed|unauthenticated|authenticat\w+.(?:required|failed|error)|failed to authenticate|not logged in"
    r"|(?:invalid|incorrect|missing|no).(?:x-)?api.?key|api.?key.(?:is )?(?:missing|invalid|not valid)"
    r"|(?:log|sign) ?in again|token (?:has |is |was )?(?:expired|revoked)",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"rate.?limit|too many requests|quota|usage.?limit|resource.?exhausted|hit your \w* ?limit|credit balance",
    re.IGNORECASE,
)
_UNITS = {"ms": 1, "mi": MINUTE, "m": MINUTE, "s": SECOND, "se": SECOND, "h": HOUR, "ho": HOUR, "d": DAY, "da": DAY}
_SPAN = r"(\d{1,6}(?:\.\d{1,9})?) ?(ms|days?|d|hours?|h|min(?:ute)?s?|m|sec(?:ond)?s?|s)(?![a-z])"
_WAIT = re.compile(rf"(?:again|retry|resets?) (?:in|after) ~?((?:{_SPAN}[, ]{{0,2}}){{1,4}})")


def retry_time(said: str, now: int) -> int | None:
    """The time that words such as "try again in 1m 30s" name."""
    wait = _WAIT.search(said.lower())
    if not wait:
        return None
    return now + round(sum(float(amount) * _UNITS[unit[:2]] for amount, unit in re.findall(_SPAN, wait[1])))


def failure_code(said: str, status: int | None = None) -> Code:
    """An HTTP status, given or quoted in the words, counts for more than the words."""
    if status is None and (quoted := _STATUS.search(said)):
        status = int(quoted[1])
    if status == 401:
        return Code.PROVIDER_AUTH
    if status in (402, 429) or _LIMIT.search(said):
        return Code.PROVIDER_RATE_LIMITED
    return Code.PROVIDER_AUTH if _AUTH.search(said) else Code.PROVIDER_ERROR


def model_failure(
    said: str,
    *,
    login: str = "",
    status: int | None = None,
    code: Code | None = None,
    now: int | None = None,
    retry_at: int | None = None,
    passing: bool = False,
) -> Failure:
    """The failure for what a CLI said of its model. `code` is for a CLI that has named the kind itself.

    Given `now`, a wait that the words name becomes `retry_at`. `passing`: the CLI says that a retry may work.
    """
    said = said.strip()[: 8 * _SAID_CHARS]
    code = code or failure_code(said, status)
    words = f"It said: {said[:_SAID_CHARS]}" if said else "It gave no reason."
    if code is Code.PROVIDER_AUTH:
        advice = f"Run `{login}` on its machine" if login else "Log in to it on its machine"
        advice += " (an API key must be named in `pass_env`), then resume"
        return Failure(code, f"The CLI is not logged in, or its login was refused. {advice}. {words}")
    if code is Code.PROVIDER_RATE_LIMITED:
        if retry_at is None and now is not None:
            retry_at = retry_time(said, now)
        return Failure(code, f"{_LIMITED} {_UNTIL_KNOWN if retry_at else _UNTIL_UNKNOWN} {words}", True, retry_at)
    if passing:
        return Failure(code, f"The CLI could not finish the turn, but a retry may work: resume. {words}", True)
    return Failure(code, f"The CLI could not finish the turn. {words}")


def _parted(failure: Failure) -> tuple[str, str]:
    """turnlog's own words, and what the CLI said."""
    at = next(_SAID.finditer(failure.message)).start()
    return failure.message[:at].rstrip(), failure.message[at:]


def after_work(failure: Failure) -> Failure:
    """A failure that would be retryable, of a turn whose tools would run again. It says why it is not."""
    ours, said = _parted(failure)
    return replace(failure, message=f"{ours} {_BEGUN} {said}".rstrip(), retryable=False)


def continued(limit: Failure) -> Failure:
    """A usage limit's failure, once turnlog itself goes on with the task."""
    message = f"{_LIMITED} Another turn goes on with the task. {_parted(limit)[1]}".rstrip()
    return replace(limit, message=message, retryable=False)


def cut_short(reason: str) -> Failure:
    return Failure(Code.PROVIDER_ERROR, f"The answer was cut short ({reason}). Its text is kept. Resume to go on.")


def refused(reason: str) -> Failure:
    return Failure(Code.PROVIDER_ERROR, f"The model refused to answer ({reason}). Reword the prompt, and resume.")


def blocked_by_hook(reason: str) -> Failure:
    """The failure of a prompt that never reached the model."""
    words = f"It said: {reason.strip()[:_SAID_CHARS]}" if reason.strip() else "Its reason is not known."
    return Failure(Code.PROVIDER_ERROR, f"{_BLOCKED} Reword it or change the hook, then resume. {words}")


def was_blocked(failure: Failure | None) -> bool:
    return failure is not None and failure.message.startswith(_BLOCKED)
