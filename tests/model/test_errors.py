import pytest

from turnlog.model.access import Access, Caller, Scope
from turnlog.model.errors import Code, Failure, TurnlogError, quoted, unknown


def test_only_passing_troubles_are_retryable_by_default():
    retryable = {code for code in Code if TurnlogError(code, "").failure.retryable}
    assert retryable == {"busy", "provider_rate_limited", "storage_unavailable"}


def test_a_failure_survives_being_raised():
    failure = Failure(Code.BUSY, "why", retryable=False, retry_at=5)
    assert TurnlogError.of(failure).failure == failure


def test_a_callers_text_is_quoted_short_and_on_one_line():
    assert quoted("a\n\x1b[0m") == r"'a\n\x1b[0m'"
    assert quoted("x" * 1000, 3) == "'xxx…'"


def test_an_unknown_name_gets_the_nearest_and_a_short_list():
    assert unknown("provider", "CLAUD", ["pi", "claude"]) == (
        "Unknown provider 'CLAUD'. Did you mean 'claude'? Choose from: claude, pi."
    )
    assert unknown("key", "zzz", map(str, range(50))) == unknown("key", "zzz", []) == "Unknown key 'zzz'."


def test_a_missing_scope_is_named():
    caller = Caller("host", "id", scopes=frozenset({Scope.HISTORY_READ}))
    caller.require(Scope.HISTORY_READ, "read")
    with pytest.raises(TurnlogError, match="agents:write to edit") as caught:
        caller.require(Scope.AGENTS_WRITE, "edit")
    assert caught.value.code is Code.FORBIDDEN


def test_access_ranks_from_read_to_full():
    assert Access.READ.rank < Access.EDIT.rank < Access.FULL.rank
