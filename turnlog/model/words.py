"""A run's part `words`: all that its agent said, message by message, with nothing else in between.

Messages, tool calls and interactions share one order. A call and an interaction store their `position` in it, and the
messages take the places that are left. So no position depends on a text's length, which redaction may change.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .limits import KIB, MIB
from .records import Run, ToolCall, Trigger

END = "\x1e"
"""Ends a message. Where a message itself holds this character, it is stored as `END_PICTURE`."""
END_PICTURE = "\u241e"
WORDS_BYTES = 8 * MIB
AGENTS = (Trigger.SUBAGENT, Trigger.IMPORT)
"""The triggers of runs whose output holds an agent's words."""

LOGGED_RESULT_CHARS = 2000
"""How much of a call's result 0.1.0 copied into its run's output."""
_NEXT_CALL_WITHIN = 256 * KIB
_OPEN_CALLS = 50
_NOTICE = re.compile(r"\[[^\]]*\]")


def messages(words: str) -> list[str]:
    return words.removesuffix(END).split(END) if words else []


def as_words(said: Iterable[str]) -> str:
    return "".join(message.replace(END, END_PICTURE) + END for message in said)


def ends_with_answer(said: Sequence[str], answer: str) -> bool:
    """A call may have cut the answer in two, and a CLI may repeat it with other spacing."""
    if said and said[-1] == answer:
        return True
    return bool(said) and "".join("".join(said).split()).endswith("".join(answer.replace(END, END_PICTURE).split()))


@dataclass(frozen=True, slots=True)
class Recovered:
    """The messages of a run that 0.1.0 stored, as far as its output shows them."""

    said: list[str] = field(default_factory=list)
    said_before: dict[str, int] = field(default_factory=dict)
    """For each call whose place is known, how many messages came before it."""


def needs_recovery(run: Run, any_call: ToolCall | None, *, has_words: bool) -> bool:
    """Whether its words are only in its output."""
    unordered = any_call.position is None if any_call else not has_words
    return unordered and not run.live and run.trigger in AGENTS


def recover(run: Run, output: str, answer: str | None, calls: Iterable[tuple[ToolCall, str | None]]) -> Recovered:
    """`calls` are in order, each with more than `LOGGED_RESULT_CHARS` of its result if it has that much."""
    found = Recovered()
    rest = output if run.trigger == Trigger.IMPORT else _recover_between_calls(found, output, calls)
    rest, answer = rest.strip(), (answer or "").strip()
    pieces = (rest.removesuffix(answer), answer) if answer and f"\n{rest}".endswith(f"\n{answer}") else (rest,)
    found.said.extend(piece.strip() for piece in pieces if piece.strip())
    return found


def _recover_between_calls(found: Recovered, output: str, calls: Iterable[tuple[ToolCall, str | None]]) -> str:
    """A turn's output has a line for each call's start, and its result at its end. Returns what follows the last."""
    output, at = f"\n{output}\n", 0
    results: deque[str] = deque(maxlen=_OPEN_CALLS)
    names: set[str] = set()
    for call, result in calls:
        names.add(f"[{call.name}]")
        line = f"\n[{call.name}] {call.title or ''}".rstrip() + "\n"
        if (start := output.find(line, at, at + _NEXT_CALL_WITHIN)) >= 0:
            if text := _spoken(output[at : start + 1], results, names):
                found.said.append(text)
            at = start + len(line) - 1
        found.said_before[call.id] = len(found.said)
        if result:
            cut = result if len(result) <= LOGGED_RESULT_CHARS else result[: LOGGED_RESULT_CHARS - 1] + "…"
            results.append("\n" + cut.rstrip("\n") + "\n")
    return _spoken(output[at:], results, names)


def _spoken(stretch: str, results: deque[str], names: set[str]) -> str:
    """The agent's words in a stretch of output: all but tool results and turnlog's own lines.

    Each result that is found there is removed from `results`.
    """
    for result in list(results):
        if result in stretch:
            stretch = stretch.replace(result, "\n", 1)
            results.remove(result)
    own = (line for line in stretch.split("\n") if not ((mark := _NOTICE.match(line)) and mark[0] in (line, *names)))
    return "\n".join(own).strip()
