"""The quotas that CLIs report, in one form."""

import re

from turnlog.model.clock import DAY, HOUR, MINUTE, SECOND
from turnlog.model.dialects.fields import as_int
from turnlog.model.machines import Quota

_NAME = re.compile(r"\w{1,40}", re.ASCII)
_LAST_SECOND = 2**32


def window_name(length: int) -> str:
    """Such as `5h` or `7d`."""
    return next(
        f"{length // unit}{name}" for unit, name in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m")) if not length % unit
    )


def quota(window: str, used_percent: float | None, resets_at: object) -> Quota | None:
    """`resets_at` is in seconds. `None` if the figures make no sense."""
    if used_percent is None or used_percent < 0 or not _NAME.fullmatch(window):
        return None
    seconds = as_int(resets_at) or 0
    return Quota(window, round(used_percent, 1), seconds * SECOND if 0 < seconds < _LAST_SECOND else None)
