"""The ordinary life of a session, on the stand-in agent."""


async def test_a_turn_is_recorded_with_its_answer_calls_usage_and_receipt(home, host):
    reply = await host.session("start", target="standin", prompt="RUN echo hi > made.txt\nRUN exit 3\nSAY done")
    run = await host.settled(reply["run"])

    assert reply["replayed"] is False
    assert (run["status"], run["result"], run["context"], run["access"]) == ("completed", "done", "fresh", "edit")
    assert run["usage"] == {"inputTokens": 100, "cachedTokens": 40, "outputTokens": 20}
    assert [file["path"] for file in run["receipt"]["files"]] == ["made.txt"]
    assert run["receipt"]["lastCommands"][-1] == {"command": "exit 3", "exitCode": 3}
    session = (await host.session("status", sessionId=run["sessionId"]))["session"]
    assert (session["status"], session["revision"], session["activeRunId"]) == ("idle", 1, run["id"])
    assert home.processes() == []
