"""One machine with a workspace, on real git and the memory store. Shell scripts play the agent and the user."""

import os
import stat
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support import stores
from tests.support.stores import LEASE, OWNER
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.files import Changes, Files, Timeline
from turnlog.model.access import Access
from turnlog.model.clock import wall_clock
from turnlog.model.errors import TurnlogError
from turnlog.model.events import Called
from turnlog.model.records import Run, ToolKind
from turnlog.model.states import CallStatus
from turnlog.model.turns import JobKind
from turnlog.storage.folders import StateFolder
from turnlog.storage.memory import MemoryStore

GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
}
_PATH = os.environ["PATH"]

# Times in the past make git trust its index, as it does in a repository that was not made this second.
COMMIT = "find . -name .git -prune -o -type f -exec touch -t 202001010000 {} +; git add -A; git commit -qm work"
REPOSITORY = f"""
    git init -q -b main --template=
    mkdir src; seq 20 > src/app.py; echo notes > notes.txt; echo '*.log' > .gitignore
    {COMMIT}
"""


def sh(folder, script):
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env={"PATH": _PATH, **GIT_ENVIRONMENT}, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="replace").strip()


def tree(root, skip=(".git",)):
    """Everything below a folder: kinds, permissions and bytes."""
    found = {}
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name not in skip]
        for path in (Path(folder, name) for name in inner + names if name not in skip):
            mode = path.lstat().st_mode
            content = str(path.readlink()) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = (stat.filemode(mode), content)
    return found


def listed(files):
    return {file.path: file.change.value for file in files}


@dataclass
class Turn:
    run: Run
    folder: Path
    timeline: Timeline | None = None
    changes: Changes | None = None

    def new_call(self, command="", kind=ToolKind.EXECUTE, paths=()):
        return stores.a_call(self.run.id, kind=kind, title=command, paths=paths).call

    def news(self, call, status=CallStatus.RUNNING, *, lag=None, **fields):
        """Tell the timeline of a call. The first news has a `lag`: the seconds by which it may be late."""
        event = Called(key=call.id, title=call.title, paths=call.paths, **fields)
        now = self.timeline.clock.now()
        earliest = None if lag is None else now.exact - int(lag * 1e9)
        self.timeline.calls.feed(event, replace(call, status=status), now, earliest)

    @contextmanager
    def call(self, command="", *, kind=ToolKind.EXECUTE, paths=(), looks=False, lag=0, **end):
        """A tool call that does not ask. With `looks`, the folder is looked at before and after it."""
        if self.timeline is None:
            yield
            return
        call = self.new_call(command, kind, paths)
        if looks:
            self.timeline.look()
        self.news(call, lag=lag)
        yield
        self.news(call, CallStatus.COMPLETED, **end)
        if looks:
            self.timeline.look()
        self.timeline.save()

    def agent(self, script, **options):
        with self.call(script, **options):
            sh(self.folder, script)

    def user(self, script):
        """The user works in the folder, clearly apart in time from what comes before and after."""
        self._tick()
        sh(self.folder, script)
        self._tick()

    def _tick(self):
        began = self.timeline.clock.now()
        while self.timeline.clock.now().coarse <= began.exact:
            time.sleep(0.001)

    @property
    def others(self):
        return {file.path for file in self.changes.files if file.not_by_agent}

    @property
    def files(self):
        return listed(self.changes.files)

    @property
    def warnings(self):
        return " ".join(self.changes.warnings)


class LocalMachine:
    def __init__(self, root, *, state=None, store=None):
        self.root = root
        self.folder = root / "shop"
        self.folder.mkdir(exist_ok=True)
        self.state = StateFolder(state or root / "state")
        self.store = store or MemoryStore()
        self.events = []

    @property
    def files(self):
        """A new one each time, as another process would have."""
        return Files(self.store, self.state, Redactor(secrets=["hunter2-secret"]), LEASE)

    def sh(self, script):
        return sh(self.folder, script)

    def tree(self):
        return tree(self.folder)

    def session(self, turn):
        return self.store.get_session(OWNER, turn.run.session_id)

    def admit(self, after=None, *, folder=None, isolated=False, access=Access.EDIT):
        now, folder = wall_clock(), folder or self.folder
        session = after.run.session_id if after else stores.a_session(at=now, folder=str(folder), isolated=isolated)
        run = stores.start_turn(self.store, session, at=now, run={"folder": str(folder), "access": access})
        return Turn(run, folder)

    def begin(self, after=None, **options):
        turn = self.admit(after, **options)
        turn.timeline = self.files.begin(OWNER, turn.run, turn.folder)
        return turn

    def end(self, turn, script="", *, late=False):
        if script:
            turn.agent(script)
        turn.changes = self.files.close(turn.run, None if late else turn.timeline)
        stores.finish(self.store, turn.run.id, at=wall_clock())
        return turn

    def turn(self, script, after=None, **options):
        return self.end(self.begin(after, **options), script)

    async def prepare(self, turn, setup=()):
        try:
            turn.folder = await self.files.prepare(
                OWNER, turn.run, self.session(turn), setup=setup, environment={"PATH": _PATH}, emit=self.events.append
            )
        except BaseException:
            stores.finish(self.store, turn.run.id, at=wall_clock())
            raise
        return turn

    async def isolated(self, script, after=None, *, setup=(), folder=None):
        turn = await self.prepare(self.admit(after, isolated=True, folder=folder), setup)
        turn.timeline = self.files.begin(OWNER, turn.run, turn.folder)
        return self.end(turn, script)

    def job(self, kind, turn, run_id=None):
        run_id = (run_id or turn.run.id) if kind is JobKind.REVERT else None
        return stores.a_job(turn.run.session_id, kind=kind, run_id=run_id)

    def perform(self, job):
        return self.files.perform(OWNER, job)

    def revert(self, turn, run_id=None, **options):
        return self.perform(replace(self.job(JobKind.REVERT, turn, run_id), **options))

    def diff(self, turn):
        """The id and the text of a worktree session's diff."""
        result = self.perform(self.job(JobKind.DIFF, turn))
        done(result)
        return result.diff_id, self.store.read_diff(
            OWNER, turn.run.session_id, result.diff_id, 0, 1 << 30
        ).data.decode()

    def apply(self, turn, **options):
        return self.perform(replace(self.job(JobKind.APPLY, turn), **options))

    def reason_to_keep(self, turn):
        try:
            with self.files.deleting(OWNER, self.session(turn)):
                return None
        except TurnlogError as refusal:
            return refusal.message

    def discard(self, turn):
        return self.perform(self.job(JobKind.DISCARD, turn))

    def delete(self, turn):
        return self.perform(self.job(JobKind.DELETE, turn))


def done(result):
    assert result.error is None, result.error
    return listed(result.files)


def refused(result, code):
    assert result.error and result.error.code == code, result
    return result.error.message
