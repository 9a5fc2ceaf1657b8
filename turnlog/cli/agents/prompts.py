"""Asking the person at the terminal to answer an agent's request."""

import os
import select
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ..output.details import request_lines
from ..output.terminal import painted

if TYPE_CHECKING:
    from turnlog.capabilities.history.query.replies.shapes import InteractionView
    from turnlog.model.records import Json

_DESCRIPTORS = (0, 2)
_LOOK_SECONDS = 0.25
_LINE_BYTES = 4096
_DECISIONS = {
    **dict.fromkeys(("y", "yes", "allow"), "allow"),
    **dict.fromkeys(("a", "always"), "allow_session"),
    **dict.fromkeys(("n", "no", "deny"), "deny"),
}
_PERMIT = "Allow? [y]es, [a]lways allow exactly this in the session, [n]o, or `n REASON`: "
_ANSWER = "Your answer (Ctrl-D declines): "


def find_terminal() -> int | None:
    """Stdin, or stderr where stdin brought the prompt. A job in the background has none: reading would stop it."""
    for descriptor in _DESCRIPTORS:
        if os.isatty(descriptor):
            with suppress(OSError):  # it is not the terminal that controls this process
                if os.tcgetpgrp(descriptor) not in (0, os.getpgrp()):
                    return None
            return descriptor
    return None


def ask(terminal: int, request: "InteractionView", is_open: Callable[[], bool]) -> "Json | None":
    """The `decision` and `message`, or nothing once the request is no longer open."""

    def write(text: str) -> None:
        with open(terminal, "w", encoding="utf-8", closefd=False) as screen:
            screen.write(text)

    write("".join(painted(text, tone, err=True) + "\n" for text, tone in request_lines(request)))
    while True:
        termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed before the question is no answer to it
        write(_ANSWER if request["kind"] == "question" else _PERMIT)
        while not select.select([terminal], [], [], _LOOK_SECONDS)[0]:
            if not is_open():
                termios.tcflush(terminal, termios.TCIFLUSH)  # half an answer must not reach the shell
                write("\n")
                return None
        if not (typed := os.read(terminal, _LINE_BYTES)):
            write("\n")
            return {"decision": "deny"}
        if answer := parse_answer(request, typed.decode(errors="replace").strip()):
            return answer


def parse_answer(request: "InteractionView", typed: str) -> "Json | None":
    if request["kind"] == "question":
        options = {str(number): option for number, option in enumerate(request.get("options") or (), 1)}
        return {"decision": "allow", "message": options.get(typed, typed)} if typed else None
    word, _, reason = typed.partition(" ")
    decision = _DECISIONS.get(word.lower().rstrip(",.:"))
    # "a better way is ..." must not approve anything.
    if decision is None or (reason and decision != "deny"):
        return None
    return {"decision": decision, "message": reason.strip()}
