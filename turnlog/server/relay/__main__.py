"""The recording process. It reads the relay's frames on stdin, and commits what is left when they end."""

import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from turnlog.capabilities.history.host_calls.calls import HostCall
from turnlog.capabilities.history.host_calls.messages import Fields, fields_of
from turnlog.capabilities.history.host_calls.methods import CANCELLED
from turnlog.capabilities.history.host_calls.paused import PausedCalls
from turnlog.capabilities.subagents.admission.callers import run_above
from turnlog.model.errors import TurnlogError
from turnlog.server.wiring.recorded import RecordedHistory

from .frames import TOOL_PREFIX, Frame, FrameReader, Options
from .lines import cut_message
from .naming import default_name, server_id
from .tap import warn
from .traffic import Traffic

if TYPE_CHECKING:
    from .answers import Answers

logger = logging.getLogger(__name__)


def _messages(kind: Frame, data: bytes) -> Iterator[Fields]:
    if kind in (Frame.LONG_CLIENT, Frame.LONG_SERVER):
        yield cut_message(data)
        return
    for line in data.decode(errors="replace").split("\n"):
        parsed = None
        with suppress(ValueError, RecursionError):  # servers print other things too
            parsed = line and json.loads(line)
        yield from filter(None, map(fields_of, parsed if isinstance(parsed, list) else [parsed]))


def _follow(kind: Frame, data: bytes, traffic: Traffic, answers: "Answers | None") -> None:
    match kind:
        case Frame.CLIENT | Frame.LONG_CLIENT:
            for message in _messages(kind, data):
                traffic.from_client(message)
                if answers and message.get("method") == CANCELLED:
                    answers.cancel(fields_of(message.get("params")))
        case Frame.SERVER | Frame.LONG_SERVER:
            for message in _messages(kind, data):
                traffic.from_server(message)
        case Frame.QUERY if answers:
            answers.begin(json.loads(data))
        case Frame.STDERR:
            traffic.stderr(data)
        case Frame.GAP:
            traffic.lost_track()
        case Frame.EXIT:
            traffic.exited(int(data))


def record(options: Options) -> None:
    frames, paused, identity = FrameReader(0), PausedCalls[HostCall](), server_id(options)
    with ExitStack() as stack:
        recorded = stack.enter_context(RecordedHistory(options.database, options.command, paused, frames.lag))
        traffic = Traffic(
            recorded.history,
            paused,
            name=options.name,
            default_name=default_name(options.command),
            server_id=identity,
            caller_run_id=run_above(),
        )
        answers = None
        if options.tools:
            from .answers import answering

            answers = stack.enter_context(answering(recorded.queries(identity, TOOL_PREFIX)))
        for kind, data in frames:
            try:
                _follow(kind, data, traffic, answers)
            except Exception as error:
                logger.debug("A message could not be recorded", exc_info=True)
                recorded.history.writer.losses.add(1, f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # it ends with the relay, once all is committed
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="turnlog: %(message)s")
    try:
        record(Options(*json.loads(sys.argv[1])))
    except TurnlogError as problem:
        warn(problem.message)
        os._exit(1)
    os._exit(0)  # the relay is waiting, and a thread may still hang in the store
