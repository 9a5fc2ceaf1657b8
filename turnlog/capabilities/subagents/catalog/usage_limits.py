"""What this machine has heard of each provider's usage limit. All its processes share it through the state folder.

It needs no database, since a turn's end asks it who can take over, and an end must not wait for one.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from turnlog.model import codec
from turnlog.model.clock import MINUTE, Clock
from turnlog.model.errors import Code
from turnlog.model.machines import Quota, UsageLimit
from turnlog.model.states import RunStatus
from turnlog.model.updates import RunEnd
from turnlog.storage.folders import write_synced

PRESUMED = 5 * MINUTE
"""How long a provider counts as limited if it did not say."""
LIMITS_CHANGED = "limits"
"""The topic of the signal that it sends within this process."""


class UsageLimits:
    """All methods block, and none fails: what cannot be read or written is merely not known."""

    def __init__(self, folder: Path, now: Clock, send: Callable[[str], None]) -> None:
        self._folder = folder
        self._now = now
        self._send = send

    def _path(self, provider: str) -> Path:
        return self._folder / f"{hashlib.sha256(provider.encode()).hexdigest()[:16]}.json"

    def of(self, provider: str) -> UsageLimit:
        try:
            return codec.decode(UsageLimit, self._path(provider).read_bytes()).at(self._now())
        except (OSError, ValueError):
            return UsageLimit()

    def learn(self, provider: str, end: RunEnd, quotas: Sequence[Quota]) -> None:
        """From a turn's end, and the quotas that its CLI reported."""
        known = limit = self.of(provider)
        if end.error and end.error.code is Code.PROVIDER_RATE_LIMITED:
            stated = (end.error.retry_at or 0) > end.finished_at
            limit = replace(limit, until=end.error.retry_at if stated else end.finished_at + PRESUMED, stated=stated)
        elif end.status is RunStatus.COMPLETED:
            limit = UsageLimit(quotas=limit.quotas)
        limit = replace(limit, quotas=tuple({quota.window: quota for quota in (*limit.quotas, *quotas)}.values()))
        if limit != known:
            with suppress(OSError):
                write_synced(self._path(provider), codec.encode(limit))
            self._send(LIMITS_CHANGED)
