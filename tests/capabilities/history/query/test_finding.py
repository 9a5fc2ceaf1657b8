"""What `query` finds beyond prompts and calls, `match`, and ids."""

from tests.capabilities.history.query.test_transcripts import STORY, play
from tests.support.stores import OWNER, add_run
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.errors import Code, Failure
from turnlog.model.events import Logged, Outcome, Said


async def found(ask, query, **more):
    return [row["id"] for row in (await ask.list(query=query, order="asc", **more))["runs"]]


async def test_words_and_errors_are_found_but_not_logs_and_not_once_they_are_redacted(store, ask):
    rambling = [Said(f"{'and so on ' * 500} thought{number}", new_message=True) for number in range(20)]
    events = (*STORY, *rambling, Said("Bye.", new_message=True), Logged("Traceback zebra", stderr=True))
    play(store, events, Outcome.failed(Failure(Code.TIMEOUT, "The walrus was slow.")))
    for query, snippet in (("look", "I will look first."), ("walrus", "The walrus was slow.")):
        assert [row["snippet"] for row in (await ask.list(query=query))["runs"]] == [snippet]
    assert await found(ask, "thought10 walrus pytest") == ["run_1"]
    assert await found(ask, "zebra") == await found(ask, "retrying") == []

    store.rewrite(OWNER, "run_1", Redactor(["walrus|thought10"]).text)
    assert await found(ask, "walrus") == await found(ask, "thought10") == []
    assert await found(ask, "slow thought11") == ["run_1"]
    store.delete(OWNER, ["ses_1"])
    add_run(store)
    assert await found(ask, "slow") == await found(ask, "look") == []
