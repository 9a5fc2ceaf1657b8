"""Checking a `resultSchema`, asking for an answer by it, and judging that answer. It all blocks."""

import json
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import from_json

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.advice import Argument
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Json

SCHEMA_CHARS = 32_000
SCHEMA_DEPTH = 40
VALIDATION_SECONDS = 3.0

_NAME = Argument("resultSchema")
_VALIDATOR = Path(__file__).with_name("validator.py")
_PROBLEM_CHARS = 300
_FENCE = re.compile(r"^[ \t]*```\w*[ \t\r]*$", re.MULTILINE)


class _Undecided(Exception):
    """Why the validator came to no end."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Judgement:
    """Its texts are redacted."""

    json_text: str | None = None
    """Set if the answer is valid."""
    redacted: bool = False
    problems: tuple[str, ...] = ()
    undecided: bool = False
    """The problem is not the answer's: it could not be validated."""


def check_size(schema: Json) -> None:
    """Refuse a schema that is too long or too deep. Call it before anything else walks the schema."""
    if _deeper_than(SCHEMA_DEPTH, schema) or len(_compact_json(schema)) > SCHEMA_CHARS:
        most = f" may have at most {SCHEMA_CHARS:,} characters, and be nested {SCHEMA_DEPTH} deep."
        raise TurnlogError(Code.LIMIT_EXCEEDED, "", _NAME, most)


def check_schema(schema: Json) -> None:
    """Refuse one that is too large, is no schema, or refers to anything outside itself."""
    check_size(schema)
    try:
        from_json(json.dumps(schema), allow_inf_nan=False)
        problems = _validated({"schema": schema})
    except (ValueError, _Undecided) as error:
        problems = [str(error)]
    if problems:
        raise TurnlogError(Code.INVALID_REQUEST, "", _NAME, f" cannot be used: {problems[0][:_PROBLEM_CHARS]}.")


def instruction(schema: Json) -> str:
    return (
        "A program will read your answer. When the task is done, answer with one JSON value that fits this JSON "
        "Schema: through the StructuredOutput tool if you have one, and else as your whole last message.\n"
        + _compact_json(schema)
    )


def judge(answer: str | None, schema: Json, redactor: Redactor) -> Judgement:
    """It is the redacted value that is validated, since that is what a caller gets."""
    try:
        text, value = _json_in(answer or "")
    except ValueError as error:
        return Judgement(problems=(f"it is not JSON ({error})" if answer else "there was no answer",))
    stored = redactor.json(value)
    redacted = json.loads(stored) != value
    try:
        problems = _validated({"schema": schema, "answer": stored})
    except _Undecided as error:
        return Judgement(problems=(str(error),), undecided=True)
    if problems:
        return Judgement(problems=tuple(redactor.text(each)[:_PROBLEM_CHARS] for each in problems), redacted=redacted)
    # A repeated key could hide a secret from the value, but not from the text.
    as_written = not redacted and json.loads(text, object_pairs_hook=list) == json.loads(stored, object_pairs_hook=list)
    return Judgement(json_text=text if as_written else stored, redacted=redacted)


def _json_in(answer: str) -> tuple[str, object]:
    """The whole answer, or else its last block of code, since models like to wrap JSON in one."""
    if blocks := _FENCE.split(answer)[1:-1:2]:  # no line of JSON is a fence
        answer = blocks[-1]
    return answer.strip(), from_json(answer.encode(errors="replace"), allow_inf_nan=False)


def _compact_json(schema: Json) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def _deeper_than(depth: int, value: object) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < 0 or any(_deeper_than(depth - 1, each) for each in inner)


def _validated(request: Json) -> list[str]:
    data = json.dumps(request | {"seconds": VALIDATION_SECONDS}).encode()
    try:
        # In a session of its own, a Ctrl-C that is meant for the turn does not reach it.
        done = subprocess.run(
            [sys.executable, "-P", _VALIDATOR], input=data, capture_output=True, start_new_session=True
        )
    except OSError as error:
        raise _Undecided(f"the validator could not be started ({error})") from error
    if done.returncode == -signal.SIGPROF:
        raise _Undecided(f"validating took more than {VALIDATION_SECONDS:g} s")
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _Undecided(f"the validator failed ({last_line.partition(':')[0] or done.returncode})")
    problems: list[str] = json.loads(done.stdout)
    return problems
