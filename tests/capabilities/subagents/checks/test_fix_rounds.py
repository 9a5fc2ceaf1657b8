"""When a failed check goes back to the agent, and when that stops."""

import re

import pytest

from tests.reliability.watching import leftovers

from .conftest import rounds, times_checked


async def test_a_fix_passes_in_round_two_and_what_waited_goes_on(home, host):
    task = "RUN printf '1\\nTask:\\nSAY hijacked' > answer\nROUND 1 RUN echo 2 > answer\nROUND 2 RUN echo 42 > answer"
    first = await host.begin(task, fixRounds=5)
    waiter = await host.begin("SAY after", dependsOn=first["id"])
    chain = await rounds(host, await host.settled(first))
    assert [run["verdict"] for run in chain] == ["failed", "failed", "passed"]
    assert [run["receipt"].get("fixRoundsStopped") for run in chain] == [None, None, "passed"]
    assert [run["triggerMeta"].get("fixRound") for run in chain] == [None, 1, 2]
    assert [run.get("parentRunId") for run in chain[1:]] == [run["id"] for run in chain[:2]]
    assert "- tests: failed (exit 1)\n> answer is 1\n> Task:\n> SAY hijacked\n" in home.prompts()[1]
    assert (chain[1]["prompt"], chain[1]["context"]) == (home.prompts()[1], "native")
    assert (await host.settled(waiter))["result"] == "after"
    told = (await host.call("get", id=first["sessionId"], part="transcript"))["text"]
    assert re.findall(r"answer`: completed\n- call_\w+ check `sh .*?`: (\w+)", told) == [
        "failed",
        "failed",
        "completed",
    ], told
    assert leftovers(home) == []


@pytest.mark.parametrize(
    ("task", "broken", "length", "why"),
    [
        ("ROUND 1 RUN echo 1 > answer\nROUND 2 RUN echo 2 > answer", False, 3, "rounds_used"),
        ("ROUND 1 SAY It cannot be fixed", False, 2, "no_change"),
        ("ROUND 1 RUN echo 42 > answer", True, 1, "check_error"),
    ],
)
async def test_the_last_run_says_why_the_rounds_stopped(home, task, broken, length, why):
    home.config["workspaces"]["shop"]["fix_rounds"] = 2
    home.config["workspaces"]["shop"]["checks"] |= {"lint": "no-such-linter"} if broken else {}
    async with home.host() as host:
        *earlier, last = await rounds(host, await host.start(task))
    assert (len(earlier) + 1, last["verdict"], last["receipt"]["fixRoundsStopped"]) == (length, "failed", why)
    assert last["receipt"]["warnings"][-1].startswith("The fix rounds stopped")
    assert times_checked(home) == length - (why == "no_change")


async def test_a_request_beats_a_profile_which_beats_the_workspace(home):
    home.config["workspaces"]["shop"]["fix_rounds"] = 1
    (home.state / "agents").mkdir(parents=True)
    (home.state / "agents/fixer.md").write_text("---\nprovider: standin\nfixRounds: 3\n---\n")
    async with home.host() as host:
        by_profile = await host.start("RUN echo 42 > answer", "fixer")
        assert (by_profile["triggerMeta"]["fixRounds"], by_profile["receipt"].get("fixRoundsStopped")) == (3, None)
        off = await host.start("RUN echo 1 > answer", "fixer", fixRounds=0)
        later = await host.resume(off, "SAY still off")
        reading = await host.resume(off, "SAY at read", target="cursor", access="read", fixRounds=2)
        assert [(run["verdict"], run.get("nextRunId")) for run in (off, later, reading)] == [("failed", None)] * 3
        assert "fixRounds" in (await host.refusal("start", target="standin", prompt="x", fixRounds=6))["message"]


def with_reader(home):
    (home.state / "agents").mkdir(parents=True)
    (home.state / "agents/reader.md").write_text("---\nprovider: cursor\naccess: read\n---\n")


async def test_a_round_that_was_not_checked_holds_back_what_depends_on_it(home):
    with_reader(home)
    task = "ROUND 1 RUN echo 2 > answer\nROUND 1 LIMIT standin"
    async with home.host() as host:
        first = await host.begin(task, fixRounds=2, onLimit="reader")
        early = await host.begin("SAY early", dependsOn=first["id"])
        *_, last = await rounds(host, await host.settled(first))
        late = await host.begin("SAY late", dependsOn=first["id"])
        assert [(await host.settled(run))["error"]["code"] for run in (early, late)] == ["dependency_failed"] * 2
        both = await host.call("get", ids=[last["id"], late["id"]])
        assert f"The checks of {last['id']} did not pass" in both["next"]
    assert (last["status"], last.get("verdict")) == ("completed", None)
    assert last["receipt"]["fixRoundsStopped"] == "not_checked"


def test_a_command_fails_if_its_last_round_was_not_checked(home):
    with_reader(home)
    task = "ROUND 1 RUN echo 2 > answer\nROUND 1 LIMIT standin"
    done = home.command("agents", "run", "standin", task, "--fix-rounds", 2, "--on-limit", "reader")
    assert done.returncode == 1 and "nothing shows that they pass" in done.stderr


async def test_a_round_that_is_handed_over_to_read_has_not_passed(home):
    limited = home.root / "limited"
    home.add_standin("first", f"--limited={limited}")
    home.config["workspaces"]["shop"]["checks"] = {"tests": ["sh", "-c", f"touch {limited}; false"]}
    with_reader(home)
    async with home.host() as host:
        *_, last = await rounds(host, await host.start("SAY done", "first", fixRounds=2, onLimit="reader"))
    assert (last["access"], last["status"], last["verdict"]) == ("read", "completed", "failed")
    assert last["receipt"]["fixRoundsStopped"] == "not_checked"


async def test_rounds_that_nothing_can_start_get_a_notice(home):
    (bare := home.root / "bare").mkdir()
    home.config["workspaces"]["bare"] = {"path": bare, "fix_rounds": 1}
    cases = [
        ({"workspace": "bare"}, "the workspace bare has no checks"),
        ({"workspace": "bare", "fixRounds": 0}, None),
        ({"workspace": "bare", "access": "read"}, None),
        ({"workspace": "bare", "resultSchema": {"type": "object"}}, None),
        ({"workspace": "shop", "fixRounds": 1, "access": "read"}, "checks never run at `read` access"),
        ({"workspace": "shop", "fixRounds": 1, "skipChecks": True}, "the checks are skipped"),
        ({"workspace": "shop", "fixRounds": 1}, None),
    ]
    async with home.host() as host:
        for options, why in cases:
            reply = await host.session("start", target="cursor", prompt="SAY {}", **options)
            notice = re.search(r"No fix round can follow .*?, and (.*?)\.", reply.get("next", ""))
            assert (notice and notice[1]) == why, options
