"""`respond` with `allow_session` and a `pattern`."""

import pytest
from anyio import to_thread

from tests.support.stores import OWNER, an_answer, an_interaction, finish, start_turn, store, update
from turnlog.capabilities.subagents.approvals.session_patterns import obvious_pattern
from turnlog.model.records import Decision

__all__ = ["store"]


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("pytest -q tests 2>&1 | tail -5", "pytest *"),
        ("cd api && git status && pytest /shop/tests; pytest -x", "pytest *"),
        ("npm test -- --watch=false", "npm test *"),
        ("npm run build", "npm run build *"),
        ("uv run pytest -x", "uv run pytest *"),
        (".venv/bin/python3 -m pytest", ".venv/bin/python3 -m pytest *"),
        ("git commit -m 'Fix it'", "git commit *"),
        ("python manage.py test", "python manage.py *"),
        ("python -c 'print(1)'", None),
        ("make", None),
        ("rm -rf build", None),
        ("uv run sudo ls", None),
        ("X=1 pytest", None),
        ("ruff check && pytest", None),
        ("pytest | tee log", None),
        ("pytest ../other", None),
        ("cat /etc/passwd", None),
        ("pytest > log", None),
    ],
)
def test_the_obvious_pattern_is_the_program_with_its_subcommand(line, pattern):
    assert obvious_pattern(line, "/shop") == pattern


def test_a_pattern_is_stored_with_its_answer_and_redacted_with_it(store):
    run = start_turn(store)
    update(store, run.id, interactions=(an_interaction(run.id, "int_1", grants=("exact",)),))
    store.answer_interaction(OWNER, "int_1", an_answer(Decision.ALLOW_SESSION, pattern="make needle *"))
    assert store.session_grants(OWNER, run.session_id) == {"exact", "pattern:make needle *"}
    finish(store, run.id)
    store.rewrite(OWNER, run.id, lambda text: text.replace("needle", "pin"))
    assert store.get_interaction(OWNER, "int_1").answer.pattern == "make pin *"


async def test_a_pattern_lasts_across_turns_of_that_session_alone_and_stays_in_its_folder(home, host):
    waiting = await host.start("ASK touch a\nASK touch b 2>&1 | wc -l\nSAY done")
    run = await host.respond(waiting, "allow_session", pattern="touch *")
    assert (await host.resume(run, "ASK touch c"))["status"] == run["status"] == "completed"
    assert sorted(path.name for path in home.shop.iterdir()) == ["a", "b", "c"]
    answers = [
        (each.get("pattern"), each["decidedBy"]) for each in (await host.call("get", id=run["id"]))["interactions"]
    ]
    assert answers == [("touch *", "mcp"), (None, "policy")]
    assert (
        (await host.resume(run, "ASK touch ../d"))["status"] == (await host.start("ASK touch d"))["status"] == "waiting"
    )

    again = {"interactionId": waiting["pending"][0]["id"], "decision": "allow_session"}
    await host.session("respond", **again, pattern="touch *")
    assert (await host.refusal("respond", **again, pattern="touch a*"))["code"] == "conflict"


async def test_a_pattern_that_is_wrong_is_refused_and_answers_nothing(host):
    runs = [await host.start(prompt) for prompt in ("ASK touch out/../a", "WRITE ../outside text")]
    command, edit = (run["pending"][0]["id"] for run in runs)
    for asked, decision, pattern, saying in [
        (command, "allow_session", "make *", "does not cover"),
        (command, "allow_session", "touch out/*", "'touch *' would"),
        (command, "allow_session", " ", "does not cover"),
        (command, "allow_session", "touch 'a", "No closing quotation"),
        (command, "allow_session", f"touch * ghp_{'Zq8X' * 9}", "secret"),
        (command, "allow", "touch *", "only with `allow_session`"),
        (edit, "allow_session", "touch *", "no command"),
    ]:
        error = await host.refusal("respond", interactionId=asked, decision=decision, pattern=pattern)
        assert (error["code"], saying in error["message"]) == ("invalid_request", True), error
    assert [(await host.call("get", id=run["id"]))["run"]["status"] for run in runs] == ["waiting"] * 2


async def test_the_command_line_gives_a_pattern_and_shows_it(home, host):
    run = await host.start("ASK touch a\nASK touch b")
    asked = run["pending"][0]["id"]
    answer = ("agents", "respond", asked, "allow_session", "--pattern")
    refused = await to_thread.run_sync(home.command, *answer, "make *")
    assert (refused.returncode, "--pattern 'make *' does not cover 'touch a'" in refused.stderr) == (1, True)
    assert "rest of the session: touch *" in (await to_thread.run_sync(home.command, *answer, "touch *")).stdout
    assert (await host.settled(run | {"status": "running"}))["status"] == "completed"
    assert "touch *" in home.command("show", asked).stdout
