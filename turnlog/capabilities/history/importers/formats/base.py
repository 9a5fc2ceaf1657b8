"""What every log format provides: a parser that takes rows and gives turns, and the facts about its files."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, Self

from turnlog.model.dialects.fields import as_number, as_text
from turnlog.model.errors import quoted
from turnlog.model.events import Called
from turnlog.model.records import Json

from ..locations import File
from ..rows import Row
from .turns import Bookmark, LoggedCalls, LoggedTurn

_EARLIEST, _LATEST = 10**12, 10**13
_CHECKED_BYTES = 4096


class NoLog(Exception):
    """A file that cannot be imported. The message is the reason."""


class Unreadable(Exception):
    """A row that the parser does not understand. The message is the reason."""

    @staticmethod
    def kind(kind: object, of: str = "row") -> "Unreadable":
        if isinstance(kind, str):
            return Unreadable(f"unknown {of} type {quoted(kind, 40)}")
        return Unreadable("a row with no type" if of == "row" else f"a row whose {of} has no type")


class Reread(Exception):
    """A row refers to one before the bookmark, so the log must be read from its start."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Log:
    """One conversation's rows."""

    name: str
    """Its file, and for a database `#` and the session."""
    file: File
    stamp: str
    size: int
    parser: type["LogParser"]
    read: Callable[[int, int], Iterator[Row]]
    """Gives the rows, starting at an offset and a line number."""
    seekable: bool = False
    began: int = 0
    delegated: bool = False
    context: Json = field(default_factory=dict)
    """What the file's name and neighbours say, since its rows may not."""

    def check(self, offset: int) -> str:
        """A checksum that changes if the file was rewritten, which makes a stored offset useless."""
        with Path(self.file.path).open("rb") as file:
            head = file.read(min(offset, _CHECKED_BYTES))
            file.seek(max(0, offset - _CHECKED_BYTES))
            return hashlib.blake2b(head + file.read(min(offset, _CHECKED_BYTES) + 1), digest_size=8).hexdigest()


