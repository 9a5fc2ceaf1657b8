"""Stands between a host and a server's process, and passes on bytes, signals and the exit code."""

import errno
import marshal
import os
import resource
import select
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NoReturn

from turnlog.capabilities.subagents.processes.guard import GRACE
from turnlog.capabilities.subagents.processes.spawning import spawn_guard

from .frames import READ_BYTES, Frame, Options
from .lines import Lines
from .tap import Tap

_STDIN, _STDOUT, _STDERR = range(3)
_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_UNSENT_BYTES = 1024 * 1024
"""With this much stderr that the host has not read, the server blocks on it, as it would on the host's own pipe."""


class _Outlet:
    """A descriptor that is written to until its reader goes."""

    def __init__(self, descriptor: int) -> None:
        self.open = True
        self._descriptor = descriptor

    def write(self, data: bytes) -> None:
        while data and self.open:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # a host may hand over descriptors that do not block
                select.select([], [self._descriptor], [])
            except OSError:
                self.open = False


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, READ_BYTES)
        except BlockingIOError:
            select.select([descriptor], [], [])
        except OSError:
            return b""


def _let_go(descriptor: int) -> None:
    """Close it for the other side. Its number stays taken, so that no late write can reach a new file."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, descriptor)
    os.close(null)


class _Pumps:
    """One thread for each direction. Each blocks when its reader is slow, as a direct connection would."""

    def __init__(self, options: Options, tap: Tap, stdin: int, stdout: int, stderr: int) -> None:
        self._tap = tap
        self._stdin, self._stdout, self._stderr = stdin, stdout, stderr
        os.set_blocking(stderr, False)
        self._logging, self._unsent = True, bytearray()
        self._server, self._client = _Outlet(stdin), _Outlet(_STDOUT)
        self._requests = Lines(partial(tap.add, Frame.CLIENT), partial(tap.add, Frame.LONG_CLIENT))
        self._replies = Lines(partial(tap.add, Frame.SERVER), partial(tap.add, Frame.LONG_SERVER))
        self.added = None
        if options.tools:
            from .added_tools import AddedTools

            self.added = AddedTools(tap, self._to_server, self._client.write)

    def inward(self) -> None:
        send = self.added.from_client.feed if self.added else self._to_server
        while self._server.open and (chunk := _read(_STDIN)):
            send(chunk)
        if self.added:
            self.added.from_client.close()
        self._requests.close()
        _let_go(self._stdin)
        _let_go(_STDIN)

    def _to_server(self, data: bytes) -> None:
        self._requests.feed(data)
        self._server.write(data)

    def outward(self) -> None:
        """Both outputs share a thread, so that stderr is recorded before the reply that followed it.

        A host that does not read stderr must not hold up the replies, so that is written only as it has room.
        """
        log, replying = _Outlet(_STDERR), True
        while replying or self._logging or self._unsent:
            watched = [self._stdout] * replying + [self._stderr] * (self._logging and not self._unsent)
            readable, writable, _ = select.select(watched, [_STDERR] if self._unsent else [], [])
            if writable:
                log.write(bytes(self._unsent[: select.PIPE_BUF]))
                del self._unsent[: select.PIPE_BUF]
            if self._stdout in readable:
                replying = self._pass_reply()
            elif readable:
                self._take_stderr()

    def _take_stderr(self) -> None:
        """All that its pipe holds now."""
        if self._logging and len(self._unsent) < _UNSENT_BYTES:
            with suppress(BlockingIOError):
                if chunk := os.read(self._stderr, READ_BYTES):
                    self._tap.add(Frame.STDERR, chunk)
                    self._unsent += chunk
                self._logging = bool(chunk)

    def _pass_reply(self) -> bool:
        """False once either side has closed."""
        if chunk := _read(self._stdout):
            self._take_stderr()
            self._replies.feed(chunk)
            (self.added.from_server.feed if self.added else self._client.write)(chunk)
            if not self._tap.replied.is_set():
                self._tap.replied.set()
            if self._client.open:
                return True
        self._replies.close()
        _let_go(self._stdout)
        if self.added:  # the added tools may have yet to answer
            self.added.from_server.close()
        else:
            _let_go(_STDOUT)
        return False


def run(options: Options) -> NoReturn:
    """Exit as the server did. If this process is killed, the guard ends the server and all that it started."""
    program, *arguments = options.command
    if not (path := program if os.sep in program else shutil.which(program)):
        _cannot_start(program, errno.ENOENT)
    guard, (stdin, stdout, stderr, lifeline, status) = spawn_guard(None, {})
    _Outlet(lifeline).write(marshal.dumps(([path, *arguments], _given_environment())))
    reports = _reports(status)
    word, number = next(reports, ("missing", errno.ECHILD))
    if word == "missing":
        _cannot_start(program, number)

    exited = asked_to_end = False

    def pass_on() -> None:
        nonlocal asked_to_end
        while received := signal.sigwait(_PASSED_ON):
            asked_to_end |= received in _ENDING
            if not exited:
                with suppress(OSError):
                    os.kill(number, received)

    # Threads inherit the mask. A handler would not run for a signal that came just before this thread blocks.
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    _in_thread(pass_on)
    tap = Tap(options)
    pumps = _Pumps(options, tap, stdin, stdout, stderr)
    tap.start(pumps.added.read_answers if pumps.added else None)
    _in_thread(pumps.inward)
    outward = _in_thread(pumps.outward)

    _, code = next(reports, ("exit", -signal.SIGTERM))  # which the server gets if its guard is killed
    exited = True
    guard.wait()
    while outward.is_alive():  # its last output, unless the host has stopped reading and wants an end
        last_chance = asked_to_end
        outward.join(GRACE)
        if last_chance:
            break
    tap.add(Frame.EXIT, b"%d" % code)
    tap.close()
    _exit_as(code)


def _given_environment() -> dict[str, str]:
    """Python sets LC_CTYPE for itself where there is no locale, as under most hosts. Linux keeps what was given."""
    environment = dict(os.environ)
    with suppress(OSError), open("/proc/self/environ", "rb") as given:  # noqa: PTH123
        entries = os.fsdecode(given.read()).split("\0")
        environment.pop("LC_CTYPE", None)
        environment.update(entry.partition("=")[::2] for entry in entries if entry.startswith("LC_CTYPE="))
    return environment


def _reports(status: int) -> Iterator[tuple[str, int]]:
    with open(status) as lines:
        for word, number, *_ in map(str.split, lines):
            if word != "members":
                yield word, int(number)


def _in_thread(work: Callable[[], None]) -> threading.Thread:
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread


def _cannot_start(program: str, number: int) -> NoReturn:
    """With a shell's exit codes."""
    message = f"turnlog record: {program!r} cannot be started: {os.strerror(number)}. Check its path, and PATH.\n"
    _Outlet(_STDERR).write(message.encode(errors="replace"))
    os._exit(127 if number == errno.ENOENT else 126)


def _exit_as(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    os._exit(code if code >= 0 else 128 - code)
