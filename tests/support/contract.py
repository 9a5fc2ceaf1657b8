"""What the tests of the Store contract share: a view of all that a store holds, and one call of each method."""

import hashlib
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC

import pytest

from tests.support.stores import (
    ALL,
    LEASE,
    MACHINE,
    OWNER,
    T0,
    a_call,
    a_job,
    a_session,
    add_run,
    add_turn,
    an_admission,
    an_answer,
    an_end,
    an_interaction,
    digest_of,
    queue_turn,
    start_turn,
    update,
)
from turnlog.model.diffs import SessionDiff
from turnlog.model.errors import TurnlogError
from turnlog.model.machines import Machine
from turnlog.model.queries import CallFilter, CallGroupBy, GroupBy, GroupWindow, RunFilter, SessionFilter
from turnlog.model.records import Decision, Part, Receipt, Usage, Worktree
from turnlog.model.turns import JobResult, Submit
from turnlog.model.updates import Append, RunUpdate

_ALL_CHARS = 1 << 20
_RUN_PARTS = [part for part in Part if part is not Part.ARGUMENTS]


@contextmanager
def refused(code, match=None):
    with pytest.raises(TurnlogError, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message


def outcome(call, *arguments, **options):
    """What a call returns, or the code of its refusal."""
    try:
        return call(*arguments, **options)
    except TurnlogError as error:
        return error.code, error.failure.retryable


def contents(store, owner=OWNER):
    """All of one owner's history that can be read without knowing an id."""
    found = {
        "sessions": store.list_sessions(owner, SessionFilter(), ALL),
        "footprints": store.footprints(owner, ALL),
        "machines": store.list_machines(owner),
        "jobs": store.open_jobs(owner, MACHINE),
        "calls": store.list_calls(owner, CallFilter(), ALL, chars=_ALL_CHARS),
        "ids": store.find_ids(owner, "_", ALL.limit),
    }
    found["diffs"] = {session.id: store.list_diffs(owner, session.id) for session in found["sessions"]}
    for row in store.list_runs(owner, RunFilter(), ALL).rows:
        run_id = row.run.id
        chunks = {part: store.read_part(owner, run_id, part, 0, _ALL_CHARS) for part in _RUN_PARTS}
        found[run_id] = {
            "row": row.run,
            "detail": store.get_detail(owner, run_id, chars=50, calls=ALL.limit, call_chars=50),
            "turn": store.get_turn(owner, run_id),
            "dispatch": store.get_dispatch(owner, run_id),
            "parts": {
                part: (chunk.size, hashlib.sha256(chunk.data).hexdigest()) for part, chunk in chunks.items() if chunk
            },
        }
    return found


def populate(store, owner=OWNER):
    """Store something for each of `CALLS` to find or change."""
    add_turn(store, a_session("ses_idle", title="needle"), "run_done", owner=owner, prompt="needle", files=[b"png"])
    add_turn(store, a_session("ses_job"), "run_job", owner=owner)
    add_run(store, "run_lone", owner=owner, calls=[{"id": "call_lone", "result": "needle"}])
    add_run(store, "run_unlisted", owner=owner, end={"receipt": Receipt()}, model="m", usage=Usage(1, 0, 1))
    start_turn(store, a_session("ses_live"), "run_live", owner=owner, key="key", fingerprint="print")
    queue_turn(store, a_session("ses_queued"), "run_queued", owner=owner)
    granted = an_interaction("run_live", "int_granted", grants=("g",), answer=an_answer(Decision.ALLOW_SESSION))
    update(
        store,
        "run_live",
        owner=owner,
        interactions=(granted, an_interaction("run_live", "int_open")),
        appends=(Append(Part.OUTPUT, 0, "so far"),),
    )
    store.add_job(owner, a_job("ses_job", "job_open"))
    store.put_diff(owner, _DIFF)
    store.announce(owner, _DESK)


_DIFF = SessionDiff(session_id="ses_idle", id="first", text="+needle\n")
_DESK = Machine(id=MACHINE, name="desk", last_seen_at=T0)
_LAST_UPDATE = RunUpdate(
    run_id="run_live",
    at=T0 + 5,
    calls=(a_call("run_live", "call_new", result="fine"),),
    interactions=(an_interaction("run_live", "int_new"),),
    appends=(Append(Part.OUTPUT, 6, ", so good"),),
    end=an_end(result="Done"),
)

READS = {
    "get_run": lambda store, owner: store.get_run(owner, "run_live"),
    "get_detail": lambda store, owner: store.get_detail(owner, "run_live", chars=9, calls=9, call_chars=9),
    "list_runs": lambda store, owner: store.list_runs(owner, RunFilter(query="needle"), ALL, count=True),
    "group_runs": lambda store, owner: store.group_runs(owner, RunFilter(), GroupBy.STATUS, UTC),
    "run_values": lambda store, owner: store.run_values(owner, ["trigger"]),
    "sum_uncosted": lambda store, owner: store.sum_uncosted(owner, RunFilter(), GroupBy.STATUS, UTC),
    "group_calls": lambda store, owner: store.group_calls(
        owner, CallFilter(), CallGroupBy.STATUS, UTC, GroupWindow(limit=9)
    ),
    "list_calls": lambda store, owner: store.list_calls(owner, CallFilter(query="needle"), ALL, chars=9),
    "read_part": lambda store, owner: store.read_part(owner, "run_live", Part.OUTPUT, 0, 9),
    "get_interaction": lambda store, owner: store.get_interaction(owner, "int_open"),
    "list_interactions": lambda store, owner: store.list_interactions(owner, "run_live"),
    "get_session": lambda store, owner: store.get_session(owner, "ses_idle"),
    "list_sessions": lambda store, owner: store.list_sessions(owner, SessionFilter(), ALL),
    "list_diffs": lambda store, owner: store.list_diffs(owner, "ses_idle"),
    "list_links": lambda store, owner: store.list_links(owner, "ses_idle"),
    "runs_with_part": lambda store, owner: store.runs_with_part(owner, "ses_idle", Part.RESULT),
    "read_diff": lambda store, owner: store.read_diff(owner, "ses_idle", "first", 0, 9),
    "find_ids": lambda store, owner: store.find_ids(owner, "_", 99),
    "live_runs": lambda store, owner: store.live_runs(owner),
    "replay": lambda store, owner: store.replay(
        owner, Submit(key="key", fingerprint="print", client_id="client_tester", session_id=None)
    ),
    "get_turn": lambda store, owner: store.get_turn(owner, "run_live"),
    "get_dispatch": lambda store, owner: store.get_dispatch(owner, "run_queued"),
    "get_blob": lambda store, owner: store.get_blob(owner, digest_of(b"png")),
    "session_grants": lambda store, owner: store.session_grants(owner, "ses_live"),
    "open_jobs": lambda store, owner: store.open_jobs(owner, MACHINE),
    "get_job": lambda store, owner: store.get_job(owner, "job_open"),
    "list_machines": lambda store, owner: store.list_machines(owner),
    "footprints": lambda store, owner: store.footprints(owner, ALL),
}
WRITES = {
    "record": lambda store, owner: store.record(owner, [_LAST_UPDATE]),
    "admit_turn": lambda store, owner: store.admit_turn(owner, an_admission("ses_idle", "run_next")),
    "claim_turns": lambda store, owner: store.claim_turns(owner, MACHINE, "lease_other", 4),
    "mark_dispatched": lambda store, owner: store.mark_dispatched(owner, "run_live", LEASE),
    "cut_over": lambda store, owner: store.cut_over(owner, "run_live"),
    "request_stop": lambda store, owner: store.request_stop(owner, "run_queued"),
    "answer_interaction": lambda store, owner: store.answer_interaction(owner, "int_open", an_answer()),
    "set_worktree": lambda store, owner: store.set_worktree(owner, "ses_idle", Worktree("/w", "b", "c")),
    "move_session": lambda store, owner: store.move_session(owner, "ses_idle", "/moved", "cd /moved"),
    "amend_receipt": lambda store, owner: store.amend_receipt(owner, "run_unlisted", Receipt(files=()), "patch"),
    "put_diff": lambda store, owner: store.put_diff(owner, replace(_DIFF, id="second")),
    "add_job": lambda store, owner: store.add_job(owner, a_job("ses_idle", "job_new")),
    "claim_job": lambda store, owner: store.claim_job(owner, "job_open", LEASE, None),
    "finish_job": lambda store, owner: store.finish_job(owner, "job_open", JobResult(note="done")),
    "withdraw_job": lambda store, owner: store.withdraw_job(owner, "job_open", JobResult(note="stopped")),
    "announce": lambda store, owner: store.announce(owner, replace(_DESK, name="renamed")),
    "forget_machine": lambda store, owner: store.forget_machine(owner, MACHINE),
    "delete": lambda store, owner: store.delete(owner, ["ses_idle", "run_lone"]),
    "rewrite_requests": lambda store, owner: store.rewrite_requests(owner, lambda text: text.replace(".bin", ".png")),
    "rewrite": lambda store, owner: store.rewrite(owner, "run_done", lambda text: text.replace("needle", "pin")),
}
CALLS = READS | WRITES
