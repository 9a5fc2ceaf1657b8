"""A worktree that starts from its dependency's."""

import sqlite3
from contextlib import closing

import pytest

from tests.capabilities.subagents.files.machine import sh

APART = {"isolation": "worktree", "access": "full"}
GIT = "git -c user.name=t -c user.email=t@example.com"


@pytest.fixture
def home(home):
    sh(home.shop, f"git init -q; echo one > kept.txt; mkdir old; echo a > old/a; git add .; {GIT} commit -qm first")
    home.config["workspaces"]["shop"]["setup"] = ["sh", "-c", "ls > from-setup"]
    return home


async def applied(host, run):
    return sorted(file["path"] for file in (await host.session("apply", sessionId=run["sessionId"]))["files"])


async def test_it_has_the_commits_and_files_of_its_dependency_and_its_apply_brings_them_all(home, host):
    work = f"echo > done.txt; git add done.txt; {GIT} commit -qm second; echo two >> kept.txt; rm -r old; ln -s / old"
    first = await host.begin(f"SAY begun\nWAIT {home.root}/go\nRUN {work}", **APART)
    await host.output_shows(first, "begun")
    second = await host.begin("RUN git log -1 --format=%s | cat - from-setup > seen", dependsOn=first["id"], **APART)
    sh(home.shop, f"echo > users.txt; git add .; {GIT} commit -qm meanwhile")
    (home.root / "go").touch()
    second = await host.settled(second)
    assert [file["path"] for file in second["receipt"]["files"]] == ["seen"]
    assert await applied(host, second) == ["done.txt", "kept.txt", "old", "old/a", "seen"]
    assert (home.shop / "seen").read_text().split()[:3] == ["second", "done.txt", "from-setup"]
    assert (home.shop / "kept.txt").read_text() == "one\ntwo\n"


async def test_work_that_was_applied_is_there_but_is_not_new(home, host):
    first = await host.start("RUN echo two > kept.txt; echo > new.txt", **APART)
    await applied(host, first)
    second = await host.start("RUN test -f new.txt && sed -i s/two/three/ kept.txt", dependsOn=first["id"], **APART)
    assert (await applied(host, second), (home.shop / "kept.txt").read_text()) == (["kept.txt"], "three\n")


async def test_a_chain_can_be_applied_one_session_after_the_other(home, host):
    sh(home.shop, f"seq 20 > long.txt; git add .; {GIT} commit -qm long")
    steps = (
        "echo 1 > new.txt; echo > scratch; echo > plain; rm kept.txt; sed -i 1s/.*/first/ long.txt",
        "echo 2 >> new.txt; rm scratch; echo back > kept.txt",
        "echo 3 >> new.txt; sed -i 1s/.*/third/ long.txt",
    )
    runs = []
    for step in steps:
        runs.append(await host.start(f"RUN {step}", dependsOn=[run["id"] for run in runs[-1:]], **APART))
    whole = await host.session("apply", sessionId=runs[2]["sessionId"], dryRun=True)
    assert [file["path"] for file in whole["files"]] == ["kept.txt", "long.txt", "new.txt", "plain"]

    await applied(host, runs[0])
    await host.session("delete", sessionId=runs[0]["sessionId"])
    sh(home.shop, "echo users >> long.txt")
    diff = (await host.call("get", id=runs[1]["sessionId"], part="diff"))["text"]
    assert "plain" not in diff and "long.txt" not in diff and "\n 1\n+2\n" in diff
    assert await applied(host, runs[1]) == ["kept.txt", "new.txt", "scratch"]
    assert await applied(host, runs[2]) == ["long.txt", "new.txt"]
    result = sh(home.shop, "test ! -e scratch; cat kept.txt new.txt; sed -n '1p;$p' long.txt")
    assert result.split() == ["back", "1", "2", "3", "third", "users"]


async def test_applied_work_that_the_user_has_edited_since_is_no_conflict_for_its_dependant(home, host):
    first = await host.start("RUN echo two > kept.txt; echo new | tee new.txt > undone.txt", **APART)
    second = await host.start("RUN echo > own.txt", dependsOn=first["id"], **APART)
    third = await host.start("RUN echo three > kept.txt", dependsOn=first["id"], **APART)
    await applied(host, first)
    await host.session("delete", sessionId=first["sessionId"])
    sh(home.shop, "echo users | tee kept.txt > new.txt; rm undone.txt")
    assert await applied(host, second) == ["own.txt", "undone.txt"]
    assert sh(home.shop, "cat kept.txt new.txt").split() == ["users", "users"]
    assert "in 'kept.txt'. " in (await host.refusal("apply", sessionId=third["sessionId"]))["message"]


async def test_a_reviewer_is_not_applied_or_discarded_in_its_authors_place(home, host):
    author = await host.start("RUN echo > new.txt", **APART)
    reviewer = await host.start("SAY fine", fromSessionId=author["sessionId"])
    with closing(sqlite3.connect(home.state / "turnlog.db")) as other, other:  # as 0.1.0 stored it
        noted = (
            "UPDATE turnlog_sessions SET record = json_remove(record, '$.guest_of') WHERE record LIKE '%guest_of\":\"%'"
        )
        assert other.execute(noted).rowcount == 1
    for operation, more in (("apply", {}), ("discard", {}), ("commit", {"message": "m"})):
        error = await host.refusal(operation, sessionId=reviewer["sessionId"], **more)
        assert f"works in the worktree of {author['sessionId']}" in error["message"]


