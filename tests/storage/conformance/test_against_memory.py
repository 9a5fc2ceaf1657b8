"""A state machine that does the same to a store and to the in-memory one, and expects the same of both."""

import itertools
from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.support.contract import contents, outcome
from tests.support.stores import (
    BACKENDS,
    LEASE,
    MACHINE,
    T0,
    a_call,
    a_job,
    a_run,
    a_session,
    an_admission,
    an_answer,
    an_end,
    an_interaction,
    digest_of,
)
from turnlog.model.clock import HOUR, MINUTE
from turnlog.model.errors import Code, Failure
from turnlog.model.queries import CallFilter, CallGroupBy, GroupBy, GroupWindow, RunFilter, Window
from turnlog.model.records import Change, Decision, FileChange, Part, Receipt, Usage, Verdict
from turnlog.model.states import CallStatus, RunStatus
from turnlog.model.turns import ROOT, Continuation, JobKind, JobResult
from turnlog.model.updates import Append, RunUpdate
from turnlog.storage.memory import MemoryStore


def one_of(*values):
    return st.sampled_from(values)


def often_none(strategy):
    return st.one_of(st.none(), strategy)


picks = st.integers(0, 5)
texts = one_of("alpha", "beta Gämma", "src/app.py alpha", "", "数据库 … beta").map(
    lambda text: text.replace("…", "long " * 20_000)
)
queries = one_of(None, "alpha", "beta", "gamma alpha", "数据", "app.py", "omega")
paths = one_of((), ("src/app.py",), ("docs/a.md", "src/b.py"))
usages = one_of(None, Usage(1, 0, 2, 0.1), Usage(5, cost_usd=0.2), Usage(output_tokens=7))
answers = st.builds(an_answer, st.sampled_from(Decision))
leases = one_of(LEASE, LEASE, "lease_other")
ends = st.fixed_dictionaries(
    {
        "status": one_of(RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.CANCELLED),
        "result": often_none(texts),
        "error": one_of(None, Failure(Code.TIMEOUT, "alpha")),
        "verdict": one_of(None, None, Verdict.PASSED, Verdict.FAILED),
        "receipt": one_of(None, Receipt(), Receipt(files=(FileChange("docs/a.md", Change.ADDED),))),
    }
)
changes = st.fixed_dictionaries(
    {
        "pick": picks,
        "calls": st.lists(
            st.fixed_dictionaries(
                {
                    "id": one_of("a", "B"),
                    "status": one_of(CallStatus.RUNNING, CallStatus.COMPLETED, CallStatus.FAILED),
                    "arguments": one_of(None, '{"a":"alpha"}', '{"b":"x\\nbeta"}'),
                    "result": often_none(texts),
                    "paths": paths,
                }
            ),
            max_size=2,
        ),
        "asks": st.lists(st.tuples(one_of("a", "B"), often_none(answers)), max_size=2),
        "appends": st.lists(st.tuples(one_of(Part.OUTPUT, Part.DIFF), one_of(0, 0, -1, 1), texts), max_size=2),
        "usage": usages,
        "end": st.one_of(st.none(), st.none(), ends),
    }
)
BLOBS = (b"one", b"two")


