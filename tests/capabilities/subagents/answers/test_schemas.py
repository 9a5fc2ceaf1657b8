"""Which schemas are taken, and which answers pass."""

import json
from functools import reduce

import pytest

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.answers import schemas
from turnlog.capabilities.subagents.answers.schemas import check_schema, judge
from turnlog.model.errors import TurnlogError
from turnlog.model.rewriting import MARK

SECRET = "ghp_" + "a1B2" * 9
COUNT = {"type": "object", "properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "code", "says"),
    [
        ({"description": "x" * 32_000}, "limit_exceeded", "32,000 characters"),
        (reduce(lambda inner, _: {"not": inner}, range(2000), {}), "limit_exceeded", "nested 40 deep"),
        ({"maximum": float("inf")}, "invalid_request", "cannot be used"),
        ({"properties": {"a": {"type": "int"}}}, "invalid_request", "$.properties.a.type: 'int'"),
        ({"pattern": "("}, "invalid_request", "is not a 'regex'"),
        ({"$schema": "my own"}, "invalid_request", "no known draft"),
        ({"items": {"$ref": "#/$defs/missing"}}, "invalid_request", "'#/$defs/missing' leads to no schema"),
    ],
)
def test_a_schema_that_cannot_serve_is_refused_with_the_cause(schema, code, says):
    with pytest.raises(TurnlogError) as refusal:
        check_schema(schema)
    assert refusal.value.code == code
    assert says in refusal.value.message


def test_a_reference_is_never_fetched(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    schema = {"$ref": other.as_uri()}
    with pytest.raises(TurnlogError, match="nothing is fetched"):
        check_schema(schema)
    assert judge("1", schema, Redactor()).undecided


def test_an_older_draft_is_read_by_its_own_rules():
    pair = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}, {"type": "null"}]}
    check_schema(pair)
    assert judge('["a", 1]', pair, Redactor()).problems == ("$[1]: 1 is not of type 'null'",)


def test_the_last_block_of_code_is_the_answer_as_it_was_written():
    answer = 'First:\n```sh\nls\n```\nSo:\n```json\n{"n": 12345678901234567890123, "s": "```"}\n```\nDone.'
    assert judge(answer, COUNT, Redactor()).json_text == '{"n": 12345678901234567890123, "s": "```"}'


@pytest.mark.parametrize("answer", [None, "It is {}", '{"n": NaN}', '{"n": 1} {}', '"\\ud800"', "[" * 10_000])
def test_what_is_not_json_is_a_problem(answer):
    judged = judge(answer, {}, Redactor())
    assert (judged.json_text, len(judged.problems), judged.undecided) == (None, 1, False)


def test_the_redacted_value_is_the_one_that_must_fit():
    answer = json.dumps({"s": SECRET})
    judged = judge(answer, COUNT, Redactor())
    assert (json.loads(judged.json_text), judged.redacted) == ({"s": MARK}, True)
    assert judge(answer, {"properties": {"s": {"pattern": "^ghp"}}}, Redactor()).json_text is None
    assert judge(f'{{"s": "{SECRET}", "s": 1}}', COUNT, Redactor()).json_text == '{"s":1}'


def test_validation_that_would_never_end_is_ended(monkeypatch):
    monkeypatch.setattr(schemas, "VALIDATION_SECONDS", 0.1)
    judged = judge(json.dumps("a" * 100 + "b"), {"pattern": "^(a+)+$"}, Redactor())
    assert (judged.problems, judged.undecided) == (("validating took more than 0.1 s",), True)
    monkeypatch.undo()
    assert judge("1", {"$ref": "#"}, Redactor()).undecided
