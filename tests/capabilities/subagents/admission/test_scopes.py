"""The whole table: which scopes may perform which operation on which kind of session."""

from itertools import combinations

import pytest

from tests.support.stores import a_session, an_interaction, finish, start_turn, update, whole_run
from turnlog.capabilities.subagents.admission.arguments import Operation, SessionArguments
from turnlog.model.access import LOCAL_OWNER, Access, Caller, Scope
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.imports import Arrival

ME, OTHER, IMPORTED = "me", "other", None
READ, EDIT, FULL = Access
ENOUGH = {
    READ: {Scope.AGENTS_READ, Scope.AGENTS_WRITE, Scope.AGENTS_APPROVE},
    EDIT: {Scope.AGENTS_WRITE, Scope.AGENTS_APPROVE},
    FULL: {Scope.AGENTS_APPROVE},
}
SESSIONS = [
    # Who started it, and the access of its turns. Then the level whose scope is needed to:
    #                             go on, revert or apply, discard or delete
    (ME, [READ], READ, EDIT, READ),
    (ME, [EDIT], EDIT, EDIT, EDIT),
    (ME, [FULL], FULL, FULL, FULL),
    (ME, [EDIT, READ], READ, EDIT, EDIT),
    (ME, [FULL, READ], READ, FULL, FULL),
    (ME, [READ, FULL, READ], READ, FULL, FULL),
    (ME, [FULL, EDIT], EDIT, FULL, FULL),
    (OTHER, [READ], READ, EDIT, EDIT),
    (OTHER, [EDIT], EDIT, EDIT, EDIT),
    (OTHER, [FULL], FULL, FULL, FULL),
    (OTHER, [EDIT, READ], READ, EDIT, EDIT),
    (OTHER, [FULL, READ], READ, FULL, FULL),
    (IMPORTED, [], READ, EDIT, EDIT),
    (IMPORTED, [READ], READ, EDIT, EDIT),
    (IMPORTED, [FULL, READ], READ, FULL, FULL),
]
SCOPE_SETS = [frozenset(each) for size in range(len(Scope) + 1) for each in combinations(Scope, size)]
LET_THROUGH = TurnlogError(Code.CONFLICT, "It passed every check.")


@pytest.fixture
async def runtime(home):
    home.config["database_url"] = "memory://"
    async with home.host() as host:
        yield host.runtime


def stored_turn(runtime, session, client_id, access, **fields):
    """A live turn. As in 0.1.0, its session keeps no access but that of the latest turn."""
    run = {"access": access, "client_id": client_id, "provider": "standin"}
    return start_turn(runtime.store, session, at=runtime.store.now(), run=run, **fields)


def stored_session(runtime, home, client_id, levels):
    """Its last run, which has an interaction. All turns that continue an import are mine."""
    store = runtime.store
    session = a_session(client_id=client_id, provider="standin", folder=str(home.shop))
    if client_id is IMPORTED:
        whole = whole_run(trigger="import", session_id=session.id)
        store.imports.commit(LOCAL_OWNER, session.machine_id, [Arrival(whole, session, replaces=False)], [], [])
        run, session = whole.opened, session.id
    asked = None
    for access in levels:
        run = stored_turn(runtime, session, client_id or ME, access)
        asked, session = an_interaction(run.id), run.session_id
        update(store, run.id, interactions=(asked,))
        finish(store, run.id)
    return run, asked


async def is_allowed(runtime, scopes, operation, **arguments):
    parsed = SessionArguments.parse({"operation": operation, "waitSeconds": 0, **arguments})
    try:
        await runtime.agents.perform(Caller("app", ME, scopes=scopes), parsed)
    except TurnlogError as error:
        assert error is LET_THROUGH or error.code is Code.FORBIDDEN, error
        return error is LET_THROUGH
    return True


