"""One run's requests: policy answers what it can at once, and the rest wait in the store for a person."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio.to_thread
from anyio.abc import TaskGroup

from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model import limits
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import HOUR
from turnlog.model.events import Asked, Decided, Event, Warned
from turnlog.model.records import Answer, Ask, Decision, Interaction, granted_by
from turnlog.model.states import InteractionStatus
from turnlog.storage.contract import Store

from ..providers.base import AskResponse
from .policy import Policy, refusal_to_show

_MOST_OPEN = 100
_REASON_DEFERRED = "The agent has not been told why a request was denied. It gets the reason with its next prompt."


@dataclass(frozen=True, slots=True)
class _Open:
    interaction_id: str
    since: int
    grants: tuple[str, ...]
    reply: Callable[[AskResponse], None]


def decider(client: str) -> str:
    """A client chooses its own name, and must not pass for turnlog's own answers."""
    return f"{client} (client)" if client in ("policy", "timeout") else client


def answer_of(decision: Decision, message: str | None, by: str, at: int) -> Answer:
    status = InteractionStatus.DECLINED if decision is Decision.DENY else InteractionStatus.ACCEPTED
    return Answer(status=status, at=at, decision=decision, message=message, decided_by=by)


class Approvals:
    def __init__(
        self,
        store: Store,
        redactor: Redactor,
        policy: Policy,
        recorder: Recorder,
        tasks: TaskGroup,
        *,
        emit: Callable[[Event], None],
        flush: Callable[[], Awaitable[None]],
        on_change: Callable[[], None],
    ) -> None:
        self._store = store
        self._redactor = redactor
        self._policy = policy
        self._recorder = recorder
        self._tasks = tasks
        self._emit = emit
        self._flush = flush
        self._on_change = on_change
        self._open: dict[str, _Open] = {}

    @property
    def waiting(self) -> bool:
        return bool(self._open)

    def ask(self, key: str, ask: Ask, reply: Callable[[AskResponse], None], call_key: str | None) -> None:
        self.withdraw(key)
        now = self._store.now()
        response = self._policy.decide(ask) or refusal_to_show(ask, self._redactor)
        if response is None and len(self._open) >= _MOST_OPEN:
            response = AskResponse(False, f"{_MOST_OPEN} requests are already waiting for an answer.")
        if response is None:
            grants = self._policy.grants(ask)
            self._emit(Asked(key=key, ask=ask, call_key=call_key, grants=grants))
            self._open[key] = _Open(self._recorder.interaction_id(key), now, grants, reply)
            self._on_change()
            return
        answer = answer_of(Decision.ALLOW if response.allowed else Decision.DENY, response.message, "policy", now)
        self._emit(Asked(key=key, ask=ask, call_key=call_key, answer=answer))
        self._tasks.start_soon(self._reply_once_recorded, reply, response)

    async def _reply_once_recorded(self, reply: Callable[[AskResponse], None], response: AskResponse) -> None:
        await self._flush()
        reply(response)

    def withdraw(self, key: str) -> None:
        if self._open.pop(key, None):
            self._emit(Decided(key, Answer(status=InteractionStatus.CANCELLED, at=self._store.now())))
            self._on_change()

    async def deliver(self) -> None:
        """Pass the answers that were stored, by any process, on to the CLI."""
        for key, (waiting, stored) in (await anyio.to_thread.run_sync(self._answers, dict(self._open))).items():
            if self._open.get(key) is waiting and (answer := stored.answer):
                del self._open[key]
                self._emit(Decided(key, answer))
                if stored.deferred_reason:
                    self._emit(Warned(_REASON_DEFERRED))
                self._policy.granted.update(granted_by(answer, waiting.grants))
                waiting.reply(AskResponse(answer.status is InteractionStatus.ACCEPTED, answer.message))
                self._on_change()

    def _answers(self, open_ones: dict[str, _Open]) -> dict[str, tuple[_Open, Interaction]]:
        store, owner = self._store, LOCAL_OWNER
        answers = {}
        for key, waiting in open_ones.items():
            if store.now() - waiting.since > limits.UNANSWERED_AGE:
                reason = f"Nobody answered within {limits.UNANSWERED_AGE // HOUR} hours."
                declined = answer_of(Decision.DENY, reason, "timeout", store.now())
                store.answer_interaction(owner, waiting.interaction_id, declined)
            if (stored := store.get_interaction(owner, waiting.interaction_id)) and stored.answer:
                answers[key] = (waiting, stored)
        return answers
