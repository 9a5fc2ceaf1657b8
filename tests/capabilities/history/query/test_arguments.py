from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.capabilities.history.asking import refused
from turnlog.capabilities.history.query.arguments import GetArguments, ListArguments
from turnlog.capabilities.history.query.times import find_zone, parse_time

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


NOW = at("2026-03-30T12:00:00Z")


def test_null_and_empty_mean_absent_and_one_value_serves_for_a_list():
    arguments = ListArguments.parse({"status": "failed", "query": "", "limit": None, "name": '["a", ""]', "client": []})
    assert (arguments.status, arguments.query, arguments.limit) == (("failed",), None, 20)
    assert (arguments.name, arguments.client, arguments.max_chars) == (("a",), (), 12_000)


def test_text_that_no_store_can_hold_is_made_storable():
    assert ListArguments.parse({"query": "a\0\ud800", "name": "\0"}).query == "a��"


@pytest.mark.parametrize(
    ("kind", "arguments", "saying"),
    [
        (ListArguments, {"sesionId": "x"}, "Did you mean 'sessionId'?"),
        (ListArguments, {"max_chars": None}, "Did you mean 'maxChars'?"),
        (ListArguments, {"zzz": 1}, "The arguments are: callerRunId, client"),
        (ListArguments, {"status": ["canceled"]}, "Did you mean 'cancelled'? Choose from: cancelled, completed"),
        (ListArguments, {"groupBy": "week"}, "Choose from: client, day"),
        (ListArguments, {"limit": 201}, "`limit` should be less than or equal to 200; got 201."),
        (ListArguments, {"limit": 10**5000}, "`limit`"),
        (ListArguments, {"maxChars": 100_001}, "100000"),
        (ListArguments, {"query": {"a": 1}}, "`query` should be a valid string; got dict."),
        (ListArguments, {"query": "x" * 5000}, "4096"),
        (GetArguments, {"ids": ["x"] * 51}, "at most 50"),
        (ListArguments, {"status": ["wrong"] * 200_000}, "`status` takes at most 50 values."),
        (ListArguments, {"status": "[" + '"wrong",' * 51 + "1]"}, "`status` takes at most 50 values."),
        (GetArguments, {"waitSeconds": 46}, "45"),
        (GetArguments, {"waitSeconds": float("nan")}, "`waitSeconds`"),
        (GetArguments, {"id": "a", "ids": "b"}, "not both"),
        (GetArguments, {"part": "diff"}, "needs the `id`"),
    ],
)
def test_a_wrong_argument_is_told_what_to_change(kind, arguments, saying):
    with refused("invalid_request", saying):
        kind.parse(arguments)


@pytest.mark.parametrize(
    ("text", "end", "expected"),
    [
        ("2026-03-14T09:30:00.123456789z", False, "2026-03-14T09:30:00.123Z"),
        ("2026-03-14 09:30:00-05:00", True, "2026-03-14T14:30:00Z"),
        ("2026-03-14T09:30", False, "2026-03-14T08:30:00Z"),
        ("2026-03-29", False, "2026-03-28T23:00:00Z"),
        ("2026-03-29", True, "2026-03-29T21:59:59.999Z"),  # a day of 23 hours
        ("2h", False, "2026-03-30T10:00:00Z"),
        ("1.5d", True, "2026-03-29T00:00:00Z"),
    ],
)
def test_time_forms(text, end, expected):
    assert parse_time(text, name="since", now=NOW, zone=BERLIN, end=end) == at(expected)


@pytest.mark.parametrize(
    ("text", "saying"),
    [("03/04/2026", "ambiguous"), ("2026-02-30", "no real date"), ("yesterday", "an age (30m"), ("2M", "known form")],
)
def test_other_times_are_refused_with_the_forms_that_work(text, saying):
    with refused("invalid_request", saying):
        parse_time(text, name="since", now=NOW, zone=BERLIN)


@pytest.mark.parametrize("name", ["Mars/Olympus", "../etc/passwd", "Europe"])
def test_an_unknown_zone_is_refused(name):
    with refused("invalid_request", "IANA"):
        find_zone(name)
