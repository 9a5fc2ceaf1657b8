"""The console's own wording of advice, counts, times and addresses. `model.text` has what commands share."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from urllib.parse import quote, urlencode

from turnlog.capabilities.history.query.replies.hints import INCOMPLETE, MORE, sentences_of
from turnlog.capabilities.history.query.replies.no_results import AS_PREFIXES, NO_WORDS
from turnlog.capabilities.history.query.replies.shapes import RunRowView
from turnlog.model.advice import Advice
from turnlog.model.clock import DAY, HOUR, MINUTE, SECOND
from turnlog.model.errors import TurnlogError
from turnlog.model.filters import Match
from turnlog.model.records import Trigger

TEXT_CHARS = 20_000
"""The most of one prompt or message on a page that has other things too."""

ID = re.compile(r"(?<!\S)(run|ses)_[0-9a-f]{20,}\b")
"""A run's or a session's, in one of turnlog's own messages."""

_ADVICE = {
    Advice.FIND_RUNS: "It may have been deleted.",
    Advice.FIND_SESSIONS: "It may have been deleted.",
    Advice.SEE_RUN: "See",
    Advice.FIND_FROM: "See",
    Advice.DESCRIBE: "Status",
    Advice.WHOLE_CURSOR: "Go back to the first page.",
}
_TIME = re.compile(r"\b\d{4}-[01]\d-[0-3]\dT[0-2]\d:[0-5]\d:[0-5]\d\.\d{3}Z")
_HINTS = {
    AS_PREFIXES: "Nothing has these as whole words, but some longer words start with them.",
    NO_WORDS[Match.PREFIX]: "A search finds what has every word, or a word that starts with it. "
    "A word of under three letters must be whole.",
    Advice.FIND_FROM: _ADVICE[Advice.FIND_FROM],
    **dict.fromkeys((*INCOMPLETE, MORE), ""),
}


@dataclass(frozen=True, slots=True)
class Hint:
    text: str
    prefixes_find_some: bool


def why_empty(hints: Iterable[str | None]) -> Hint:
    """The most useful of the tools' hints on empty lists, without the names of their arguments."""
    sentences = max(filter(None, map(sentences_of, hints)), key=lambda each: AS_PREFIXES in each, default=())
    return Hint(" ".join(filter(None, (_HINTS.get(each, each) for each in sentences))), AS_PREFIXES in sentences)


def worded(error: TurnlogError) -> str:
    """Its message for someone who has pages and no tools."""
    return "".join(_ADVICE.get(each, each) if isinstance(each, Advice) else each for each in error.phrases)


def turn_address(session_id: str, run_id: str, from_step: int | None = None) -> str:
    """The session's conversation, opened at this run."""
    query = urlencode({"turn": run_id} | ({} if from_step is None else {"from": str(from_step)}))
    return f"/sessions/{quote(session_id)}?{query}#{quote(run_id)}"


def title_of(run: RunRowView) -> str:
    """Earlier versions titled a revert with an id."""
    title = run.get("title") or run.get("name") or "Untitled run"
    return (
        "Revert of an earlier turn" if run["trigger"] == Trigger.REVERT and title.startswith("Revert run_") else title
    )


def runs_named_by(run: RunRowView) -> list[str]:
    error = run.get("error")
    messages = f"{run.get('waitingFor') or ''} {error['message'] if error else ''}"
    return [found[0] for found in ID.finditer(messages) if found[1] == "run"]


def thousands(number: float) -> str:
    return f"{number:,.0f}"


def day_name(day: date) -> str:
    return f"{day:%b} {day.day}"


@dataclass(frozen=True, slots=True)
class Times:
    """The views' RFC 3339 times, as of one moment and in the server's zone."""

    now: int
    zone: tzinfo

    @property
    def today(self) -> date:
        return datetime.fromtimestamp(self.now / SECOND, self.zone).date()

    @property
    def zone_name(self) -> str:
        return str(self.zone)

    def last_days(self, count: int) -> list[date]:
        """A period of every page: whole days, of which today is the last."""
        return [self.today - timedelta(days=back) for back in reversed(range(count))]

    def age(self, time: str) -> int:
        return max(0, self.now - round(datetime.fromisoformat(time).timestamp() * SECOND))

    def ago(self, time: str) -> str:
        age = self.age(time)
        if age < MINUTE:
            return "just now"
        if age < DAY:
            return f"{age // MINUTE} min ago" if age < HOUR else f"{age // HOUR} h ago"
        day = self._local(time).date()
        return day_name(day) if day.year == self.today.year else f"{day_name(day)}, {day.year}"

    def exact(self, time: str) -> str:
        moment = self._local(time)
        return f"{day_name(moment)}, {moment:%Y, %H:%M %Z}"

    def within(self, message: str) -> str:
        """One of turnlog's own messages, with its times written as the pages write theirs."""
        with suppress(ValueError):  # a name in it may only look like a time
            return _TIME.sub(lambda found: self.exact(found[0]), message)
        return message

    def _local(self, time: str) -> datetime:
        return datetime.fromisoformat(time).astimezone(self.zone)
