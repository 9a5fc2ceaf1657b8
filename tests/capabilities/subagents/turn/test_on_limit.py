"""`onLimit`: who goes on after a usage limit, when, and with what."""

import json

import pytest

from tests.reliability.watching import attachment, leftovers, locked
from tests.support import standin
from turnlog.capabilities.subagents.supervision import supervisor
from turnlog.capabilities.subagents.turn import on_limit
from turnlog.storage.leases import Role

SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture
def home(home):
    for name in ("standin", "second", "third"):
        home.add_standin(name, f"--limited={home.root}/{name}-limit")
    return home


@pytest.fixture
def quick(monkeypatch):
    """Short waits, which only the supervisor's timer can end in time."""
    monkeypatch.setattr(on_limit, "MARGIN", 0)
    monkeypatch.setattr(on_limit, "FIRST_BACK_OFF", 20)
    monkeypatch.setattr(supervisor, "_BUSY_POLL_SECONDS", 600)
    monkeypatch.setattr(supervisor, "_IDLE_POLL_SECONDS", 600)


def limit(home, *names, says="Too many requests"):
    for name in names:
        (home.root / f"{name}-limit").write_text(says)


async def runs_of(host, run):
    """Those of its session, once that is idle."""
    reply = await host.call("get", id=run["sessionId"], waitSeconds=45)
    assert reply["session"]["status"] == "idle"
    return [(await host.call("get", id=each["id"]))["run"] for each in reply["runs"]]


async def following(host, run):
    return (await host.call("get", id=run["nextRunId"]))["run"]


async def test_a_limit_says_whether_its_end_is_known_and_why_it_is_not_retryable(home, host):
    untimed = await host.session("start", target="standin", prompt="RUN true\nFAIL 429")
    error = untimed["run"]["error"]
    assert (error["retryable"], "retryAt" in error) == (False, False)
    assert "Its end is not known" in error["message"] and "onLimit" in untimed["next"]
    assert "Work had begun, so do not repeat the prompt. It said: scripted failure 429" in error["message"]

    limit(home, "second", says="Try again in 5 minutes")
    timed = await host.session("start", target="second", prompt="SAY hi")
    error = timed["run"]["error"]
    assert error["retryable"] and f"Wait until {error['retryAt']}" in timed["next"]
    assert "Resume once it has ended" in error["message"] and "begun" not in error["message"]