async def test_it_says_so_when_it_cannot_start_from_that_work(home, host):
    one, two = [await host.start(f"RUN echo > {name}", **APART) for name in ("one", "two")]
    both = await host.session("start", target="standin", prompt="SAY ok", dependsOn=[one["id"], two["id"]], **APART)
    assert "starts from HEAD, without their changes" in both["next"]
    await host.session("discard", sessionId=one["sessionId"])
    error = (await host.start("SAY never", dependsOn=one["id"], **APART))["error"]
    assert (error["code"], one["sessionId"] in error["message"]) == ("dependency_failed", True)
    assert not any(prompt.endswith("SAY never") for prompt in home.prompts())


@pytest.mark.parametrize("named", [None, "mended", "plan"])
async def test_a_session_that_was_never_sent_still_starts_from_its_dependency_when_resumed(host, named):
    failed = await host.start("RUN echo > theirs\nFAIL 500", **APART)
    unsent, orphan = [await host.start("SAY never", dependsOn=failed["id"], **APART) for _ in range(2)]
    assert unsent["error"]["code"] == "dependency_failed"
    await host.resume(unsent, "SAY never either", dependsOn=(await host.start("FAIL 500"))["id"])
    runs = {"mended": await host.resume(failed, "RUN echo > mended"), "plan": await host.start("SAY a plan")}
    await host.resume(unsent, "RUN echo > own", dependsOn=[runs[named]["id"]] if named else [])
    assert await applied(host, unsent) == ["mended", "own", "theirs"]
    await host.session("discard", sessionId=failed["sessionId"])
    reply = await host.session("resume", sessionId=orphan["sessionId"], prompt="SAY ok")
    assert reply["run"]["status"] == "completed" and "which has none. So it starts from HEAD" in reply["next"]


async def test_a_review_can_be_queued_before_the_worktree_that_it_is_for_exists(home, host):
    blocker = await host.begin(f"WAIT {home.root}/go")
    author = await host.begin("RUN echo apricot > new.txt", dependsOn=blocker["id"], **APART)
    review = {"target": "standin", "prompt": "RUN cat new.txt", "fromSessionId": author["sessionId"], "waitSeconds": 0}
    assert "`dependsOn`" in (await host.refusal("start", **review))["message"]
    reviewer = (await host.session("start", dependsOn=author["id"], **review))["run"]
    (home.root / "go").touch()
    assert (await host.settled(reviewer))["receipt"]["lastCommands"] == [{"command": "cat new.txt", "exitCode": 0}]
    assert ("+apricot" in home.prompts()[-1], home.prompts()[-1].count("## A turn by")) == (True, 1)


async def test_an_authors_queued_turn_waits_for_the_reviewer_in_its_worktree(home, host):
    author = await host.start("SAY done", **APART)
    reviewer = await host.begin(f"SAY begun\nWAIT {home.root}/go", fromSessionId=author["sessionId"])
    await host.output_shows(reviewer, "begun")
    more = await host.session("resume", sessionId=author["sessionId"], prompt="RUN touch a", queue=True, waitSeconds=0)
    assert reviewer["id"] in more["run"]["waitingFor"]
    (home.root / "go").touch()
    assert (await host.settled(more["run"]))["receipt"]["warnings"] == []


async def test_a_reviewer_whose_author_never_got_a_worktree_does_not_work_in_the_workspace(home, host):
    blocker = await host.begin("HANG")
    author = await host.begin("SAY never", dependsOn=blocker["id"], **APART)
    reviewer = await host.begin("SAY never", dependsOn=author["id"], fromSessionId=author["sessionId"])
    await host.session("stop", sessionId=blocker["sessionId"])
    early = await host.resume(await host.settled(reviewer), "RUN echo > stray")
    assert "has not been made" in early["error"]["message"]
    await host.resume(author, "SAY now")
    await host.resume(reviewer, "RUN echo > reviewed")
    assert (sh(home.shop, "git status --short"), await applied(host, author)) == ("", ["reviewed"])


async def test_a_worktree_stays_until_the_turn_that_is_to_start_from_it_has_its_own(home, host):
    first = await host.start("RUN echo > new.txt", **APART)
    await applied(host, first)
    blocker = await host.begin(f"WAIT {home.root}/go")
    second = await host.begin("ASK true", dependsOn=[first["id"], blocker["id"]], isolation="worktree")
    for operation in ("discard", "delete"):
        error = await host.refusal(operation, sessionId=first["sessionId"])
        assert (error["code"], second["id"] in error["message"]) == ("busy", True)
    (home.root / "go").touch()
    assert (await host.settled(second))["status"] == "waiting"
    await host.session("delete", sessionId=first["sessionId"])
