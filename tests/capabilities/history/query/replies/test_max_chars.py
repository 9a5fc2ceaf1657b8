"""Whatever is stored, no reply exceeds `maxChars` (the Asker checks each), and paging loses nothing."""

import json
import random

import pytest

from tests.capabilities.history.asking import TESTER, Asker, length
from tests.support.stores import T0, a_call, a_session, an_interaction, finish, start_turn, update
from turnlog.capabilities.history.query.replies.truncation import fit
from turnlog.model.errors import Code, Failure
from turnlog.model.records import Ask, AskKind, Change, CommandRun, FileChange, Part, Receipt, Usage
from turnlog.model.states import RunStatus
from turnlog.model.updates import Append
from turnlog.storage.memory import MemoryStore

ALPHABETS = ["plain text ", '"\\\n', "\x01\x1f", "é日😀", 'a"\x02😀 ']


class Generator(random.Random):
    def text(self, most=6000):
        size = self.choice([1, 40, 51, 150, most // 6, most])
        return "".join(self.choices(self.choice(ALPHABETS), k=size))

    def some(self, make):
        return tuple(make() for _ in range(self.choice([0, 1, 3, 40])))

    def max_chars(self):
        return self.choice([500, self.randint(500, 900), self.randint(900, 4000), 12_000])


def fill(store, chance):
    """Stores a session with odd runs, and gives the true text of each (id, part)."""
    texts, session = {}, a_session(title=chance.text(), profile=chance.text(), resume_command=chance.text())
    for count in range(4):
        fields = {name: chance.text(600) for name in ("title", "name", "client", "conversation_id")}
        prompt, result, output, diff = (chance.text() for _ in range(4))
        meta = {"trigger_meta": {"note": chance.text()}}
        run = start_turn(store, session.id if count else session, at=T0 + count, prompt=prompt, run=fields | meta)
        calls = []
        for _ in range(chance.randint(0, 12)):
            arguments, answer = json.dumps({"text": chance.text(2000)}), chance.text(2000)
            paths = chance.some(lambda: chance.text(300))
            calls.append(a_call(run.id, arguments=arguments, result=answer, title=chance.text(), paths=paths))
        for call in calls[:1]:
            texts |= {(call.call.id, "arguments"): call.arguments, (call.call.id, "result"): call.result}
        ask = Ask(kind=AskKind.PLAN, title=chance.text(), command=chance.text(), diff=diff, options=("a", prompt))
        asked = tuple(an_interaction(run.id, ask=ask) for _ in range(chance.randint(1, 12)))
        appends = (Append(Part.OUTPUT, 0, output), Append(Part.DIFF, 0, diff))
        usage = Usage(2**50, 2**50, 2**50, 1e-7)
        update(store, run.id, calls=tuple(calls), interactions=asked, appends=appends, usage=usage)
        texts |= {(run.id, "prompt"): prompt, (asked[0].id, "diff"): diff}
        if count < 3:
            receipt = Receipt(
                files=chance.some(lambda: FileChange(chance.text(900), Change.ADDED, 1, 2)),
                last_commands=chance.some(lambda: CommandRun(chance.text(900), 1)),
                warnings=chance.some(lambda: chance.text(900)),
            )
            error = Failure(Code.PROVIDER_ERROR, chance.text())
            finish(store, run.id, RunStatus.FAILED, result=result, receipt=receipt, error=error)
            texts |= {(run.id, "result"): result, (run.id, "output"): output, (run.id, "diff"): diff}
    return session.id, texts


@pytest.mark.parametrize("seed", range(15))
async def test_every_reply_fits_and_every_page_leads_to_the_next(seed):
    chance, store = Generator(seed), MemoryStore()
    ask, (session_id, texts) = Asker(store), fill(store, chance)
    runs = await ask.ids(ask.list, "runs", maxChars=100_000)
    calls = await ask.ids(ask.calls, "toolCalls", maxChars=100_000)
    assert len(runs) == 4 and len(calls) == sum(store.get_run("local", run).tool_call_count for run in runs)

    assert await ask.ids(ask.list, "runs", maxChars=chance.max_chars()) == runs
    assert await ask.ids(ask.get, "runs", ids=runs, maxChars=chance.max_chars()) == runs
    assert sorted(await ask.ids(ask.get, "runs", id=session_id, maxChars=chance.max_chars())) == sorted(runs)
    assert await ask.ids(ask.get, "sessions", maxChars=chance.max_chars()) == [session_id]
    assert await ask.ids(ask.calls, "toolCalls", maxChars=chance.max_chars(), limit=chance.randint(1, 30)) == calls
    pages = await ask.pages(ask.list, groupBy="name", maxChars=chance.max_chars())
    assert sum(group["runs"] for page in pages for group in page["groups"]) == 4
    for (subject, part), text in texts.items():
        assert await ask.text(id=subject, part=part, maxChars=chance.max_chars()) == text
        (view,) = [each for each in (await ask.get(id=subject, maxChars=500)).values() if isinstance(each, dict)]
        assert view["id"] == subject and view["status"]
        for view in (await ask.get(id=subject, maxChars=chance.max_chars())).values():
            if isinstance(view, dict) and part == "result" and view.get(part) != text:
                assert view["truncated"] and text.startswith(view.get(part, ""))
    for run_id in runs:
        most, head = chance.max_chars(), {"operation": "resume", "replayed": False}
        reply = await ask.reader.show_turn(TESTER, run_id, wait_seconds=0, max_chars=most, head=head)
        assert length(reply) <= most
        assert (reply["operation"], reply["run"]["id"], reply["session"]["id"]) == ("resume", run_id, session_id)


def test_any_object_can_be_made_to_fit():
    chance = Generator(1)
    names = ["id", "run", "result", "url", "arguments", "toolCalls", "truncated", 'a"\x07', "é" * 90]

    def an_object(depth):
        return {chance.choice(names): a_value(depth) for _ in range(chance.randint(0, 6))}

    def a_value(depth):
        kind = chance.randrange(5 if depth else 3)
        if kind == 4:
            return [a_value(depth - 1) for _ in range(chance.randint(0, 5))]
        return an_object(depth - 1) if kind == 3 else chance.text(900) if kind else chance.choice([None, 2**60, 0.5])

    for _ in range(500):
        reply, max_chars = an_object(3), chance.randint(100, 3000)
        fitted = fit(reply, max_chars)
        assert length(fitted) <= max_chars
        assert fitted is reply if length(reply) <= max_chars else fitted["truncated"] is True