async def test_an_agent_that_takes_over_gets_the_whole_task_and_no_secret_stays(home, host):
    limit(home, "standin", "second")
    task = f"Use {SECRET}. {'word ' * 30_000}\nSAY done"
    reply = await host.session(
        "start", target="standin", prompt=task, onLimit=["second", "third"], attachments=[attachment(b"notes")]
    )
    first, second, third = await runs_of(host, reply["run"])
    assert (first["error"]["code"], first["error"]["retryable"]) == ("provider_rate_limited", False)
    assert "Another turn goes on" in first["error"]["message"] and "Resume" not in first["error"]["message"]
    assert (first["nextRunId"], second["nextRunId"]) == (second["id"], third["id"])
    assert f"get with id {second['id']}" in reply["next"]
    assert (third["provider"], third["result"], third["parentRunId"]) == ("third", "done", second["id"])
    [taken] = standin.journal(home.root / "third")
    assert taken["text"].endswith(f"{on_limit.GO_ON}\n\nTask:\n{task}")
    assert [file["name"] for file in taken["attachments"]] == ["notes.txt"]
    assert not [path for path in home.state.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert leftovers(home) == []


async def test_after_a_wait_the_same_agent_is_only_told_to_go_on_before_the_queue(home, host, quick):
    limit(home, "standin", says="Try again in 1.5s")
    first = await host.start("SAY the task", onLimit="wait", attachments=[attachment(b"notes")])
    (home.root / "standin-limit").unlink()
    await host.session("resume", sessionId=first["sessionId"], prompt="SAY queued", queue=True, waitSeconds=0)
    _, second, third = await runs_of(host, first)
    assert second["startedAt"] >= second["notBefore"] == first["error"]["retryAt"]
    assert (second["context"], third["context"], third["result"]) == ("native", "native", "queued")
    sent = [(entry["text"], len(entry["attachments"])) for entry in standin.journal(home.root / "standin")]
    assert sent == [("SAY the task", 1), (on_limit.GO_ON, 0), ("SAY queued", 0)]


async def test_a_turn_that_follows_an_overtaken_one_stays_in_the_clis_own_conversation(home, host, quick):
    first = await host.begin(f"WAIT {home.root}/go\nFAIL 429", onLimit="wait")
    await host.session("resume", sessionId=first["sessionId"], prompt="SAY queued", queue=True, waitSeconds=0)
    (home.root / "go").touch()
    assert [run["status"] for run in await runs_of(host, first)] == ["failed", "completed", "completed"]
    assert (await host.resume(first, "SAY more"))["context"] == "native"


async def test_an_agent_that_has_lost_its_conversation_gets_the_task_again(home, quick):
    home.add_standin("standin", "--no-load", f"--limited={home.root}/standin-limit")
    limit(home, "standin", says="Try again in 1s")
    async with home.host() as host:
        first = await host.start("SAY the task", onLimit="wait")
        (home.root / "standin-limit").unlink()
        assert (await runs_of(host, first))[-1]["result"] == "the task"


async def test_waits_back_off_and_end_and_then_the_next_entry_is_tried(home, host, quick, monkeypatch):
    monkeypatch.setattr(on_limit, "MOST_WAITS", 2)
    limit(home, "standin", "second")
    first = await host.begin("SAY never", onLimit=["wait", "second"])
    dependant = await host.begin("SAY never", dependsOn=first["id"])
    runs = await runs_of(host, first)
    assert [run["provider"] for run in runs] == ["standin"] * 3 + ["second"]
    stored = [host.runtime.store.get_run("local", run["id"]) for run in runs[1:3]]
    assert [run.not_before - run.created_at for run in stored] == [20, 40]
    assert "tried 2 times" in runs[-1]["receipt"]["warnings"][-1] and "nextRunId" not in runs[-1]
    assert runs[-1]["id"] in (await host.settled(dependant))["error"]["message"]


async def test_a_wait_holds_no_slot_is_for_whoever_is_free_first_and_can_be_stopped(home):
    home.config["max_running"] = 1
    limit(home, "standin", says="Try again in 2 hours")
    limit(home, "second", says="Try again in 5 days")
    async with home.host() as host:
        first = await host.start("SAY task", onLimit=["second", "wait"], model="second")
        waiting = await following(host, await host.settled(await following(host, first)))
        assert (waiting["status"], waiting["provider"], waiting["model"]) == ("queued", "standin", "second")
        assert "usage limit of standin" in waiting["waitingFor"] and waiting["notBefore"] > first["error"]["retryAt"]
        assert (await host.start("SAY other", "third", queue=True))["result"] == "other"
        stopped = await host.session("stop", sessionId=first["sessionId"], runId=first["id"])
        assert (stopped["run"]["id"], stopped["run"]["status"]) == (waiting["id"], "cancelled")
    assert leftovers(home) == []


async def test_a_retry_is_judged_by_the_turn_that_continued_its_run(home, host):
    async def ask(operation, **arguments):
        return await host.session(operation, prompt="SAY task", onLimit="second", target="standin", **arguments)

    limit(home, "standin")
    first = (await ask("start"))["run"]
    await runs_of(host, first)
    assert (await ask("start"))["run"]["id"] == first["id"]
    behind = {"sessionId": first["sessionId"], "queue": True, "waitSeconds": 0}
    await runs_of(host, (await ask("resume", **behind))["run"])
    await host.session("resume", prompt="HANG", **behind)
    assert not (await ask("resume", **behind))["replayed"]


async def test_no_wait_lasts_over_a_week(home, host):
    limit(home, "standin", says="Try again in 8 days")
    run = await host.start("SAY task", onLimit="wait")
    assert "nextRunId" not in run and "more than a week" in run["receipt"]["warnings"][-1]


async def test_a_provider_that_has_just_failed_is_shown_and_passed_over_until_it_works(home, host):
    async def limited():
        return {each["name"] for each in (await host.session("describe"))["providers"] if "limitedUntil" in each}

    limit(home, "standin", "second")
    await host.start("SAY task", "second")
    advised = await host.session("start", target="standin", prompt="SAY task")
    assert "target third" in advised["next"] and await limited() == {"standin", "second"}
    handed = await host.start("SAY again", onLimit=["second", "third"])
    assert (await following(host, handed))["provider"] == "third"
    (home.root / "second-limit").unlink()
    await host.start("SAY works", "second")
    assert await limited() == {"standin"}


async def test_the_request_beats_the_profile_which_beats_the_workspace_and_access_never_rises(home):
    home.config["workspaces"]["shop"]["on_limit"] = ["clod", "bold"]
    profiles = {"bold": "provider: second\naccess: full", "careful": "provider: standin\nonLimit: [third, wait]"}
    (home.state / "agents").mkdir(parents=True)
    for name, keys in profiles.items():
        (home.state / f"agents/{name}.md").write_text(f"---\n{keys}\n---\n")
    limit(home, "standin")
    async with home.host() as host:
        reply = await host.session("start", target="standin", prompt="SAY one")
        assert "are skipped: 'clod'" in reply["next"]
        taken = await following(host, await host.settled(reply["run"]))
        assert (taken["provider"], taken["triggerMeta"]["profile"], taken["access"]) == ("second", "bold", "edit")
        assert (await following(host, await host.start("SAY two", "careful")))["provider"] == "third"
        none = await host.start("SAY three", "careful", onLimit=[])
        assert "nextRunId" not in none and "nextRunId" not in await host.resume(none, "SAY inherited")


async def test_a_continuation_shows_while_its_predecessors_end_is_in_the_outbox(home, host):
    first = await host.begin(f"Use {SECRET}\nSAY begun\nWAIT {home.root}/go\nFAIL 429", onLimit="wait")
    await host.output_shows(first, "begun")
    with locked(home):
        (home.root / "go").touch()
        ended = await host.settled(first)
        shown = await host.call("get", id=first["sessionId"])
        assert [run["status"] for run in shown["runs"]] == ["failed", "queued"]
        assert (shown["session"]["status"], shown["session"]["lastRunStatus"]) == ("running", "queued")
        assert (await following(host, ended))["prompt"] == on_limit.GO_ON
        [file] = (home.state / "outbox").iterdir()
        assert SECRET not in file.read_text()
    await host.start("SAY the store is back")
    assert await host.call("get", id=first["sessionId"]) == shown


async def test_a_stdio_server_stays_for_a_hand_over_but_not_for_a_wait(home):
    limit(home, "standin")
    async with home.host(Role.STDIO) as host:
        handed = await host.begin("SAY done", onLimit="second")
        reply = await host.session("start", target="standin", prompt="SAY later", onLimit="wait", waitSeconds=0)
        assert "No `turnlog serve` is running" in reply["next"]
        await host.begin("SAY last", dependsOn=reply["run"]["id"])
        await host.runtime.supervisor.drain()
        assert (await host.call("get", id=handed["sessionId"]))["session"]["lastRunStatus"] == "completed"
        assert (await host.call("list", status="queued"))["total"] == 2


async def test_notify_tells_of_a_chains_end_and_of_a_long_wait_but_not_of_its_steps(home):
    home.config["notify"] = ["sh", "-c", f"cat >> {home.root}/told"]
    limit(home, "standin", says="Try again in 3 hours")
    async with home.host() as host:
        last = first = await host.begin(f"WAIT {home.root}/go", "second")
        for target, prompt in (("standin", "SAY handed over"), ("second", "SAY the end")):
            last = await host.begin(prompt, target, dependsOn=last["id"], onLimit="third")
        broken = await host.begin(f"WAIT {home.root}/go\nFAIL 500", "second")
        cancelled = await host.begin("SAY never", dependsOn=[first["id"], broken["id"]])
        (home.root / "go").touch()
        delayed = await host.start("SAY later", onLimit="wait")
        for run in (last, cancelled):
            await host.settled(run)
        await host.runtime.supervisor.drain()
    events = map(json.loads, (home.root / "told").read_text().splitlines())
    told = {(event["event"], event["run"]["id"]) for event in events}
    assert told == {("ended", last["id"]), ("ended", broken["id"]), ("delayed", delayed["nextRunId"])}
