"""A month of believable history, for screenshots and for checking every page's layout and accessibility."""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

from tests.support import stores
from turnlog.auth.tokens import create_token
from turnlog.capabilities.history.record.receipts import receipt_of
from turnlog.capabilities.history.record.recorder import Recorder, title_of
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import ALL_SCOPES, Scope
from turnlog.model.clock import DAY, HOUR, MINUTE, SECOND
from turnlog.model.errors import Code, Failure
from turnlog.model.events import COMPLETED, Asked, Called, Outcome, Reported, Said
from turnlog.model.records import (
    Ask,
    AskKind,
    Change,
    Check,
    Context,
    FileChange,
    Part,
    ToolKind,
    Usage,
    Verdict,
    Worktree,
    verdict_of,
)
from turnlog.model.states import CallStatus, RunStatus

PROMPT = "Checkout charges twice on a timeout. Fix it and add a test."
ANSWER = """The retry in `charge()` made a **new idempotency key** on each attempt, so a timeout after a \
successful charge billed the card again.

- The key now comes from the order, and is the same on every attempt.
- `test_timeout_charges_once` fails without the fix.

All tests pass."""
PATCH = """diff --git a/shop/payments.py b/shop/payments.py
index 3f1c2aa..9be07d1 100644
--- a/shop/payments.py
+++ b/shop/payments.py
@@ -41,8 +41,8 @@ class Gateway:
     def charge(self, order: Order) -> Charge:
+        key = f"order-{order.id}"
         for attempt in range(ATTEMPTS):
             try:
-                key = uuid4().hex
                 return self._api.charge(order.total, idempotency_key=key)
             except Timeout:
                 sleep(2**attempt)
         raise PaymentFailed(order.id)
diff --git a/tests/test_retry.py b/tests/test_retry.py
new file mode 100644
index 0000000..5d2e8c4
--- /dev/null
+++ b/tests/test_retry.py
@@ -0,0 +1,4 @@
+def test_timeout_charges_once(gateway, api, order):
+    api.time_out_after_charging(times=1)
+    gateway.charge(order)
+    assert len(api.charges) == 1
"""
FILES = (FileChange("shop/payments.py", Change.MODIFIED, 1, 1), FileChange("tests/test_retry.py", Change.ADDED, 4, 0))
FAILING = "FAILED tests/test_refunds.py::test_partial - KeyError\n1 failed, 212 passed"
# Tool, title, milliseconds, exit code, result.
CALLS = (
    ("Grep", "idempotency_key", 140, None, "shop/payments.py:45"),
    ("Read", "shop/payments.py", 30, None, "class Gateway: ..."),
    ("Write", "tests/test_retry.py", 25, None, "Created."),
    ("Edit", "shop/payments.py", 18, None, "Edited."),
    ("Bash", "pytest tests/test_retry.py -q", 2300, 0, "1 passed in 0.41s"),
    ("Bash", "pytest -q", 41_000, 1, FAILING),
)
# Name, command, exit code, output.
CHECKS = (("tests", "pytest -q", 1, FAILING), ("lint", "ruff check", 0, None))
TASKS = (
    "Add pagination to the orders endpoint",
    "Why is the search page slow for large catalogues?",
    "Replace moment.js with Intl.DateTimeFormat",
    "Review the migration that splits the address table",
    "Fix the flaky inventory test",
    "Write the release notes for 2.4",
    "Remove the unused coupon feature flag",
)
MODELS = {"claude": "claude-sonnet-4-5", "codex": "gpt-5-codex", "gemini": "gemini-2.5-pro", "opencode": "qwen3-coder"}
LIMITED = Failure(Code.PROVIDER_RATE_LIMITED, "The usage limit of your plan is reached.")


