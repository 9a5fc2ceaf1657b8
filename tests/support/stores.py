"""A `store` fixture that runs a test on every backend, and builders for the records that stores take.

Import the fixtures that you use into a test module or a conftest: `from tests.support.stores import store`.
"""

import hashlib
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pytest

from tests.support import postgres
from turnlog.model.access import LOCAL_OWNER, Access
from turnlog.model.ids import Prefix, new_id
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Answer, Ask, AskKind, Decision, Interaction, Part, Run, Session, ToolCall, Trigger
from turnlog.model.states import CallStatus, InteractionStatus, RunStatus
from turnlog.model.turns import Admission, Attachment, Job, JobKind, Submit, Turn
from turnlog.model.updates import Append, CallUpdate, RunEnd, RunUpdate
from turnlog.storage.open import open_store

BACKENDS = ["memory", "sqlite", "postgres"]

OWNER = LOCAL_OWNER
MACHINE = "mac_desk"
LEASE = "lease_first"
T0 = 1_750_000_000_000
"""2025-06-15T15:06:40Z"""
ALL = Window(limit=10_000, descending=False)


@dataclass
class SetClock:
    """A clock that moves only when it is told to."""

    now: int = T0

    def __call__(self):
        return self.now


@cache
def _migrated_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        open_store(f"sqlite:///{folder}/turnlog.db").close()
        return Path(folder, "turnlog.db").read_bytes()


@contextmanager
def fresh_url(backend, folder):
    """The URL of a new, empty store. A database is a copy of one that has turnlog's tables."""
    if backend == "postgres":
        with postgres.shared().database() as url:
            yield url
    elif backend == "sqlite":
        (path := folder / "turnlog.db").touch(mode=0o600, exist_ok=False)
        path.write_bytes(_migrated_sqlite())
        yield f"sqlite:///{path}"
    else:
        yield "memory://"


@contextmanager
def fresh_store(backend, folder, clock=None):
    with fresh_url(backend, folder) as url:
        opened = open_store(url, clock=clock)
        try:
            yield opened
        finally:
            opened.close()


@pytest.fixture(params=BACKENDS)
def store(request, tmp_path):
    with fresh_store(request.param, tmp_path) as opened:
        yield opened


@pytest.fixture
def clock():
    return SetClock()


@pytest.fixture(params=BACKENDS, name="store")
def store_on_set_clock(request, tmp_path, clock):
    """Import this and `clock` in place of `store`, for a store whose time the test sets."""
    with fresh_store(request.param, tmp_path, clock) as opened:
        yield opened


def a_run(id=None, *, at=T0, **fields):
    """A running run that is no delegated turn."""
    defaults = {"status": RunStatus.RUNNING, "trigger": Trigger.TOOL.value, "started_at": at}
    return Run(id=id or new_id(Prefix.RUN, at), created_at=at, **defaults | fields)


def a_session(id=None, *, at=T0, **fields):
    defaults = {"provider": "claude", "workspace": "shop", "machine_id": MACHINE, "updated_at": at}
    return Session(id=id or new_id(Prefix.SESSION, at), created_at=at, **defaults | fields)


def a_call(run_id, id=None, *, at=T0, arguments=None, result=None, **fields):
    """The `CallUpdate` of a completed tool call."""
    defaults = {"name": "Bash", "status": CallStatus.COMPLETED}
    call = ToolCall(id=id or new_id(Prefix.CALL, at), run_id=run_id, started_at=at, **defaults | fields)
    return CallUpdate(call, arguments, result)


def an_interaction(run_id, id=None, *, at=T0, **fields):
    defaults = {"ask": Ask(kind=AskKind.PERMISSION, title="Run the tests?", command="pytest")}
    return Interaction(id=id or new_id(Prefix.INTERACTION, at), run_id=run_id, created_at=at, **defaults | fields)


def an_answer(decision=Decision.ALLOW, *, at=T0, **fields):
    status = InteractionStatus.DECLINED if decision is Decision.DENY else InteractionStatus.ACCEPTED
    return Answer(status=status, at=at, decision=decision, **fields)


def a_job(session_id, id=None, *, kind=JobKind.APPLY, at=T0, **fields):
    defaults = {"machine_id": MACHINE, "client": "tester", "client_id": "client_tester"}
    return Job(id=id or new_id(Prefix.JOB, at), kind=kind, session_id=session_id, created_at=at, **defaults | fields)


