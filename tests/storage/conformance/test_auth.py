"""The `AuthStore` contract, on every backend."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.stores import T0
from turnlog.model.access import ALL_SCOPES, Scope
from turnlog.model.clock import DAY, HOUR, MINUTE, SECOND
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.auth import (
    ATTEMPTS_AGE,
    UNUSED_CLIENT_AGE,
    UNUSED_CLIENTS,
    Booking,
    Client,
    ClientKind,
    Connection,
    Credential,
    CredentialKind,
    Pace,
)

PACE = Pace(free=3, shortest=SECOND, longest=4 * SECOND, patience=0)
READ = frozenset({Scope.HISTORY_READ})


@pytest.fixture
def auth(store):
    return store.auth


def a_client(id="app", **fields):
    return Client(id, **{"name": "App", "kind": ClientKind.REGISTERED, "described_at": T0} | fields)


def a_credential(hash, **fields):
    defaults = {"kind": CredentialKind.REFRESH, "client_id": "app", "family": "first", "scopes": ALL_SCOPES}
    return Credential(hash, **defaults | {"expires_at": T0 + DAY} | fields)


def approved(auth, hash="old", **fields):
    credential = a_credential(hash, **fields)
    auth.save_client(a_client(credential.client_id))
    assert auth.approve(credential)
    return credential


def alive(auth, *hashes):
    return [each for each in hashes if auth.credential(each)]


def test_the_first_password_is_kept_unless_replaced(auth):
    assert auth.password_hash() is None
    assert auth.set_password_hash("one", replace=False)
    assert not auth.set_password_hash("two", replace=False)
    assert auth.password_hash() == "one"
    assert auth.set_password_hash("three")
    assert auth.password_hash() == "three"


def test_of_servers_that_start_at_once_one_sets_the_password(auth):
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda name: auth.set_password_hash(name, replace=False), "abcdef"))
    assert won.count(True) == 1
    assert auth.password_hash() == "abcdef"[won.index(True)]


def test_a_login_ends_by_logout_or_age(auth, clock):
    auth.set_password_hash("one")
    assert auth.open_login("phone", "one", T0 + HOUR)
    assert auth.open_login("desk", "one", T0 + HOUR)
    auth.close_login("phone")
    assert (auth.has_login("phone"), auth.has_login("desk")) == (False, True)
    clock.now += HOUR
    assert not auth.has_login("desk")


def test_a_new_password_ends_logins_even_one_in_progress(auth):
    auth.set_password_hash("one")
    auth.open_login("desk", "one", T0 + HOUR)
    auth.set_password_hash("two")
    assert not auth.open_login("late", "one", T0 + HOUR)
    assert not auth.has_login("desk") and not auth.has_login("late")


def test_gaps_double_after_the_free_attempts_and_refusals_are_not_counted(auth, clock):
    assert [auth.book_attempt("a", PACE) for _ in range(3)] == [Booking(True, 0)] * 3
    for gap in (1000, 2000, 4000, 4000):
        assert [auth.book_attempt("a", PACE) for _ in range(2)] == [Booking(False, gap)] * 2
        clock.now += gap
        assert auth.book_attempt("a", PACE) == Booking(True, 0)
    assert auth.book_attempt("b", PACE) == Booking(True, 0)


def test_patient_attempts_queue(auth):
    pace = Pace(free=1, shortest=SECOND, longest=SECOND, patience=2 * SECOND)
    expected = [Booking(True, 0), Booking(True, 1000), Booking(True, 2000), Booking(False, 3000)]
    assert [auth.book_attempt("a", pace) for _ in range(4)] == expected


def test_attempts_at_once_are_all_counted(auth):
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: auth.book_attempt("a", PACE).granted, range(12))) == 3


@pytest.mark.parametrize("by", ["success", "age", "new password"])
def test_attempts_are_forgotten(auth, clock, by):
    for _ in range(3):
        auth.book_attempt("a", PACE)
    {
        "success": lambda: auth.forgive("a"),
        "age": lambda: setattr(clock, "now", T0 + ATTEMPTS_AGE + SECOND),
        "new password": lambda: auth.set_password_hash("two"),
    }[by]()
    assert [auth.book_attempt("a", PACE).granted for _ in range(4)] == [True, True, True, False]


def test_records_come_back_as_they_were_saved(auth):
    client = a_client(name="Zoë's 'app'", redirect_uris=("https://a.example/x?y=1", "cursor://b/c"), secret_hash="s")
    code = a_credential("c", kind=CredentialKind.CODE, resource="r", redirect_uri="u", code_challenge="x", scopes=READ)
    auth.save_client(client)
    assert auth.client("app") == client
    assert auth.approve(code)
    assert auth.credential("c") == (code, replace(client, approved_at=T0))
    assert (auth.client("other"), auth.credential("other")) == (None, None)


def test_describing_a_client_again_keeps_its_approval(auth):
    approved(auth)
    auth.save_client(a_client(name="Renamed", described_at=T0 + 1))
    assert auth.client("app") == a_client(name="Renamed", described_at=T0 + 1, approved_at=T0)
    assert alive(auth, "old") == ["old"]


@pytest.mark.parametrize(
    ("earlier", "later", "left"),
    [
        ("history:read agents:read agents:write agents:approve", "history:read agents:read", None),
        ("history:read agents:approve", "agents:write", None),
        ("agents:read", "history:read agents:approve", "agents:read"),
        ("agents:write", "history:read agents:read agents:write", "agents:write"),
        ("history:read", "agents:write", ""),
    ],
)
def test_an_approval_narrows_that_clients_earlier_credentials_and_never_widens_them(auth, earlier, later, left):
    earlier, later, left = (
        frozenset(map(Scope, each.split())) for each in (earlier, later, later if left is None else left)
    )
    approved(auth, scopes=earlier)
    approved(auth, "others", client_id="other")
    approved(auth, "new", family="second", scopes=later)
    # As from a refresh that read its token before the approval.
    assert auth.exchange("old", [a_credential("issued", scopes=earlier)], grace=0)
    found = [auth.credential(each)[0].scopes for each in ("old", "issued", "new", "others")]
    assert found == [left, left, later, ALL_SCOPES]


def test_only_unused_clients_expire(auth, clock):
    approved(auth)
    auth.save_client(a_client("unused"))
    clock.now += UNUSED_CLIENT_AGE
    assert auth.client("unused") is None
    assert not auth.approve(a_credential("late", client_id="unused"))
    clock.now += 1000 * DAY
    auth.save_client(a_client("newer", described_at=clock()))
    assert auth.client("app")


def test_unused_clients_are_capped_oldest_first(auth):
    approved(auth)
    for number in range(UNUSED_CLIENTS + 2):
        auth.save_client(a_client(f"n{number}", described_at=T0 + number))
    kept = [bool(auth.client(id)) for id in ("app", "n0", "n1", "n2", f"n{UNUSED_CLIENTS + 1}")]
    assert kept == [True, False, False, True, True]


def test_a_credential_expires_unless_it_has_no_end(auth, clock):
    approved(auth, "brief")
    approved(auth, "lasting", expires_at=None)
    clock.now += DAY
    assert alive(auth, "brief", "lasting") == ["lasting"]
    assert not auth.exchange("brief", [a_credential("new", expires_at=None)], grace=0)
    assert alive(auth, "new") == []


def test_reuse_gives_siblings_within_the_grace_and_then_revokes_the_family(auth, clock):
    approved(auth)
    approved(auth, "cousin", family="second")
    assert auth.exchange("old", [a_credential("a")], grace=MINUTE)
    clock.now += MINUTE - 1
    assert auth.exchange("old", [a_credential("b")], grace=MINUTE)
    assert alive(auth, "a", "b") == ["a", "b"]
    clock.now += 1
    assert not auth.exchange("old", [a_credential("c")], grace=MINUTE)
    assert alive(auth, "old", "a", "b", "c", "cousin") == ["cousin"]


def test_a_spent_code_is_remembered_as_long_as_what_it_gave(auth, clock):
    approved(auth, "code", expires_at=T0 + MINUTE)
    assert auth.exchange("code", [a_credential("token")], grace=0)
    clock.now += HOUR
    assert not auth.exchange("code", [a_credential("again")], grace=0)
    assert alive(auth, "token", "again") == []


def test_a_code_that_is_raced_for_leaves_no_token(auth):
    approved(auth, "code")
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda name: auth.exchange("code", [a_credential(name)], grace=0), "abcdef")) == 1
    assert alive(auth, *"abcdef") == []


def test_a_revocation_misses_no_token_that_is_being_issued(auth):
    approved(auth)
    names = [f"n{number}" for number in range(20)]
    with ThreadPoolExecutor(6) as pool:
        for name in names:
            pool.submit(auth.exchange, "old", [a_credential(name)], grace=MINUTE)
            if name == "n10":
                pool.submit(auth.revoke_family, "app", "first")
    assert alive(auth, "old", *names) == []


def test_connections_are_the_clients_with_an_unspent_credential(auth, clock):
    approved(auth, "z1", client_id="z", scopes=READ)
    approved(auth, "z2", client_id="z", scopes=READ | {Scope.AGENTS_READ})
    auth.exchange("z2", [a_credential("z3", client_id="z", scopes=frozenset({Scope.AGENTS_READ}))], grace=0)
    approved(auth, "gone", client_id="expired", expires_at=T0 + 1)
    auth.save_client(a_client("unused"))
    clock.now += 5
    approved(auth)
    auth.exchange("old", [a_credential("new", scopes=READ)], grace=0)
    assert auth.connections() == [
        Connection(a_client("z", approved_at=T0), READ | {Scope.AGENTS_READ}),
        Connection(a_client(approved_at=T0 + 5), READ),
    ]


def test_a_revoked_host_stays_registered_but_a_token_client_goes(auth):
    approved(auth)
    auth.save_client(a_client("script", kind=ClientKind.TOKEN))
    auth.approve(a_credential("token", client_id="script"))
    assert auth.revoke_client("app")
    assert alive(auth, "old", "token") == ["token"]
    assert auth.revoke_client("script")
    assert (bool(auth.client("app")), auth.client("script"), auth.connections()) == (True, None, [])
    assert not auth.revoke_client("app") and not auth.revoke_client("nobody")


def test_a_closed_store_refuses(store, auth):
    store.close()
    with pytest.raises(TurnlogError) as caught:
        auth.password_hash()
    assert caught.value.code is Code.STORAGE_UNAVAILABLE