def play(store, prompt, ago, provider="claude", session=None, *, calls=(), events=(), ends=COMPLETED, **more):
    """A turn through the real recorder. It is another machine's, so that no supervisor takes it for lost."""
    at, title, files = store.now() - ago, title_of(prompt), more.pop("files", ())
    checks = more.pop("checks", ())
    session = session or stores.a_session(
        at=at, provider=provider, title=title, workspace=more.pop("workspace", "shop")
    )
    fields = {"title": title, "provider": provider, "model": MODELS[provider], "client": more.pop("client", "ChatGPT")}
    with_clock, store.now = store.now, lambda: at
    run = stores.start_turn(store, session, at=at, prompt=prompt, run=fields, **more)
    store.mark_dispatched(stores.OWNER, run.id, stores.LEASE)
    store.cut_over(stores.OWNER, run.id)
    store.now = with_clock
    recorder = Recorder(run, Redactor(), lambda: at)
    recorder.note(context=Context.NATIVE if run.parent_run_id else Context.FRESH)
    for key, (name, what, took, code, result) in enumerate(calls):
        kind, arguments = (ToolKind.EXECUTE, {"command": what}) if name == "Bash" else (ToolKind.OTHER, {"path": what})
        at += 9 * SECOND
        recorder.feed(Called(key=str(key), name=name, kind=kind, title=what, arguments=arguments))
        if took:
            at += took
            recorder.feed(Called(key=str(key), status=CallStatus.COMPLETED, exit_code=code, result=result))
    for event in events:
        recorder.feed(event)
    if files:
        recorder.add_part(Part.DIFF, PATCH)
        recorder.add_part(Part.SESSION_DIFF, PATCH)
        recorder.note(resume_command="cd ~/src/shop && claude --resume 7b0e4c52-9d1a-4f6e-8a37-c2d95e10b4f8")
    receipt = replace(receipt_of(recorder.calls, Counter(recorder.ended_calls)), files=files)
    receipt = replace(receipt, checks=tuple(_check(recorder, *each) for each in checks))
    last = recorder.finish(ends, receipt, at + 12 * SECOND) if ends else recorder.drain()
    store.record(stores.OWNER, [replace(last, end=last.end and replace(last.end, verdict=verdict_of(receipt.checks)))])
    return run


def _check(recorder, name, command, code, output):
    recorder.feed(Called(key=name, name="check", kind=ToolKind.EXECUTE, title=command, check=True))
    recorder.feed(Called(key=name, status=CallStatus.COMPLETED, exit_code=code, result=output))
    status = Verdict.FAILED if code else Verdict.PASSED
    return Check(name=name, status=status, exit_code=code, call_id=recorder.call(name).id, output=output)


