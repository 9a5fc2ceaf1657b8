"""Runs one program, and ends its whole tree of processes when the program or our parent goes.

    python -I -S guard.py LIFELINE_FD STATUS_FD

The lifeline brings the marshalled command and environment, and then stays open for as long as the parent wants
the tree to live. The status pipe gets `started PID`, or `missing ERRNO`; then `exit CODE`. It closes when no process
is left. `members TIME PID...` tells the parent what to end if the guard itself is killed.

This file is started for every turn, so it imports little, and only from the standard library.
"""

import errno
import marshal
import os
import select
import signal
import sys
import time

GRACE = 2.0
_SAMPLE_SECONDS = 0.5
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_LINUX = sys.platform == "linux"


def _links_in_proc() -> dict[int, set[int]]:
    """The parent of each process."""
    links = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                links[int(name)] = {int(stat.read().rpartition(b")")[2].split()[1])}
        except (OSError, IndexError):
            continue
    return links


def _links_by_ps() -> dict[int, set[int]]:
    """The parent and the session of each living process. Nothing if `ps` fails."""
    import subprocess

    try:
        listing = subprocess.check_output(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "state="])
    except (OSError, subprocess.CalledProcessError):
        return {}
    links = {}
    for pid, parent, state in (line.split() for line in listing.splitlines()):
        try:
            if not state.startswith(b"Z"):
                links[int(pid)] = {int(parent), os.getsid(int(pid))}
        except OSError:  # it has exited, as `ps` itself has
            continue
    return links


class _Tree:
    """On Linux the guard is a subreaper, so the tree is its descendants.

    Elsewhere an orphan leaves it. So a process also counts if it was seen before, or is in the session of one that
    was. Only the tree's own processes can be in such a session, since the program starts in a new one.
    """

    def __init__(self, child: int, status: int) -> None:
        self._child = child
        self._status = status
        self._members: set[int] = set()
        self._sessions = {child}
        self._emptied: set[int] = set()
        self.child_lives = True
        self._note({child})

    def _note(self, members: set[int]) -> None:
        if members - self._members:
            _report(self._status, f"members {time.time()} {' '.join(map(str, members))}")
        self._members = members

    def members(self) -> set[int]:
        if links := _links_in_proc() if _LINUX else _links_by_ps():
            found = {os.getpid()} if _LINUX else self._members | self._sessions | self._emptied
            while more := {pid for pid, linked in links.items() if linked & found} - found:
                found |= more
            self._note(found & links.keys() - {os.getpid()})
            # A session's id outlives its leader, and is given to no new process while the session has members.
            sessions = found & {each for pid in self._members for each in links[pid]}
            # A listing takes time, and misses both a process that exits meanwhile and the child that it has just made.
            self._sessions, self._emptied = sessions, self._sessions - sessions
        return self._members

    def reap(self) -> bool:
        """Reap the children that have exited, and return whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._child:
                self.child_lives = False
                _report(self._status, f"exit {os.waitstatus_to_exitcode(status)}")

    def lives(self) -> bool:
        return self.reap() or (not _LINUX and bool(self.members() or (self._emptied and self.members())))

    def signal(self, number: int) -> None:
        for pid in self.members():
            try:
                os.kill(pid, number)
            except OSError:
                continue


def _report(status: int, line: str) -> None:
    try:
        with open(status, "wb", closefd=False) as pipe:
            pipe.write(line.encode() + b"\n")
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


def _watch(tree: _Tree, lifeline: int, wake: int) -> None:
    """Until the program exits, the parent goes, or the guard gets a signal to end."""
    # Each `ps` wakes the guard by SIGCHLD as it exits, so only the clock may start the next.
    due = time.monotonic() + _SAMPLE_SECONDS
    while tree.reap() and tree.child_lives:
        ready = select.select([lifeline, wake], [], [], None if _LINUX else max(0, due - time.monotonic()))[0]
        if lifeline in ready or set(_signals(wake, 0)) - {signal.SIGCHLD}:
            return
        if not _LINUX and time.monotonic() >= due:
            tree.members()
            due = time.monotonic() + _SAMPLE_SECONDS


def _end(tree: _Tree, wake: int) -> None:
    if not tree.lives():
        return
    tree.signal(signal.SIGTERM)
    started = time.monotonic()
    # Bounded, since a process of another user, as under sudo, cannot be killed.
    while tree.lives() and (waited := time.monotonic() - started) < 6 * GRACE:
        if waited > GRACE:
            tree.signal(signal.SIGKILL)
        if _LINUX:
            _signals(wake, 0.05)
        else:
            time.sleep(0.05)


def main(lifeline: int, status: int) -> None:
    parent = os.getppid()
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
    tree = _Tree(child, status)
    _report(status, f"started {child}")
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    _watch(tree, lifeline, wake)
    _end(tree, wake)
    if not _LINUX and os.getppid() != parent:  # a parent that lives looks for what the samples missed itself
        os.execv(sys.executable, [sys.executable, "-P", "-m", "turnlog.capabilities.subagents.processes.survivors"])


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
    os._exit(0)
