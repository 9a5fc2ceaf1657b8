"""The app-server's notifications in, events out. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import astuple, replace

from turnlog.model.clock import MINUTE, SECOND, Clock, wall_clock
from turnlog.model.dialects import codex
from turnlog.model.dialects.failures import blocked_by_hook, cut_short, model_failure, refused
from turnlog.model.dialects.fields import as_int, as_number, as_object, as_objects, as_text, dig, first_text
from turnlog.model.errors import Code, Failure
from turnlog.model.events import COMPLETED, Answered, Called, Event, Logged, Outcome, Reported, Said, Timing, Warned
from turnlog.model.machines import Quota
from turnlog.model.records import Json, Native, Usage
from turnlog.model.states import CallStatus

from ..common import RecentIds, id_in, retrying
from ..quotas import quota, window_name
from . import CODEX

_CODES = {
    "unauthorized": Code.PROVIDER_AUTH,
    **dict.fromkeys(
        ("usageLimitExceeded", "rateLimitExceeded", "apiKeySpendLimitExceeded", "projectSpendLimitExceeded"),
        Code.PROVIDER_RATE_LIMITED,
    ),
    "organizationSpendLimitExceeded": Code.PROVIDER_RATE_LIMITED,
}
_REFUSALS = ("cyberPolicy", "bioPolicy", "misalignmentPolicyViolation")
_INCOMPLETE = re.compile(r"Incomplete response returned, reason: (\w+)")
_NOTICES = ("warning", "configWarning", "deprecationNotice", "guardianWarning")


class RawCalls:
    """Finds the model's calls that Codex reports no item for, such as those that the sandbox blocked.

    A script's inner calls have items under ids of their own. The script is recorded only if some are missing.
    """

    def __init__(self) -> None:
        self._open: dict[str, Called] = {}
        self._inner_items = 0

    def shown(self, key: str) -> None:
        """Note that Codex has reported an item with this id."""
        if self._open.pop(key, None) is None:
            self._inner_items += 1

    def feed(self, item: Json) -> tuple[Called, Called] | None:
        """The start and the end of a call that this raw item ends, unless an item has shown it."""
        kind, key = item.get("type"), as_text(item.get("call_id"))
        if kind in ("function_call", "custom_tool_call"):
            self._open[key] = codex.raw_call_started(item)
            self._inner_items = 0
        elif kind in ("function_call_output", "custom_tool_call_output") and (call := self._open.pop(key, None)):
            shown = call.name == codex.SCRIPT and codex.script_is_shown(call, self._inner_items)
            return None if shown else (replace(call, timing=Timing.LATE), codex.raw_call_ended(item, call.kind))
        return None


class CodexParser:
    def __init__(self, clock: Clock = wall_clock) -> None:
        self.outcome: Outcome | None = None
        self.native: Native | None = None
        """Set by the driver, once there is a thread."""
        self.running: dict[str, Called] = {}
        """By key, oldest first."""
        self.logged_usage: Usage | None = None
        """The turn's finished requests, by Codex's own file."""
        self.sent = False
        """Until the prompt is sent, a turn that starts is not ours."""
        self.stopping = False
        """Set by a stop. After it, Codex reports a call that it cuts off as failed or declined."""
        self._clock = clock
        self._raw = RawCalls()
        self._raw_is_sent = False
        self._items = RecentIds()
        self._raw_ids = RecentIds()
        self._last_ended: Called | None = None
        self._prompt_taken = False
        self._blocked: Failure | None = None
        self._streamed: str | None = None
        """The message whose text has come as deltas."""
        self._before: Usage | None = None
        self._total: Usage | None = None
        self._limits: Json = {}

    def begin(self, turn: object) -> Iterator[Event]:
        """Our turn's id comes both in a reply and in a notification, in either order."""
        if self.native and not self.native.turn_id and (turn_id := as_text(dig(turn, "id"))):
            self.native = replace(self.native, turn_id=turn_id, checkpoint=turn_id)
            yield Reported(native=self.native)

    def feed(self, message: Json) -> Iterator[Event]:
        method, params = message.get("method"), as_object(message.get("params"))
        thread = params.get("threadId")
        if self.outcome or (thread and self.native and thread != self.native.session_id):
            return
        if method == "turn/started" and self.sent:
            yield from self.begin(params.get("turn"))
        turn = params.get("turnId") or dig(params, "turn", "id")
        ours = bool(self.native and self.native.turn_id) and turn in (None, self.native and self.native.turn_id)
        if method == "thread/tokenUsage/updated":
            self._count(as_object(params.get("tokenUsage")), ours)
        elif method == "account/rateLimits/updated":
            yield from self.rate_limits(params)
        elif method in _NOTICES:
            yield Logged(f"[{CODEX.label}] {first_text(params, 'message', 'summary')}\n", stderr=True)
        elif ours:
            yield from self._of_our_turn(method, params)

    def rate_limits(self, reported: Json) -> Iterator[Reported]:
        """From the notification, or the reply to `account/rateLimits/read`."""
        self._limits |= {name: limit for name, limit in as_object(reported.get("rateLimits")).items() if limit}
        windows = ((name, as_object(self._limits.get(name))) for name in ("primary", "secondary"))
        if quotas := tuple(filter(None, (_quota(name, window) for name, window in windows))):
            yield Reported(quotas=quotas)

    def feed_row(self, row: Json) -> Iterator[Called]:
        """Take a row of Codex's own file, which has the raw calls that a resumed thread does not send."""
        payload = as_object(row.get("payload"))
        if row.get("type") == "token_usage_record":
            self.logged_usage = self.usage_in(row) or self.logged_usage
        elif self._raw_is_sent:
            return
        elif row.get("type") == "response_item":
            yield from self._raw_item(payload)
        elif payload.get("type") == "item_completed" and dig(payload, "item", "status"):
            self._raw.shown(as_text(dig(payload, "item", "id")))

    def usage_in(self, row: Json) -> Usage | None:
        """The turn's usage so far, if this row of the file gives it."""
        ours = self.native and dig(row, "payload", "turn_id") == self.native.turn_id
        counts = ours and row.get("type") == "token_usage_record"
        return codex.usage_of(dig(row, "payload", "turn_token_usage")) if counts else None

    def _raw_item(self, item: Json) -> Iterator[Called]:
        """The events of a model's raw call that no item has shown.

        Codex's file has no item for a call that is still running. So when reading the file, a call counts as shown if
        its id has ever had an item. The exception is a failed call whose id the model has used before: that item was
        the earlier call's.
        """
        if item.get("type") in ("function_call", "custom_tool_call"):
            self._raw_ids.add(as_text(item.get("call_id")))
        if not (unshown := self._raw.feed(item)):
            return
        start, end = unshown
        failed = end.status in (CallStatus.FAILED, CallStatus.DENIED)
        if start.key not in self._items or (self._raw_ids.uses(start.key) > 1 and (self._raw_is_sent or failed)):
            key = f"raw {start.key}"
            yield from (replace(start, key=key), replace(end, key=key))

    def _of_our_turn(self, method: object, params: Json) -> Iterator[Event]:
        match method:
            case "item/agentMessage/delta":
                key = as_text(params.get("itemId"))
                yield Said(as_text(params.get("delta")), new_message=key != self._streamed)
                self._streamed = key
            case "item/started" | "item/completed":
                yield from self._item(as_object(params.get("item")), ended=method == "item/completed")
            case "rawResponseItem/completed":
                self._raw_is_sent = True
                yield from self._raw_item(as_object(params.get("item")))
            case "error" if params.get("willRetry"):
                error = as_object(params.get("error"))
                counts = re.search(r"(\d{1,6})/(\d{1,6})", as_text(error.get("message")))
                attempt, most = map(int, counts.groups()) if counts else (None, None)
                yield from retrying(first_text(error, "additionalDetails", "message"), attempt, most)
            case "hook/completed" if dig(params, "run", "eventName") == "userPromptSubmit":
                yield from self._prompt_hook(as_object(params.get("run")))
            case "model/rerouted":
                yield Reported(model=as_text(params.get("toModel")) or None)
            case "turn/completed":
                yield from self._completed(as_object(params.get("turn")))

    def _prompt_hook(self, run: Json) -> Iterator[Event]:
        if run.get("status") not in ("blocked", "stopped"):
            return
        reason = " ".join(first_text(entry, "text") for entry in as_objects(run.get("entries")))
        if self._prompt_taken:
            yield Warned(f"A hook kept a later message, such as a denial's reason, from the agent: {reason}")
        else:
            self._blocked = blocked_by_hook(reason)

    def _item(self, item: Json, *, ended: bool) -> Iterator[Event]:
        self._prompt_taken |= item.get("type") == "userMessage"
        if item.get("type") in ("agentMessage", "plan") and ended:
            text = as_text(item.get("text"))
            yield Answered(text) if item.get("id") == self._streamed else Said(text, new_message=True)
            self._streamed = None  # the next message may have the same id
        elif item.get("type") == "contextCompaction":
            yield Reported(activity="" if ended else "compacting its context")
        elif (call := codex.call_of(item, ended=ended)) and call.key:
            call = replace(call, key=self._key_of(call))
            if ended:
                self.running.pop(call.key, None)
                self._last_ended = Called(key=call.key, title=call.title)
            else:
                self.running[call.key] = call
            killed = (
                self.stopping and call.status in (CallStatus.FAILED, CallStatus.DENIED) and call.exit_code in (None, -1)
            )
            yield Called(key=call.key, status=CallStatus.CANCELLED, result=call.result) if killed else call

    def _key_of(self, call: Called) -> str:
        """Calls may share an id, and a command may still run when the next one starts."""
        call_id, starts = call.key, call.status is CallStatus.RUNNING
        sharing = [each for each in self.running.values() if id_in(each.key) == call_id]
        if same := [each for each in sharing if each.title == call.title]:
            return same[-1].key
        if not starts and (last := self._last_ended) and (id_in(last.key), last.title) == (call_id, call.title):
            return last.key
        if not starts and sharing:
            return sharing[-1].key
        if self._raw_is_sent:
            self._raw.shown(call_id)
        return self._items.add(call_id)

    def _count(self, figures: Json, ours: bool) -> None:
        """`total` runs on across resumes, and a resume first repeats it under the old turn's id."""
        total = codex.usage_of(figures.get("total"))
        if not ours:
            self._before = self._before if self._total else total
            return
        self._before = self._before or _less(total, codex.usage_of(figures.get("last"))) or Usage()
        self._total = total

    def usage(self) -> Usage | None:
        """As Codex has reported it. That leaves out a request whose tools have yet to end."""
        total, before = self._total, self._before
        return _less(total, before) if total and before and total != before else None

    def _completed(self, turn: Json) -> Iterator[Event]:
        status = turn.get("status")
        for call in self.running.values():
            yield Called(key=call.key, status=CallStatus.CANCELLED)
            if status == "completed":
                yield Warned(f"Still running when the turn ended, and so stopped: {call.title or call.name}")
        yield Reported(usage=self.usage())
        if self._blocked:
            self.outcome = Outcome.failed(self._blocked)
        elif status == "completed" and not turn.get("error"):
            self.outcome = COMPLETED
        elif status == "interrupted":
            self.outcome = Outcome.failed(cut_short("the CLI was interrupted"))
        else:
            self.outcome = Outcome.failed(self._failure(as_object(turn.get("error"))))

    def _failure(self, error: Json) -> Failure:
        said, info = as_text(error.get("message")), error.get("codexErrorInfo")
        if incomplete := _INCOMPLETE.search(said):
            return refused(incomplete[1]) if incomplete[1] == "content_filter" else cut_short(incomplete[1])
        if info in _REFUSALS:
            return refused(said[:300] or str(info))
        status = next((as_int(dig(facts, "httpStatusCode")) for facts in as_object(info).values()), None)
        code = Code.PROVIDER_AUTH if said.startswith("Missing environment variable") else _CODES.get(as_text(info))
        windows = (as_object(self._limits.get(name)) for name in ("primary", "secondary"))
        resets = [as_int(w.get("resetsAt")) or 0 for w in windows if (as_number(w.get("usedPercent")) or 0) >= 100]
        retry_at = max(resets, default=0) * SECOND or None
        return model_failure(said, login=CODEX.login, status=status, code=code, now=self._clock(), retry_at=retry_at)


def _less(total: Usage, part: Usage) -> Usage | None:
    pairs = list(zip(astuple(total)[:3], astuple(part)[:3], strict=True))
    if any(whole is None or less is None or whole < less for whole, less in pairs):
        return None
    return Usage(*(whole - less for whole, less in pairs))


def _quota(name: str, window: Json) -> Quota | None:
    used, minutes = as_number(window.get("usedPercent")), as_int(window.get("windowDurationMins"))
    return quota(window_name(minutes * MINUTE) if minutes else name, used, window.get("resetsAt"))
