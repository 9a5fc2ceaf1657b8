"""What each row does to the turn. A reply has one row for each of its blocks."""

import re

from turnlog.model.clock import SECOND
from turnlog.model.dialects import claude
from turnlog.model.dialects.failures import blocked_by_hook, model_failure
from turnlog.model.dialects.fields import as_int, as_number, as_object, as_objects, as_text, content_text, dig
from turnlog.model.events import CANCELLED, COMPLETED
from turnlog.model.records import Json

from ..base import LogParser, Reread, Unreadable, time_of
from ..turns import LoggedTurn
from . import authors
from .authors import INTERRUPTED, Sender
from .openings import Opening, Openings
from .requests import Requests

_BOOKKEEPING = re.compile(
    r"system|attachment|progress|summary|tag|mode|queue-operation|last-prompt|call-started|tools-used"
    r"|content-replacement|continued-in|derived-from|relocated|tombstone"
    r"|(?:api|file-history|agent|fork|bridge|marble|session|artifact|data-flow|resume)-.*"
    r"|.*-(?:title|state|snapshot|latch|summary|mode|link|ref)"
)
_BLOCKS = re.compile(r".*(?:text|thinking|tool_use|tool_result)|image|document|compaction|fallback")
_DIRECTIVE = re.compile(r"<fork-boilerplate>.*?</fork-boilerplate>\s*(?:Your directive: )?", re.DOTALL)
_BLOCKED = re.compile(r"UserPrompt\w+ operation blocked by hook:")
_STOPPED = "Operation stopped by hook"
_UNMARKED_ERROR = re.compile(r"API Error|Prompt is too long|Invalid API key|Credit balance|Claude AI usage limit")
_TOTALS = (("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"), ("outputTokens",))

_CLOCK_ERROR = SECOND
_BURST = SECOND // 4
_PAUSE = 10 * SECOND


def is_restamped(turn: LoggedTurn, first_reply_at: int | None, context: Json) -> bool:
    """Whether the turn's rows bear the time at which they were copied, and not their own.

    When some versions resume a session they write its history again, with the time of the resume on every row but the
    prompts that were plain text. Such a turn ends at a known moment of copying, or has several replies in one instant
    after a pause.
    """
    moment: int = context.get("restamped", 0)
    if turn.last_at >= moment - _CLOCK_ERROR and (turn.at < moment - _CLOCK_ERROR or turn.last_at <= moment + _BURST):
        return True
    first = first_reply_at or turn.at
    return len(turn.usage) > 1 and first - turn.at > _PAUSE and turn.last_at - first < _BURST


class RecentTurns:
    """Holds back the turns that have just ended, since a later prompt with an earlier time shows theirs to be false."""

    def __init__(self) -> None:
        self._held: list[LoggedTurn] = []

    def pass_on(self, ended: list[LoggedTurn], next_at: int | None, context: Json) -> list[LoggedTurn]:
        """Take the turns that have ended, and give those that are final. With no next turn, all are."""
        turns = [*self._held, *ended]
        held = len(turns)
        if next_at is not None:
            _move_before(next_at, [turn for turn in turns if turn.session == context.get("session")], context)
            held = next((place for place, turn in enumerate(turns) if abs(next_at - turn.at) < _CLOCK_ERROR), held)
        self._held = turns[held:]
        return turns[:held]


def _move_before(at: int, turns: list[LoggedTurn], context: Json) -> None:
    """The true start of a restamped turn is lost, so it is put just before the turn that follows it."""
    for turn in reversed(turns):
        if turn.last_at <= at + _CLOCK_ERROR:
            return
        context["restamped"] = max(turn.last_at, context.get("restamped", 0))
        turn.false_times = True
        turn.at = at = min(turn.at, at - 1)


