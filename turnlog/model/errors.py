"""The one error that turnlog shows to its callers."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum

_FEW_CHOICES = 12


class Code(StrEnum):
    INVALID_REQUEST = "invalid_request"
    NOT_FOUND = "not_found"
    FORBIDDEN = "forbidden"
    BUSY = "busy"
    CONFLICT = "conflict"
    LIMIT_EXCEEDED = "limit_exceeded"
    UNSUPPORTED = "unsupported"
    PROVIDER_UNAVAILABLE = "provider_unavailable"
    PROVIDER_AUTH = "provider_auth"
    PROVIDER_RATE_LIMITED = "provider_rate_limited"
    PROVIDER_ERROR = "provider_error"
    TIMEOUT = "timeout"
    DEPENDENCY_FAILED = "dependency_failed"
    INTERRUPTED = "interrupted"
    STORAGE_UNAVAILABLE = "storage_unavailable"
    INTERNAL_ERROR = "internal_error"


_PASSING = frozenset({Code.BUSY, Code.PROVIDER_RATE_LIMITED, Code.STORAGE_UNAVAILABLE})


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a request or a run failed. `retryable`: sending the same request again is safe and may work."""

    code: Code
    message: str
    retryable: bool = False
    retry_at: int | None = None


BUG = Failure(Code.INTERNAL_ERROR, "turnlog hit a bug. Its log has the details; please report them.")


class TurnlogError(Exception):
    """A failure with a code, and a message that names the cause and says what to do.

    A message that holds an `Advice` or an `Argument` is given as several `phrases`. A `Failure` has only their text,
    so an error that will be stored must read well everywhere as it is.
    """

    def __init__(
        self, code: Code, message: str, *more: str, retryable: bool | None = None, retry_at: int | None = None
    ) -> None:
        self.phrases = (message, *more)
        message = "".join(map(str, self.phrases))
        super().__init__(message)
        self.code = code
        self.message = message
        self.failure = Failure(code, message, code in _PASSING if retryable is None else retryable, retry_at)

    @staticmethod
    def of(failure: Failure) -> "TurnlogError":
        return TurnlogError(failure.code, failure.message, retryable=failure.retryable, retry_at=failure.retry_at)


def quoted(text: str, most: int = 80) -> str:
    """A caller's text, short and on one line, for use inside a message."""
    return repr(text if len(text) <= most else text[:most] + "…")


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` is most likely a misspelling of."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(name[:100].casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """A message for a name that does not exist: the nearest right one, and all of them where there are few."""
    valid = sorted(choices)
    message = f"Unknown {what} {quoted(name)}."
    if guess := nearest(name, valid):
        message += f" Did you mean {guess!r}?"
    if 0 < len(valid) <= _FEW_CHOICES:
        message += f" Choose from: {', '.join(valid)}."
    return message