class LogParser(ABC):
    """Feed it rows, take turns from `done`, and `finish` it.

    Given a bookmark's context and the rows from that bookmark on, it finds the same turns as from the start.
    """

    provider: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when a log may read differently than before: the next import then corrects this format's runs."""
    file_per_session: ClassVar[bool] = True
    """Whether a log's file is the CLI's record of that one conversation."""
    store_folders: ClassVar[tuple[str, ...]] = ()
    """Sibling folders over which the CLI spreads each log. Only the first is searched for logs."""

    def __init__(self, context: Json, *, resumed: bool = False) -> None:
        self.context = dict(context)
        """Holds `session`, `folder`, `model`, `caller`, `origin`, `born` and `previous`, as far as they are known."""
        self.resumed = resumed
        self.known_folders: Sequence[str] = ()
        """Candidates, for a log that names its folder by hash alone."""
        self.offset = self.line = 0
        self.gap = False
        """Whether a line was lost since the agent last spoke."""
        self.messages = 0
        self.turn: LoggedTurn | None = None
        self.done: list[LoggedTurn] = []
        self.dropped: list[str] = []
        """The keys of rows that belong to no turn, though they look like the start of one. Take them as from `done`."""
        self.bookmark: Bookmark | None = None
        """Where to go on from once the log has grown: the start of the last turn that is sure to be one."""
        self._earlier_calls = LoggedCalls()
        self._agents: dict[str, Self] = {}

    @staticmethod
    @abstractmethod
    def recognizes(row: Json) -> bool:
        """Whether only this format has such a row."""

    @staticmethod
    def delegated(row: Json) -> bool:
        """Whether this row, early in a log, shows it to be a sub-agent's."""
        return False

    @staticmethod
    def context_of(path: Path, first_row: Json) -> Json:
        """What the files around a log add to its `context`."""
        return {}

    @classmethod
    def stored_logs(cls, file: File, first: list[Json], *, is_sqlite: bool) -> list[Log] | None:
        """The logs that a file stands for although no parser recognizes its `first` rows. `None` if it is not ours."""
        return None

    @abstractmethod
    def feed(self, row: Json) -> None:
        """May raise `Unreadable` or `Reread`."""

    def feed_each(self, messages: list[Json], take: Callable[[Json], None]) -> None:
        """Take the messages inside one row. One that cannot be read loses only itself, and is raised afterwards."""
        unreadable = None
        for message in messages:
            try:
                take(message)
            except Unreadable as error:
                unreadable = unreadable or error
        if unreadable:
            raise unreadable

    def finish(self) -> None:
        """The log has no more rows, for now."""
        self.close()

    def close(self, next_at: int | None = None) -> None:
        """End the current turn, and after it those of its sub-agents. `next_at` is when the next one begins."""
        if turn := self.turn:
            self.turn = None
            if self.settle(turn):
                self.done.append(turn)
                self._earlier_calls = turn.calls
                if self.context.get("previous") == turn.parent:
                    self.context["previous"] = turn.key
            else:
                self.dropped += turn.absorbed
        for agent in self._agents.values():
            agent.finish()
            self.done += agent.done
            self.dropped += agent.dropped
        self._agents.clear()

    def settle(self, turn: LoggedTurn) -> bool:
        """Complete a turn that gets no more rows. False if it was none after all."""
        return turn.prompt is not None or bool(turn.events) or turn.outcome is not None

    def note(self, **facts: object) -> None:
        """Add to the context those facts that are non-empty text."""
        self.context.update((name, fact) for name, fact in facts.items() if fact and isinstance(fact, str))

    def begin(
        self,
        key: str,
        at: int | None,
        prompt: str | None = None,
        *,
        after: str | None = "",
        place: tuple[int, int] | None = None,
        tentative: bool = False,
    ) -> LoggedTurn:
        """Open a turn. `after` is its parent's key, where that is not simply the turn before.

        `place` is its first row's offset and line, where that is not the current row. A turn is `tentative` if rows
        that are not written yet may show it to be a part of the turn before.
        """
        guessed = at is None
        at = at or (self.turn.last_at + 1 if self.turn else self.context.get("born"))
        if not at:
            raise Unreadable("a message with no time")
        self.close(at)
        context = self.context
        if after != "":
            context["previous"] = after
        bookmark = Bookmark(*(place or (self.offset, self.line)), dict(context))
        self.bookmark = self.bookmark if tentative else bookmark
        self.gap = False
        self.turn = LoggedTurn(
            key=key or self.key_at(at, bookmark.line),
            at=at,
            last_at=at,
            false_times=guessed,
            rows=1,
            prompt=prompt,
            session=context.get("session", ""),
            bookmark=bookmark,
            parent=context.get("previous"),
            caller=context.get("caller"),
            origin=context.get("origin"),
            copied=at < context.get("born", 0),
            folder=context.get("folder"),
            model=context.get("model"),
        )
        return self.turn

    def key_at(self, at: int | None, line: int) -> str:
        """The key of a turn whose first row has no id."""
        return f"{self.context.get('session')}:{at}:{line}"

    def absorb(self, key: str) -> None:
        """Note that a row which looks like a prompt begins no turn."""
        if key:
            (self.turn.absorbed if self.turn else self.dropped).append(key)

    def answering(self, key: str, at: int | None) -> LoggedTurn:
        """The turn that the agent's row belongs to: one without a prompt, if that was cut off or damaged."""
        turn, gap, self.gap = self.turn, self.gap, False
        if turn is None or (gap and turn.outcome):
            turn = self.begin(key, at)
            turn.cut_off = True
        else:
            turn.touch(at)
        return turn

    def result(self, call: Called) -> None:
        """Add a call's end, unless the call was an earlier turn's."""
        if (turn := self.turn) and call.key and (call.key in turn.calls or call.key not in self._earlier_calls):
            turn.touch(call.at)
            turn.finish(call)

    def agent(self, name: str) -> Self:
        """The parser for a sub-agent whose rows lie among its caller's."""
        if name not in self._agents:
            session = self.context.get("session", "")
            context = {"session": f"{session}/{name}", "caller": session, "folder": self.context.get("folder")}
            self._agents[name] = type(self)(context)
        agent = self._agents[name]
        agent.line, agent.gap, self.gap = self.line, agent.gap or self.gap, False
        return agent


class Tree:
    """Which turn each row belongs to, in a log whose rows name their parents. Hashes keep it small."""

    def __init__(self, parser: LogParser) -> None:
        self._parser = parser
        self._turns: dict[int, str | None] = {}

    def __contains__(self, row_id: str) -> bool:
        return hash(row_id) in self._turns

    def add(self, row_id: str, turn: str | None) -> None:
        if row_id:
            self._turns[hash(row_id)] = turn

    def turn_of(self, row_id: str) -> str | None:
        """The turn's key, or the current one's for a row that the log does not have."""
        parser = self._parser
        if (found := self._turns.get(hash(row_id), "")) != "":
            return found
        if row_id and parser.resumed and self._turns:
            raise Reread
        return parser.turn.key if parser.turn else parser.context.get("previous")


def time_of(value: object) -> int | None:
    """Milliseconds since the epoch, from RFC 3339, seconds or milliseconds. `None` for an implausible time."""
    try:
        moment = datetime.fromisoformat(as_text(value))
        at = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000
    except (ValueError, OverflowError):
        at = as_number(value) or 0
        at = at * 1000 if at < _EARLIEST else at
    return round(at) if _EARLIEST <= at < _LATEST else None