def _month(store):
    dice, runs = random.Random(7), []
    for day in range(30):
        for _ in range(dice.randint(0, 2) if day % 7 in (4, 5) else dice.randint(4, 11)):
            provider = dice.choices(list(MODELS), (8, 5, 2, 1))[0]
            tokens = dice.randint(40_000, 900_000)
            cost = tokens / 1e6 * 1.4 if provider in ("claude", "opencode") else None
            imported = dice.random() < 0.3
            runs.append(
                stores.whole_run(
                    at=store.now() - day * DAY - dice.randint(3 * HOUR, 8 * HOUR),
                    took=dice.randint(20 * SECOND, 9 * MINUTE),
                    trigger="import" if imported else "subagent",
                    title=dice.choice(TASKS),
                    provider=provider,
                    workspace=dice.choice(("shop", "shop", "storefront")),
                    client=None if imported else dice.choice(("ChatGPT", "Claude", "console")),
                    usage=Usage(tokens, tokens // 2, tokens // 40, cost),
                    end={"status": RunStatus.FAILED, "error": LIMITED} if dice.random() < 0.09 else None,
                )
            )
    store.record(stores.OWNER, runs)


def _tool_calls(store):
    dice, runs = random.Random(7), []
    for _ in range(60):
        server, tool, took = dice.choice(
            (("github", "search_issues", 900), ("github", "get_file", 300), ("memory", "read_graph", 9))
        )
        runs.append(
            stores.whole_run(
                at=store.now() - dice.randint(2 * HOUR, 6 * DAY),
                took=dice.randint(took // 3, took),
                server=server,
                name=tool,
                client="claude-code",
                end={"status": RunStatus.FAILED} if dice.random() < took / 5000 else None,
            )
        )
    store.record(stores.OWNER, runs)


def fill(store):
    """Returns the runs that are worth a look."""
    _month(store)
    _tool_calls(store)
    create_token(store, "nightly-review", {Scope.HISTORY_READ, Scope.AGENTS_READ})
    for _ in range(2):
        create_token(store, "laptop", ALL_SCOPES)
    allowed = stores.an_answer(at=store.now() - HOUR, decided_by="console")
    tests = Asked(key="a", ask=Ask(kind=AskKind.PERMISSION, title="pytest -q", command="pytest -q"), answer=allowed)
    told = (tests, Said(ANSWER, True), Reported(usage=Usage(184_220, 151_040, 3_912, 0.31)))
    done = play(store, PROMPT, 95 * MINUTE, calls=CALLS, events=told, files=FILES, checks=CHECKS)
    session = done.session_id
    tree = Worktree("/home/you/.local/state/turnlog/worktrees/7f3a", "turnlog/checkout-charges-twice", "4be91c07d2" * 4)
    store.set_worktree(stores.OWNER, session, tree)
    side = play(store, "Try a lock on the order instead", 80 * MINUTE, session=session, calls=CALLS[:4])
    play(store, "Does that lock hold across two workers?", 70 * MINUTE, session=session, calls=CALLS[:2])
    branch = {"branch_from": done.id, "expected_revision": 3, "ends": Outcome.failed(LIMITED)}
    failed = play(store, "test_partial still fails. Fix that too.", 50 * MINUTE, session=session, **branch)
    fixed = (Said("`test_partial` read a key that refunds no longer have. It passes now.", True),)
    play(store, "Take over, and fix test_partial", 40 * MINUTE, "codex", session, calls=CALLS[1:5], events=fixed)
    rival = (Said("I made `charge()` give up after one timeout, so it **cannot** charge twice.", True),)
    play(store, PROMPT, 94 * MINUTE, "codex", calls=CALLS[:3], events=rival, files=FILES)

    build = (*CALLS[:2], ("Bash", "npm run build", None, None, None))
    live = play(store, "Upgrade the storefront to Vite 7", 3 * MINUTE, "codex", calls=build, ends=None, client="Claude")
    command = "alembic upgrade head && pytest tests/test_orders.py -q"
    asks = [Asked(key="a", ask=Ask(kind=AskKind.PERMISSION, title=command, command=command))]
    task = "Add an index on orders.customer_id, with a migration"
    waiting = play(store, task, 6 * MINUTE, calls=CALLS[:4], events=asks, ends=None)
    question = Ask(kind=AskKind.QUESTION, title="Keep the old URLs working?", options=("Redirect them", "Drop them"))
    edit = Ask(
        kind=AskKind.PERMISSION, title="Edit ../billing/payments.py", diff=PATCH.split("\n", 4)[4].split("diff")[0]
    )
    asks = [Asked(key="q", ask=question), Asked(key="e", ask=edit)]
    asking = play(store, "Move the product pages to /catalogue", 14 * MINUTE, "gemini", events=asks, ends=None)
    return SimpleNamespace(done=done, side=side, failed=failed, live=live, waiting=waiting, asking=asking)


def pages(runs):
    """The address of each kind of page, by name."""
    done = f"/runs/{runs.done.id}"
    return {
        "runs": "/",
        "run": done,
        **{name: f"/runs/{getattr(runs, name).id}" for name in ("waiting", "asking", "live", "failed")},
        "calls": f"{done}/calls",
        "diff": f"{done}/diff",
        "output": f"{done}/text/output",
        "session": f"/sessions/{runs.done.session_id}",
        "branch": f"/sessions/{runs.done.session_id}?turn={runs.side.id}",
        "asked": f"/sessions/{runs.waiting.session_id}",
        "compare": f"/sessions/{runs.done.session_id}/compare",
        "new": "/new",
        "usage": "/usage",
        "server": "/usage?server=github",
        "status": "/status",
        "search": "/?query=charg+twice&days=30&path=shop&client=ChatGPT",
        "no-match": "/?query=marzipan",
    }
