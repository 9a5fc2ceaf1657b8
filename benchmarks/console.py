"""Opening a session's conversation in the console: one of 1,000 turns against one of 10."""

from http.client import HTTPConnection

from tests.support import stores
from turnlog.auth.keys import Key, digest, new_key
from turnlog.auth.owner import LOGIN_AGE, LOGIN_COOKIE
from turnlog.auth.passwords import set_password
from turnlog.capabilities.history.record.recorder import Recorder
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.events import COMPLETED, Called, Said
from turnlog.model.records import Receipt
from turnlog.model.states import CallStatus
from turnlog.server.wiring.stores import opened_store

from . import servers
from .figures import Figure, medians, timed

_SHORT = 10
_CALLS = 5
_ANSWER = "The retry made a **new key** each time.\n\n- It now comes from the order.\n- `test_retry` covers it.\n"


def _session(store, turns):
    """None of its turns changes a file, so looking for its diff goes through all of them."""
    session = stores.a_session(at=store.now())
    for number in range(turns):
        run = stores.start_turn(store, session.id if number else session, at=store.now(), prompt=f"Step {number}")
        store.mark_dispatched(LOCAL_OWNER, run.id, stores.LEASE)
        store.cut_over(LOCAL_OWNER, run.id)
        recorder = Recorder(run, Redactor(), store.now)
        recorder.feed(Said("I will look first.", True))
        for key in map(str, range(_CALLS)):
            command = f"pytest tests/test_{key}.py"
            recorder.feed(Called(key=key, name="Bash", title=command, arguments={"command": command}))
            recorder.feed(Called(key=key, status=CallStatus.COMPLETED, exit_code=0, result="1 passed"))
        recorder.feed(Said(_ANSWER, True))
        store.record(LOCAL_OWNER, [recorder.finish(COMPLETED, Receipt(files=()))])
    return session.id


def figures(bench):
    home, key, long = servers.home_on(bench.folder()), new_key(Key.LOGIN), min(1000, 5 * bench.size.turns)
    with opened_store(home.settings()) as store:
        sessions = [_session(store, turns) for turns in (long, _SHORT)]
        set_password(store.auth, "a password for the benchmark")
        assert store.auth.open_login(digest(key), store.auth.password_hash(), store.now() + LOGIN_AGE)
    with servers.turnlog(home) as server:
        browser = HTTPConnection("127.0.0.1", server.port)

        def read(session_id):
            browser.request("GET", f"/sessions/{session_id}", headers={"Cookie": f"{LOGIN_COOKIE}={key}"})
            assert browser.getresponse().read().count(b"<strong>new key</strong>") == _SHORT

        took, baseline = medians(bench.size.requests, *(lambda each=each: timed(read, each) for each in sessions))
        browser.close()
    yield Figure(f"Opening a conversation of {long:,} turns, against one of {_SHORT}", took, "s", baseline, 2)
