"""Turns a CLI's permission requests and questions into an `Ask`, the one shape that policy and the user see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import anyio.to_thread

from turnlog.model.dialects.fields import as_text, dig
from turnlog.model.events import Called
from turnlog.model.records import Ask, AskKind, ToolKind
from turnlog.model.states import CallStatus

from .base import AskResponse, Link
from .common import as_json, unified_diff

DENIED = "The user denied this."
NO_ANSWER = "No answer was given. Use your own judgement."

ReadFile = Callable[[str], str | None]
"""What a file holds now, or `None` if there is none."""


@dataclass(frozen=True, slots=True)
class Replacement:
    old: str
    new: str
    everywhere: bool = False


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    options: Sequence[object] = ()
    """Each has a `label`, and may have a `description`."""


def edit_diff(path: str, before: str | None, replacements: Sequence[Replacement]) -> str:
    """A diff of the whole file. If an old text is not in the file, a diff of each old text against its new one."""
    after = before
    for change in replacements:
        if not change.old and not after:
            after = change.new
        elif after and change.old and change.old in after:
            after = after.replace(change.old, change.new, -1 if change.everywhere else 1)
        else:
            return "".join(unified_diff(path, change.old, change.new) for change in replacements)
    return unified_diff(path, before, after)


def permission(
    call: Called, *, command: str = "", folder: str | None = None, diff: str | None = None, detail: str = ""
) -> Ask:
    """A request for permission to make a call. Its arguments are shown only if there is no command or diff."""
    return Ask(
        kind=AskKind.PERMISSION,
        title=": ".join(filter(None, (call.name, call.title))) or "A tool call",
        tool=call.name,
        tool_kind=call.kind or ToolKind.OTHER,
        command=command or None,
        folder=folder,
        paths=call.paths or (),
        diff=diff,
        detail=detail or (None if command or diff or call.arguments is None else as_json(call.arguments)),
    )


def questions(asked: Sequence[Question], tool: str | None = None) -> Ask:
    lines = []
    for question in asked:
        lines.append(question.text)
        for option in question.options:
            words = (as_text(dig(option, "label")), as_text(dig(option, "description")))
            lines.append(f"- {': '.join(filter(None, words))}")
    if len(asked) > 1:
        lines.append("Answer each question on a line of its own.")
    return Ask(
        kind=AskKind.QUESTION,
        title=" ".join(question.text for question in asked) or "A question",
        tool=tool,
        detail="\n".join(lines),
        options=tuple(as_text(dig(option, "label")) for option in asked[0].options) if len(asked) == 1 else (),
    )


def answers(response: AskResponse, count: int) -> list[str]:
    """An answer for each question: a line each if the message has that many lines, or else the whole message."""
    message = response.message or NO_ANSWER
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    return lines if len(lines) == count > 1 else [message] * count


class OpenAsks:
    """A CLI's open requests. A denial marks the tool call as `denied`, whatever status the CLI reports later."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._open: set[str] = set()

    def put(self, key: str, ask: Ask, reply: Callable[[AskResponse], None], call_key: str | None = None) -> None:
        def decided(response: AskResponse) -> None:
            self._open.discard(key)
            if call_key and not response.allowed:
                self._link.emit(Called(key=call_key, status=CallStatus.DENIED))
            reply(response)

        self._open.add(key)
        self._link.ask(key, ask, decided, call_key)

    def put_soon(
        self, key: str, describe: Callable[[], Ask], reply: Callable[[AskResponse], None], call_key: str | None
    ) -> None:
        """Like `put`, but `describe` builds the request on a worker thread, since a diff needs to read files."""

        async def work() -> None:
            ask = await anyio.to_thread.run_sync(describe)
            if key in self._open:
                self.put(key, ask, reply, call_key)

        self._open.add(key)
        self._link.start_soon(work)

    def withdraw(self, key: str) -> None:
        if key in self._open:
            self._open.remove(key)
            self._link.withdraw(key)
