"""The history that `turnlog record` writes to: the user's own, or one like a plugin's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, cast

from turnlog.capabilities.history.embedded import BestEffortHistory, state_beside
from turnlog.capabilities.history.host_calls.calls import HostCall
from turnlog.capabilities.history.host_calls.paused import PausedCalls
from turnlog.capabilities.history.query.queries import Queries
from turnlog.capabilities.history.query.store_views import OneServer
from turnlog.capabilities.history.redaction.patterns import secrets_given
from turnlog.capabilities.history.upkeep.retention import Retention
from turnlog.storage.background import BackgroundStore
from turnlog.storage.contract import Store
from turnlog.storage.open import check_url, url_of

from ..settings import load_settings
from .delegation import retention_of
from .read_only import session_files
from .stores import redactor_of, using_state


class RecordedHistory:
    """The history of one recorded server.

    The settings' redaction always holds. Their retention is for the user's own history alone.
    """

    def __init__(
        self, database: str | None, command: Sequence[str], paused: PausedCalls[HostCall], lag: Callable[[], int]
    ) -> None:
        settings = self._settings = load_settings()
        check_url(url := url_of(database) if database else settings.store_url)
        redactor = redactor_of(settings, secrets_given(settings.environment, command))
        own = url == settings.store_url
        retention, state = Retention(), state_beside(url)
        if own:
            with using_state(settings) as folder:
                retention, state = retention_of(settings), folder.root
        self._opening = BackgroundStore(url)
        store = cast(Store, self._opening)
        self.history = BestEffortHistory(
            store,
            redactor,
            state=state,
            retention=retention,
            files=partial(session_files, settings, store) if own else None,
            chore=lambda: paused.expire(store.now()),
            lag=lag,
        )

    def queries(self, server_id: str, prefix: str) -> Queries:
        """They see that server's runs, and nothing else."""
        view = cast(Store, OneServer(self.history.store, server_id))
        return self.history.queries(self._settings.zone, prefix, before=self._opening.wait, view=view)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opening.wait()
        if self.history.close():
            self._opening.close()