def an_end(status=RunStatus.COMPLETED, *, at=T0 + 1000, **fields):
    return RunEnd(status=status, finished_at=at, **fields)


def digest_of(data):
    return hashlib.sha256(data).hexdigest()


def an_admission(
    session=None, id=None, *, at=T0, prompt="Fix the bug", key=None, fingerprint=None, files=(), run=None, **fields
):
    """A turn. `session` is a `Session` to start, the id of one to resume, or nothing for any new one.

    `run` holds fields of its run, and `files` the bytes of its attachments.
    """
    new = None if isinstance(session, str) else session or a_session(at=at)
    defaults = {
        "status": RunStatus.QUEUED,
        "trigger": Trigger.SUBAGENT.value,
        "started_at": None,
        "session_id": new.id if new else session,
        "provider": new.provider if new else "claude",
        "workspace": new.workspace if new else "shop",
        "machine_id": new.machine_id if new else MACHINE,
        "access": Access.EDIT,
        "client": "tester",
        "client_id": "client_tester",
    }
    queued = a_run(id, at=at, **defaults | (run or {}))
    blobs = {digest_of(data): data for data in files}
    attachments = tuple(Attachment(f"{digest[:4]}.bin", "application/octet-stream", digest) for digest in blobs)
    submit = Submit(
        key=key, fingerprint=fingerprint or queued.id, client_id=queued.client_id, session_id=None if new else session
    )
    turn = Turn(origin_machine_id=MACHINE, timeout_seconds=60, attachments=attachments)
    admission = Admission(
        submit=submit, run=queued, turn=turn, prompt=prompt, dispatch=prompt.encode(), new_session=new, blobs=blobs
    )
    return replace(admission, **fields)


def update(store, run_id, *, owner=OWNER, at=T0, **fields):
    """Record one update, and return the run as it then stands."""
    store.record(owner, [RunUpdate(run_id=run_id, at=at, **fields)])
    return store.get_run(owner, run_id)


def finish(store, run_id, status=RunStatus.COMPLETED, *, owner=OWNER, at=T0 + 1000, **fields):
    return update(store, run_id, owner=owner, at=at, end=an_end(status, at=at, **fields))


def open_run(store, id=None, *, owner=OWNER, at=T0, prompt=None, **fields):
    run = a_run(id, at=at, **fields)
    return update(store, run.id, owner=owner, at=at, opened=run, prompt=prompt)


def whole_run(id=None, *, at=T0, took=1000, prompt=None, result=None, output=None, calls=(), end=None, **fields):
    """The one update that opens and ends a run. `calls` holds the keyword arguments of `a_call` for each."""
    run = a_run(id, at=at, **fields)
    return RunUpdate(
        run_id=run.id,
        at=at + took,
        opened=run,
        prompt=prompt,
        calls=tuple(a_call(run.id, **{"at": at + place} | call) for place, call in enumerate(calls)),
        appends=() if output is None else (Append(Part.OUTPUT, 0, output),),
        end=an_end(**{"at": at + took, "result": result} | (end or {})),
    )


def add_run(store, id=None, *, owner=OWNER, **fields):
    """Store a `whole_run`, and return it."""
    whole = whole_run(id, **fields)
    store.record(owner, [whole])
    return store.get_run(owner, whole.run_id)


def queue_turn(store, session=None, id=None, *, owner=OWNER, **fields):
    return store.admit_turn(owner, an_admission(session, id, **fields)).run


def start_turn(store, session=None, id=None, *, owner=OWNER, **fields):
    """Admit and claim a turn."""
    run = queue_turn(store, session, id, owner=owner, **fields)
    store.claim_turns(owner, run.machine_id, LEASE, 1000, [run.id])
    return store.get_run(owner, run.id)


def add_turn(store, session=None, id=None, *, owner=OWNER, at=T0, result="Done", **fields):
    """Take a turn through all its steps."""
    run = start_turn(store, session, id, owner=owner, at=at, **fields)
    assert store.mark_dispatched(owner, run.id, LEASE)
    assert store.cut_over(owner, run.id)
    return finish(store, run.id, owner=owner, at=at + 1000, result=result)


def run_ids(store, *, owner=OWNER, **where):
    """Oldest first."""
    return [row.run.id for row in store.list_runs(owner, RunFilter(**where), ALL).rows]


def text_of(store, subject_id, part, *, owner=OWNER):
    chunk = store.read_part(owner, subject_id, part, 0, 1 << 30)
    return None if chunk is None else chunk.data.decode()