async def test_every_operation_with_every_set_of_scopes_on_every_kind_of_session(home, runtime, monkeypatch):
    def stop_here(*arguments):
        raise LET_THROUGH

    stored = [stored_session(runtime, home, client_id, levels) for client_id, levels, *_ in SESSIONS]
    # Nothing is acted on, so each session serves for every request.
    for step in ("add_job", "answer_interaction"):
        monkeypatch.setattr(runtime.store, step, stop_here)
    for step in ("place", "place_of"):
        monkeypatch.setattr(runtime.catalog, step, stop_here)
    monkeypatch.setattr(runtime.catalog, "machine_id", "mac_desk")
    tried, wrong = set(), []
    for (client_id, levels, go_on, change, destroy), (run, asked) in zip(SESSIONS, stored, strict=True):
        session, own = {"sessionId": run.session_id}, client_id == ME
        # Each with the level that it needs, and whether it needs no `history:read`.
        requests = [
            ("describe", {}, None, True),
            ("list", {}, None, True),
            ("status", session, None, run.client_id == ME),
            *(("start", {"target": "standin", "prompt": "x", "access": level}, level, True) for level in Access),
            ("start", {"target": "standin", "prompt": "x", "fromSessionId": run.session_id}, READ, own),
            ("resume", session | {"prompt": "x"}, go_on, own),
            ("resume", session | {"prompt": "x", "access": FULL}, FULL, own),
            ("stop", session, go_on, own),
            ("revert", {"runId": run.id}, change, own),
            ("apply", session, change, own),
            ("commit", session | {"message": "x"}, change, own),
            ("publish", session | {"message": "x"}, FULL, own),
            ("discard", session, destroy, own),
            ("delete", session, destroy, own),
        ]
        for decision, level in {"deny": go_on, "allow": FULL, "allow_session": FULL}.items() if asked else ():
            requests.append(("respond", {"interactionId": asked.id, "decision": decision}, level, own))
        for scopes in SCOPE_SETS:
            for operation, arguments, level, unseen in requests:
                tried.add(operation)
                expected = (level is None or bool(scopes & ENOUGH[level])) and (unseen or Scope.HISTORY_READ in scopes)
                if await is_allowed(runtime, scopes, operation, **arguments) != expected:
                    wrong.append((client_id, levels, sorted(scopes), operation, arguments))
    assert (wrong, tried) == ([], set(Operation))


async def test_a_turn_at_read_that_waits_behind_a_higher_one_does_not_open_that_one_to_a_reader(runtime):
    first = stored_turn(runtime, a_session(client_id=ME), ME, FULL)
    stored_turn(runtime, first.session_id, ME, READ, interrupt=True)
    assert not await is_allowed(runtime, frozenset(ENOUGH[READ] - ENOUGH[FULL]), "stop", sessionId=first.session_id)


async def test_an_agent_cannot_be_made_to_repeat_another_clients_turn_in_ones_own_session(home, runtime):
    mine, _ = stored_session(runtime, home, ME, [READ])
    finish(runtime.store, stored_turn(runtime, mine.session_id, "another", READ).id)
    scopes = frozenset({Scope.AGENTS_WRITE})
    assert not await is_allowed(runtime, scopes, "resume", sessionId=mine.session_id, prompt="RECALL")
    assert not await is_allowed(runtime, scopes, "start", fromSessionId=mine.session_id, target="standin", prompt="x")


async def test_nor_is_its_reviewer_told_of_such_a_turn(home, runtime):
    low, high = Caller("app", ME, scopes=frozenset({Scope.AGENTS_WRITE})), Caller("other", "other")

    async def turn(caller, operation, prompt, **arguments):
        parsed = SessionArguments.parse({"operation": operation, "prompt": prompt, **arguments})
        return (await runtime.agents.perform(caller, parsed))["session"]["id"]

    author = await turn(low, "start", "SAY mine", target="standin")
    reviewer = await turn(low, "start", "SAY seen", target="standin", fromSessionId=author)
    await turn(low, "resume", "SAY mine too", sessionId=author)
    await turn(high, "resume", "SAY private", sessionId=author)
    await turn(low, "resume", "SAY again", sessionId=reviewer)
    assert "mine too" in home.prompts()[-1] and "private" not in home.prompts()[-1]


async def test_a_refusal_names_the_scope_and_a_reader_deletes_its_own_reading(home, runtime):
    reader = Caller("app", ME, scopes=frozenset({Scope.HISTORY_READ, Scope.AGENTS_READ}))

    async def delete(client_id, levels):
        session_id = stored_session(runtime, home, client_id, levels)[0].session_id
        await runtime.agents.perform(reader, SessionArguments.parse({"operation": "delete", "sessionId": session_id}))
        return runtime.store.get_session(LOCAL_OWNER, session_id)

    with pytest.raises(TurnlogError, match="agents:write to delete a session that it did not start"):
        await delete(IMPORTED, [])
    with pytest.raises(TurnlogError, match="agents:approve to delete a session that has had `full` access"):
        await delete(ME, [FULL, READ])
    assert await delete(ME, [READ]) is None