def machine_for(store, clock):
    """Each example is another owner's history, so that they share one database and test its isolation too."""
    examples = itertools.count()

    class AgainstMemory(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            clock.now = T0
            self.owner = f"owner {next(examples)}"
            self.reference = MemoryStore(clock)
            self.numbers = itertools.count()
            self.runs, self.sessions, self.jobs, self.writes = [], [], [], []

        def both(self, method, *arguments, **options):
            expected = outcome(getattr(self.reference, method), self.owner, *arguments, **options)
            assert outcome(getattr(store, method), self.owner, *arguments, **options) == expected
            return expected

        def write(self, method, *arguments):
            self.writes.append((method, *arguments))
            return self.both(method, *arguments)

        def new(self, known, prefix):
            known.append(f"{prefix}_{next(self.numbers):03}")
            return known[-1]

        def recent(self, known, pick):
            return known[-1 - pick % len(known)] if known else "missing"

        def live(self, pick):
            return self.recent([run.id for run in self.reference.live_runs(self.owner)] or self.runs, pick)

        @initialize()
        def begin(self):
            for _ in range(2):
                self.start("alpha", None, None, [], None)
            self.claim(LEASE, 1)

        @rule(step=one_of(1, 1000, 3 * MINUTE, 9 * HOUR))
        def time_passes(self, step):
            clock.now += step

        def admit(self, session, prompt, key, fingerprint, after=(), on_limit=(), **fields):
            depends_on = tuple(self.recent(self.runs, pick) for pick in after)
            run_id = self.new(self.runs, "run")
            admission = an_admission(
                session, run_id, at=clock.now, prompt=prompt, key=key, fingerprint=fingerprint, **fields
            )
            admission = replace(admission, turn=replace(admission.turn, depends_on=depends_on, on_limit=on_limit))
            self.both("replay", admission.submit)
            self.write("admit_turn", admission)

        @rule(
            prompt=texts,
            key=one_of(None, None, "k1", "k2"),
            fingerprint=one_of(None, "f"),
            files=st.lists(one_of(*BLOBS), max_size=2),
            caller=often_none(picks),
        )
        def start(self, prompt, key, fingerprint, files, caller):
            run = {"caller_run_id": None if caller is None else self.live(caller)}
            session = a_session(self.new(self.sessions, "ses"), at=clock.now, title=prompt[:20])
            self.admit(session, prompt, key, fingerprint, files=files, run=run)

        @rule(
            pick=picks,
            key=one_of(None, None, "k1"),
            fingerprint=one_of(None, "f"),
            interrupt=st.booleans(),
            branch=one_of(None, None, ROOT, 0, 1),
            revision=one_of(None, None, 1),
        )
        def resume(self, pick, key, fingerprint, interrupt, branch, revision):
            branch = self.recent(self.runs, branch) if isinstance(branch, int) else branch
            fields = {"interrupt": interrupt, "branch_from": branch, "expected_revision": revision}
            self.admit(self.recent(self.sessions, pick), "beta", key, fingerprint, **fields)

        @rule(pick=often_none(picks), after=st.lists(picks, max_size=2), on_limit=one_of((), ("wait",)))
        def queue(self, pick, after, on_limit):
            session = a_session(self.new(self.sessions, "ses"), at=clock.now) if pick is None else None
            run = {"folder": "/shop", "needs_folder": pick is None}
            self.admit(
                session or self.recent(self.sessions, pick), "gamma", None, None, after, on_limit, queue=True, run=run
            )

        @rule(pick=picks, delay=one_of(None, MINUTE))
        def finish_and_continue(self, pick, delay):
            run = self.reference.get_run(self.owner, self.live(pick))
            if not (run and (turn := self.reference.get_turn(self.owner, run.id))):
                return
            own = {"continues_run_id": run.id, "not_before": delay and clock.now + delay}
            following = an_admission(run.session_id, self.new(self.runs, "run"), at=clock.now, run=own).run
            continuation = Continuation(run=following, turn=turn, prompt="omega")
            end = an_end(RunStatus.FAILED, at=clock.now, continuation=continuation)
            self.write("record", [RunUpdate(run_id=run.id, at=clock.now, end=end)])

        @invariant()
        def nothing_waits_in_vain(self):
            live = {run.id: run for run in self.reference.live_runs(self.owner)}
            assert all(name in live for run in live.values() for name in run.waits_on)
            started = [run.session_id for run in live.values() if run.session_id and run.status is not RunStatus.QUEUED]
            assert len(started) == len(set(started))
            for session_id in self.sessions:
                own = {name for name, run in live.items() if run.session_id == session_id}
                if session := self.reference.get_session(self.owner, session_id):
                    assert session.live_run_id in (own or {None})

        @rule(lease=leases, slots=one_of(4, 1))
        def claim(self, lease, slots):
            self.write("claim_turns", MACHINE, lease, slots)

        @rule(pick=picks, lease=leases)
        def dispatch(self, pick, lease):
            self.write("mark_dispatched", self.live(pick), lease)

        @rule(pick=picks, method=one_of("cut_over", "request_stop"))
        def step(self, pick, method):
            self.write(method, self.live(pick))

        @rule(pick=picks, name=one_of("a", "B"), answer=answers)
        def answer(self, pick, name, answer):
            self.write("answer_interaction", f"int_{self.live(pick)}_{name}", answer)

        def update(self, run_id, change):
            run = self.reference.get_run(self.owner, run_id)
            at = run.created_at if run else clock.now
            appends = []
            for part, shift, text in change["appends"]:
                stored = self.reference.read_part(self.owner, run_id, part, 0, 1 << 30)
                data = stored.data if stored else b""
                # A shift back repeats what is stored, as a retry does. A shift forward leaves a gap.
                append = Append(part, 0, data.decode() + text) if shift < 0 else Append(part, len(data) + shift, text)
                appends += [append] if part not in (each.part for each in appends) else []
            end = change["end"] and an_end(at=clock.now, **change["end"])
            if end and run and run.status is RunStatus.QUEUED:
                end = replace(end, status=RunStatus.FAILED)
            return RunUpdate(
                run_id=run_id,
                at=clock.now,
                calls=tuple(
                    a_call(run_id, at=at, **call | {"id": f"call_{run_id}_{call['id']}"}) for call in change["calls"]
                ),
                interactions=tuple(
                    an_interaction(run_id, f"int_{run_id}_{name}", at=at, grants=(name,), answer=answer)
                    for name, answer in change["asks"]
                ),
                appends=tuple(appends),
                usage=change["usage"],
                end=end,
            )

        @rule(batch=st.lists(changes, min_size=1, max_size=3))
        def record(self, batch):
            self.both("record", [self.update(self.live(change["pick"]), change) for change in batch])

        @rule(pick=picks, end=ends)
        def finish(self, pick, end):
            change = {"calls": [], "asks": [], "appends": [], "usage": None, "end": end}
            self.write("record", [self.update(self.live(pick), change)])

        @rule(session=often_none(picks), prompt=often_none(texts), change=changes)
        def open(self, session, prompt, change):
            session_id = None if session is None else self.recent(self.sessions, session)
            run = a_run(self.new(self.runs, "run"), at=clock.now, session_id=session_id, name="tool")
            self.write("record", [replace(self.update(run.id, change), opened=run, prompt=prompt)])

        @rule(pick=picks, kind=one_of(JobKind.APPLY, JobKind.DISCARD, JobKind.DIFF))
        def add_job(self, pick, kind):
            job = a_job(self.recent(self.sessions, pick), self.new(self.jobs, "job"), kind=kind, at=clock.now)
            self.write("add_job", job)

        @rule(pick=picks, lease=leases, previous=often_none(leases), done=st.booleans())
        def work_on_job(self, pick, lease, previous, done):
            self.write("claim_job", self.recent(self.jobs, pick), lease, previous)
            if done:
                self.write("finish_job", self.recent(self.jobs, pick), JobResult(note=lease))

        @rule(session=picks, run=picks)
        def delete(self, session, run):
            self.both("delete", [self.recent(self.sessions, session), self.recent(self.runs, run)])

        @rule(pick=picks)
        def rewrite(self, pick):
            self.both("rewrite", self.recent(self.runs, pick), lambda text: text.replace("alpha", "omega"))

        @rule(pick=picks)
        def retry(self, pick):
            method, *arguments = self.recent(self.writes, pick)
            if method != "record" or all(self.reference.get_run(self.owner, each.run_id) for each in arguments[0]):
                self.both(method, *arguments)

        @rule(
            query=queries,
            path=one_of(None, None, "src", "docs/a.md"),
            status=st.lists(st.sampled_from(RunStatus), max_size=2),
            descending=st.booleans(),
            after=often_none(picks),
            by=st.sampled_from(GroupBy),
        )
        def ask(self, query, path, status, descending, after, by):
            run = None if after is None else self.reference.get_run(self.owner, self.recent(self.runs, after))
            window = Window(limit=3, descending=descending, after=run and (run.created_at, run.id))
            where = RunFilter(query=query, path=path, status=tuple(status))
            self.both("list_runs", where, window, count=True)
            self.both("group_runs", where, by, ZoneInfo("Asia/Kathmandu"))
            self.both("list_calls", CallFilter(query=query, path=path), window, chars=7)

        def teardown(self):
            assert contents(store, self.owner) == contents(self.reference, self.owner)
            for by in CallGroupBy:
                asked = self.owner, CallFilter(), by, ZoneInfo("Asia/Kathmandu"), GroupWindow(limit=999)
                assert set(store.group_calls(*asked)) == set(self.reference.group_calls(*asked))
            for query in ("alpha", "beta", "omega"):
                self.both("list_runs", RunFilter(query=query), Window(limit=99))
                self.both("list_calls", CallFilter(query=query), Window(limit=99), chars=0)
            for method, names in (
                ("get_job", self.jobs),
                ("session_grants", self.sessions),
                ("get_blob", map(digest_of, BLOBS)),
            ):
                for name in names:
                    self.both(method, name)

    return AgainstMemory


@pytest.mark.parametrize("store", [each for each in BACKENDS if each != "memory"], indirect=True)
def test_a_store_does_as_the_in_memory_one(store, clock):
    run_state_machine_as_test(machine_for(store, clock), settings=settings(max_examples=60, stateful_step_count=40))