class ClaudeLogParser(LogParser):
    provider = "claude"
    version = 2

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        super().__init__(context, resumed=resumed)
        self._openings = Openings(self)
        self._recent = RecentTurns()
        self._chains: dict[str, str] = {}
        self._queue_is_lost = resumed and bool(context.get("queued"))
        """A bookmark can say that messages were waiting, but not which."""

    @staticmethod
    def recognizes(row: Json) -> bool:
        kind = as_text(row.get("type"))
        if kind in ("user", "assistant"):
            return "message" in row and ("sessionId" in row or "parentUuid" in row)
        return bool(_BOOKKEEPING.fullmatch(kind)) and not row.keys().isdisjoint(("sessionId", "leafUuid", "messageId"))

    @staticmethod
    def delegated(row: Json) -> bool:
        return row.get("isSidechain") is True

    def feed(self, row: Json) -> None:
        if self._queue_is_lost:
            raise Reread
        kind, row_id = row.get("type"), as_text(row.get("uuid"))
        spoken = kind in ("user", "assistant")
        known = spoken or _BOOKKEEPING.fullmatch(as_text(kind))
        if kind == "user" or (self.turn is None and (spoken or row_id)):
            # The shell's folder drifts, but a session can only be resumed from the one that it began in.
            self.note(session=None if "caller" in self.context else row.get("sessionId"))
            self.note(folder=None if self.context.get("folder") else row.get("cwd"))
        if row.get("isSidechain") is True and "caller" not in self.context:
            if spoken or row_id:
                self._sidechain(row, row_id)
        elif kind == "cost-state":
            self._cost(row)
        elif kind == "queue-operation":
            self._openings.queue.apply(row)
        elif row_id not in self._openings.tree:  # some versions write the whole history again
            self._row(row, row_id, spoken)
        if not known:
            self.gap |= "message" in row  # it may have been a prompt
            raise Unreadable.kind(kind)

    def finish(self) -> None:
        self._openings.open_prompts(at_end=True)
        super().finish()

    def close(self, next_at: int | None = None) -> None:
        earlier = len(self.done)
        super().close()
        self.done[earlier:] = self._recent.pass_on(self.done[earlier:], next_at, self.context)

    def settle(self, turn: LoggedTurn) -> bool:
        requests, self._openings.requests = self._openings.requests, Requests()
        if turn.outcome is not COMPLETED:
            self._steer_from_queue(turn)
        turn.usage = requests.usage()
        turn.false_times |= is_restamped(turn, requests.first_at, self.context)
        if turn.checkpoint:  # a fork of a compacted session has a turn's last rows without its prompt
            turn.end_key = f"end:{turn.checkpoint}"
        if requests.first_id is not None:  # some forks give their rows new ids, but none its requests
            turn.aliases.append(f"{turn.at}:{requests.first_id}")
        if turn.caller and turn.prompt == "Warmup":
            return False
        return super().settle(turn)

    def _cost(self, row: Json) -> None:
        """Take the session's totals at an exit. If they rose by exactly one turn's tokens, that gives its cost."""
        self._openings.open_prompts()
        models = as_objects(list(as_object(row.get("modelUsage")).values()))
        inputs, outputs = (sum(as_int(each.get(name)) or 0 for each in models for name in names) for names in _TOTALS)
        now = [inputs, outputs, as_number(row.get("totalCostUSD")) or 0]
        before, self.context["spent"] = self.context.get("spent", [0, 0, 0]), now
        if not (turn := self.turn) or row.get("hasUnknownModelCost"):
            return
        turn.usage = self._openings.requests.usage()
        own = turn.total()
        if own and (own.input_tokens, own.output_tokens) == (inputs - before[0], outputs - before[1]):
            turn.cost = round(now[2] - before[2], 10)
            turn.touch(None)

    def _sidechain(self, row: Json, row_id: str) -> None:
        if not (self.turn and self.turn.calls.any_running()):
            self._openings.open_prompts()
        name = as_text(row.get("agentId"))
        if not name:  # early versions tell their sub-agents apart by ancestry alone
            name = self._chains[row_id] = self._chains.get(as_text(row.get("parentUuid")), row_id)
        self.agent(name).feed(row)

    def _row(self, row: Json, row_id: str, spoken: bool) -> None:
        if not (spoken or row_id or "attachment" in row):
            return
        openings, parent, message = self._openings, row.get("parentUuid", ""), row.get("message")
        turn = openings.tree.turn_of(as_text(parent))
        if openings.prompts and as_text(parent) not in openings.tree:
            turn = openings.last_key
        after = None if parent is None else turn
        if not spoken:
            turn = self._aside(row, after) or turn
        elif not isinstance(message, dict):
            self.messages += 1
            self.gap = True
            raise Unreadable("a message row with no message")
        elif row["type"] == "assistant":
            turn = self._assistant(row, row_id, message) or turn
        else:
            turn = self._user(row, message.get("content"), after) or turn
        openings.tree.add(row_id, turn)
        if spoken and self.turn and not openings.prompts and (folder := as_text(row.get("cwd"))):
            self.turn.visited.add(folder)
        if spoken and not row.get("isMeta"):
            self._check_blocks(row, as_objects(dig(message, "content")))

    def _check_blocks(self, row: Json, blocks: list[Json]) -> None:
        unknown = [block for block in blocks if not _BLOCKS.fullmatch(as_text(block.get("type")))]
        if unknown:
            if row["type"] == "user" and unknown == blocks:  # it may have been a prompt
                self.messages += 1
                self.gap = True
            raise Unreadable.kind(unknown[0].get("type"), "block")

    def _opening(self, row: Json, text: str | None, after: str | None) -> Opening:
        return Opening(
            row_id=as_text(row.get("uuid")),
            at=time_of(row.get("timestamp")),
            text=text,
            after=after,
            place=(self.offset, self.line),
            folder=as_text(row.get("cwd")),
            original=as_text(dig(row, "forkedFrom", "messageUuid")),
            queued=bool(self._openings.queue),
        )

    def _user(self, row: Json, content: object, after: str | None) -> str | None:
        """The key of the turn that the row is a part of, if any."""
        openings, sub_agent = self._openings, "caller" in self.context
        openings.requests.spoken_to = True
        if sub_agent and (directive := _DIRECTIVE.match(text := content_text(content))):
            content = text[directive.end() :]
        elif results := [block for block in as_objects(content) if block.get("type") == "tool_result"]:
            return self._results(row, results, content)
        text = authors.typed(content)
        author = authors.author_of(row, text, sub_agent=sub_agent)
        if text.startswith(INTERRUPTED):
            self._interrupt(row)
        elif author is Sender.OTHER:
            openings.queue.logged(text)
            openings.add_command(self._opening(row, None, after))
        elif not row.get("isMeta") and (command := authors.command_in(content)):
            openings.add_command(self._opening(row, command, after))
        elif author is Sender.CLI:
            self._notice(row, content, text)
        else:
            self.messages += 1
            return openings.add_prompt(self._opening(row, text, after))
        return None

    def _interrupt(self, row: Json) -> None:
        if turn := self._openings.interrupt():
            turn.touch(time_of(row.get("timestamp")))
            turn.outcome, turn.checkpoint = CANCELLED, as_text(row.get("uuid")) or None

    def _notice(self, row: Json, content: object, text: str) -> None:
        """Take a row that the CLI wrote in the user's name."""
        openings, at = self._openings, time_of(row.get("timestamp"))
        if text.startswith(_STOPPED):
            self._stopped(text, at)
        elif relayed := authors.relayed(content):
            for message in relayed:
                openings.steer(message)
        elif openings.command and authors.is_output(content):
            openings.command.ran_locally = True
        elif authors.is_notification(row, content):
            if openings.command and openings.command.text:
                openings.drop_command()
        elif row.get("isMeta"):
            openings.queue.logged(text)
            openings.instruct(at)
        elif text and openings.command and not openings.command.instructs:
            openings.drop_command()
        if text and not row.get("isMeta"):
            self.absorb(as_text(row.get("uuid")))

    def _aside(self, row: Json, after: str | None) -> str | None:
        """Take a row that is no message. Gives the key of the turn that it begins, if it does."""
        openings, attachment, content = self._openings, as_object(row.get("attachment")), as_text(row.get("content"))
        kind = attachment.get("type") or row.get("subtype")
        if kind == "compact_boundary":
            if openings.command and openings.command.text and not openings.command.instructs:
                openings.drop_command()
        elif kind == "local_command":
            if command := authors.command_in(content):
                openings.add_command(self._opening(row, command, after))
            if openings.command:
                openings.command.ran_locally = True
        elif kind == "scheduled_task_fire":
            openings.add_command(self._opening(row, None, after))
        elif kind == "queued_command":
            text = authors.typed(attachment.get("prompt"))
            if authors.author_of(attachment, text, sub_agent="caller" in self.context) is Sender.USER:
                openings.steer(text)
            else:
                openings.queue.logged(text)
        elif kind == "max_turns_reached" and self.turn and not self.turn.outcome:
            self.turn.end(model_failure("It reached its maximum number of turns."))
            self.turn.touch(time_of(row.get("timestamp")))
        elif content.startswith(_STOPPED) or dig(row, "promptSubmitEnding", "promptKept") is True:
            self._stopped(content, time_of(row.get("timestamp")))
        elif (_BLOCKED.match(content) or "promptSubmitEnding" in row) and row.get("level") != "notice":
            self.messages += 1  # at the level `notice`, what was refused was a report or a timer
            words, _, prompt = _BLOCKED.sub("", content, count=1).partition("\n\nOriginal prompt: ")
            reason = as_text(dig(row, "promptSubmitEnding", "ending", "reason")) or words
            return openings.block(self._opening(row, prompt or None, after), blocked_by_hook(reason))
        return None

    def _stopped(self, notice: str, at: int | None) -> None:
        """A hook ended the turn before the model was asked. Its prompt has a row."""
        self._openings.answer()
        if (turn := self.turn) and not turn.outcome:
            turn.end(blocked_by_hook(notice.removeprefix(_STOPPED).removeprefix(":")))
            turn.touch(at)

    def _results(self, row: Json, blocks: list[Json], content: object) -> str:
        openings, row_id, at = self._openings, as_text(row.get("uuid")), time_of(row.get("timestamp"))
        awaited = self.turn and any(self.turn.calls.running(as_text(block.get("tool_use_id"))) for block in blocks)
        stopped = awaited and self.turn and self.turn.outcome is CANCELLED
        if not awaited:
            openings.open_prompts()
        elif not stopped and not content_text(blocks[0].get("content")).startswith(INTERRUPTED):
            openings.join_prompts()
        turn = self.turn or self._answering(row_id, at)
        facts = {"permission_decision": row.get("permissionDecision"), "call_ended": row.get("toolCallEnded")}
        for block in blocks:
            key = as_text(block.get("tool_use_id"))
            meta = [{"id": key, **facts}]
            self.result(claude.call_ended(block, turn.calls.name_of(key), row.get("toolUseResult"), meta, at))
        turn.outcome, turn.checkpoint = CANCELLED if stopped else None, row_id or None
        for block in as_objects(content):
            if block.get("type") == "text":
                self._beside_results(row, [block])
        return openings.last_key or turn.key

    def _beside_results(self, row: Json, content: object) -> None:
        text = authors.typed(content)
        if text.startswith(INTERRUPTED):
            self._interrupt(row)
        for message in [text] if authors.author_of(row, text) is Sender.USER else authors.relayed(content):
            self._openings.steer(message)

    def _steer_from_queue(self, turn: LoggedTurn) -> None:
        for text in self._openings.queue.take_unlogged():
            turn.steer(text)

    def _assistant(self, row: Json, row_id: str, message: Json) -> str | None:
        openings, model, content = self._openings, as_text(message.get("model")), message.get("content")
        synthetic = model == claude.SYNTHETIC_MODEL
        failed = row.get("isApiErrorMessage") or (synthetic and _UNMARKED_ERROR.match(content_text(content)))
        if synthetic and not failed:
            return None
        self.messages += 1
        if (openings.prompts or openings.command) and openings.requests.continues(row, message):
            openings.join_prompts()
            openings.drop_command()
        openings.answer(row_id)
        at = time_of(row.get("timestamp"))
        turn = self._answering(row_id, at)
        self._steer_from_queue(turn)
        turn.checkpoint = row_id or None
        if not turn.caller and row.get("requestSessionId") not in (None, row.get("sessionId")):
            turn.copied = True
        if failed:
            code = claude.ERROR_CODES.get(as_text(row.get("error")))
            turn.end(model_failure(content_text(content), status=as_int(row.get("apiErrorStatus")), code=code))
            return turn.key
        turn.model, turn.cost = model or turn.model, None
        if openings.requests.add(row, message, at):
            turn.calls.next_request()
        last = None
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content):
            last = block.get("type")
            if last == "text":
                turn.say(as_text(block.get("text")))
            elif last == "tool_use" and not turn.calls.repeats(call := claude.call_started(block, at)):
                turn.start(call)
        # Early versions leave the reason out, even of a turn's last reply.
        reason = message.get("stop_reason") or ("end_turn" if last == "text" else "tool_use")
        if reason in ("tool_use", "pause_turn") or last == "tool_use":
            turn.outcome = None
        else:
            turn.end(claude.stop_failure(reason))
        return turn.key

    def _answering(self, row_id: str, at: int | None) -> LoggedTurn:
        first = self.turn is None and not self.gap
        turn = self.answering(row_id, at)
        if first and turn.caller:
            self._openings.inherited = turn
        return turn
