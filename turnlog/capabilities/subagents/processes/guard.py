"""Runs one program, and ends its whole tree of processes when the program or our parent goes.

    python -I -S guard.py LIFELINE_FD STATUS_FD

The lifeline brings the marshalled command and environment, and then stays open for as long as the parent wants
the tree to live. The status pipe gets `started`, or `missing ERRNO`; then `exit CODE`. It closes when no process
is left. This file is started for every turn, so it imports little, and only from the standard library.
"""

import errno
import marshal
import os
import select
import signal
import sys
import time

GRACE = 2.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_LINUX = sys.platform == "linux"


def _parents() -> dict[int, int]:
    """The parent of each living process."""
    if not _LINUX:
        with os.popen("/bin/ps -axo pid=,ppid=,state=,comm=") as listing:
            rows = [line.split(None, 3) for line in listing]
        mine = str(os.getpid())
        return {int(r[0]): int(r[1]) for r in rows if r[2][0] != "Z" and (r[1], r[3].strip()) != (mine, "/bin/ps")}
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                parents[int(name)] = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
    return parents


class _Tree:
    def __init__(self, child: int, status: int) -> None:
        self._child = child
        self._status = status
        self._known: set[int] = set()
        self.child_lives = True

    def members(self) -> set[int]:
        """Our descendants. Without a subreaper orphans leave us, so those that were once seen count too."""
        parents = _parents()
        found = {os.getpid()} | (set() if _LINUX else self._known & parents.keys())
        while more := {pid for pid, parent in parents.items() if parent in found} - found:
            found |= more
        self._known = found - {os.getpid()}
        return self._known

    def reap(self) -> bool:
        """Reap the children that have exited, and return whether any process is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return not _LINUX and bool(self.members())
            if pid == 0:
                return True
            if pid == self._child:
                self.child_lives = False
                _report(self._status, f"exit {os.waitstatus_to_exitcode(status)}")

    def signal(self, number: int) -> None:
        for pid in self.members():
            try:
                os.kill(pid, number)
            except OSError:
                continue


def _report(status: int, line: str) -> None:
    try:
        os.write(status, line.encode() + b"\n")
    except OSError:
        return  # the parent is dead


def _signals(wake: int, timeout: float) -> bytes:
    return os.read(wake, 4096) if select.select([wake], [], [], timeout)[0] else b""


def _prctl(option: int, value: int) -> None:
    if _LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _spawn(command: list[str], environment: dict[str, str]) -> int:
    """Start the program in its own session. On Linux it gets SIGTERM if the guard is killed."""
    reader, writer = os.pipe()  # a successful exec closes it
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
            os.execve(command[0], command, environment)
        except (OSError, ValueError) as error:
            os.write(writer, bytes([getattr(error, "errno", errno.EINVAL)]))
        finally:
            os._exit(127)
    os.close(writer)
    if failure := os.read(reader, 1):
        os.waitpid(child, 0)
        raise OSError(failure[0], "exec")
    return child


def main(lifeline: int, status: int) -> None:
    for descriptor in (lifeline, status):
        os.set_inheritable(descriptor, False)
    lifeline = os.dup(lifeline)  # a busy parent's numbers can be too high for `select`
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    with os.fdopen(lifeline, "rb", closefd=False) as orders:
        command, environment = marshal.load(orders)
    try:
        child = _spawn(command, environment)
    except OSError as error:
        _report(status, f"missing {error.errno}")
        return
    _report(status, "started")
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)

    tree = _Tree(child, status)
    while tree.reap() and tree.child_lives:
        ready = select.select([lifeline, wake], [], [], None if _LINUX else 0.5)[0]
        if lifeline in ready or set(_signals(wake, 0)) - {signal.SIGCHLD}:
            break
        if not _LINUX:
            tree.members()
    if tree.reap():
        tree.signal(signal.SIGTERM)
    deadline = time.monotonic() + GRACE
    while tree.reap() and time.monotonic() < deadline:
        _signals(wake, 0.05)
    # Bounded, since a process of another user, as under sudo, cannot be killed.
    while tree.reap() and time.monotonic() < deadline + 5 * GRACE:
        tree.signal(signal.SIGKILL)
        _signals(wake, 0.05)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
    os._exit(0)
