"""The requests that are timed. Each case is asked in turn with each of its sets of arguments."""

import random
from dataclasses import dataclass

from turnlog.capabilities.history.query.cursors import Cursors
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.clock import DAY, rfc3339

from .history import END, RARE, RARE_PATH, RARE_TOOL, RARE_WORD, STEP, run_id
from .text import STEM, vocabulary

LIST, GET, CALLS = "`list`", "`get`", "`listToolCalls`"
WORD, WORDS, GROUPS = "`query`, one word", "`query`, two words", "`groupBy` over 30 days"
TRANSCRIPT, PREFIX = "A page of a transcript", "`query` by prefix"
CALL_GROUPS = "Tool calls grouped over 30 days"
_SAMPLES = 25


@dataclass(frozen=True)
class Case:
    kind: str
    name: str
    tool: str
    arguments: list
    finds_none: bool = False


def _deep(walk, at):
    return Cursors(LOCAL_OWNER, f"{walk} desc").write((at, "~"))


def _lists(early):
    def case(name=None, /, **arguments):
        return Case(LIST, name, "list", [arguments]) if name else _named(LIST, "list", arguments)

    common = {"status": "completed", "trigger": "subagent", "name": "search", "provider": "claude"}
    common |= {"workspace": "shop", "client": "ChatGPT", "path": "src/module1.py", "hadInteraction": False}
    common |= {"neededUser": False}
    rare = {name: RARE[name] for name in ("trigger", "name", "provider", "workspace", "client")}
    rare |= {"status": "cancelled", "path": RARE_PATH, "hadInteraction": True, "neededUser": True}
    return [
        case(),
        *(case(**{name: value}) for values in (common, rare) for name, value in values.items()),
        case("sessionId", sessionId=RARE["session_id"]),
        case("callerRunId", callerRunId=RARE["caller_run_id"]),
        case("conversationId", conversationId=RARE["conversation_id"]),
        case("since", since=rfc3339(END - 7 * DAY)),
        case("until", until=rfc3339(early)),
        case(order="asc"),
        case(provider="claude", workspace="shop"),
        case(status="failed", provider="codex"),
        case(status=["completed", "failed"], client="ChatGPT"),
        case(workspace="shop", path="src"),
        case("provider and since", provider="codex", since=rfc3339(END - 7 * DAY)),
        case("a deep page", cursor=_deep("runs", early)),
    ]


def _named(kind, tool, arguments):
    shown = {name: "+".join(value) if isinstance(value, list) else value for name, value in arguments.items()}
    return Case(kind, " ".join(f"{name}={value}" for name, value in shown.items()) or "no filter", tool, [arguments])


def _calls(early, ids):
    filters = [{}, {"name": "Bash"}, {"name": RARE_TOOL}, {"kind": "execute"}, {"kind": "fetch"}]
    filters += [{"status": "completed"}, {"status": "denied"}, {"path": "src/module1.py"}, {"path": RARE_PATH}]
    filters += [{"name": "Bash", "status": "failed"}, {"kind": "edit", "path": "src/module1.py"}]
    filters += [{"workspace": "shop"}, {"workspace": RARE["workspace"]}, {"provider": "pi"}]
    named = {
        "runId": [{"runId": each} for each in ids],
        "sessionId": [{"sessionId": RARE["session_id"]}],
        "since": [{"since": rfc3339(END - 7 * DAY)}],
        "until": [{"until": rfc3339(early)}],
        "a deep page": [{"cursor": _deep("calls", early)}],
    }
    return [
        *(_named(CALLS, "listToolCalls", each) for each in filters),
        *(Case(CALLS, name, "listToolCalls", arguments) for name, arguments in named.items()),
    ]


def _searches():
    words = vocabulary()
    common, usual, other = "error", words[300], words[301]
    queries = {
        WORD: {"common": common, "middling": usual, "rare": RARE_WORD},
        WORDS: {"common": f"{common} test", "middling": f"{usual} {other}", "common and rare": f"the {RARE_WORD}"},
    }
    return [
        Case(kind, f"{name}, in {tool}", tool, [{"query": query}])
        for kind, named in queries.items()
        for name, query in named.items()
        for tool in ("list", "listToolCalls")
    ]


def _prefixes():
    """Three letters are the fewest that match by prefix, and `the` stands for the most text."""
    words = vocabulary()
    queries = {"common": "err", "commonest": "the", "middling": words[300][:4], "rare": RARE_WORD[:4]}
    queries |= {"two words": f"ret {words[301][:4]}", "of 500 words": STEM}
    return [
        Case(PREFIX, f"{name}, in {tool}", tool, [{"query": query, "match": "prefix"}])
        for name, query in queries.items()
        for tool in ("list", "listToolCalls")
    ]


def cases(runs, wire):
    """The same cases for a history of any size. Those with ids draw them from all of it."""
    early = END - runs * STEP * 9 // 10
    ids = [run_id(age) for age in random.Random(0).sample(range(runs), _SAMPLES)]
    calls = [wire.call("listToolCalls", runId=each)["toolCalls"][0]["id"] for each in ids]
    sessions = [row["sessionId"] for row in wire.call("get", ids=ids, maxChars=100_000)["runs"] if "sessionId" in row]
    month = rfc3339(END - 30 * DAY)
    return [
        *_lists(early),
        Case(LIST, "common values that never meet", "list", [{"trigger": "import", "client": "ChatGPT"}], True),
        Case(GET, "a run", "get", [{"id": each} for each in ids]),
        Case(GET, "a tool call", "get", [{"id": each} for each in calls]),
        Case(GET, "a result", "get", [{"id": each, "part": "result"} for each in ids]),
        Case(GET, "a session", "get", [{"id": RARE["session_id"]}]),
        Case(GET, "20 runs", "get", [{"ids": ids[:20]}]),
        *_calls(early, ids),
        Case(CALLS, "common values that never meet", "listToolCalls", [{"name": "Bash", "kind": "edit"}], True),
        *_searches(),
        *_prefixes(),
        Case(TRANSCRIPT, "a run", "get", [{"id": each, "part": "transcript"} for each in ids]),
        Case(TRANSCRIPT, "a session", "get", [{"id": each, "part": "transcript"} for each in sessions]),
        *(Case(GROUPS, by, "list", [{"groupBy": by, "since": month}]) for by in ("provider", "workspace", "day")),
        *(
            Case(CALL_GROUPS, by, "listToolCalls", [{"groupBy": by, "since": month}])
            for by in ("program", "name", "path")
        ),
    ]
