"""Which fields of each record are free text, for the stores' `rewrite`. Ids, folders and clients' names are not."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from . import words
from .errors import Failure
from .records import Answer, FileChange, Interaction, Json, Part, Receipt, Run, ToolCall
from .turns import Assignee, Job, Turn

Redact = Callable[[str], str]
Chosen = TypeVar("Chosen", Turn, Assignee)

MARK = "[REDACTED]"

_FIELD_CHARS = 1000
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def rewritten_run(run: Run, redact: Redact) -> Run:
    return replace(
        run,
        title=_optional(run.title, redact),
        trigger_meta=_strings(run.trigger_meta, redact),
        model=_optional(run.model, redact),
        activity=_optional(run.activity, redact),
        error=_failure(run.error, redact),
    )


def rewritten_call(call: ToolCall, redact: Redact) -> ToolCall:
    paths = tuple(map(redact, call.paths))
    return replace(call, name=redact(call.name), title=_optional(call.title, redact), paths=paths)


def rewritten_interaction(interaction: Interaction, redact: Redact) -> Interaction:
    ask, answer = interaction.ask, interaction.answer
    return replace(
        interaction,
        ask=replace(
            ask,
            title=redact(ask.title),
            tool=_optional(ask.tool, redact),
            command=_optional(ask.command, redact),
            paths=tuple(map(redact, ask.paths)),
            diff=_optional(ask.diff, redact),
            detail=_optional(ask.detail, redact),
            options=tuple(map(redact, ask.options)),
        ),
        answer=answer and _answer(answer, redact),
    )


def rewritten_receipt(receipt: Receipt, redact: Redact) -> Receipt:
    return replace(
        receipt,
        files=receipt.files and _files(receipt.files, redact),
        last_commands=tuple(replace(each, command=redact(each.command)) for each in receipt.last_commands),
        checks=tuple(
            replace(each, name=redact(each.name), output=_optional(each.output, redact)) for each in receipt.checks
        ),
        warnings=tuple(map(redact, receipt.warnings)),
    )


def rewritten_job(job: Job, redact: Redact) -> Job:
    done = job.result
    if job.file:
        job = replace(job, file=replace(job.file, path=redact(job.file.path)))
    if done and done.page:
        done = replace(done, page=replace(done.page, text=redact(done.page.text)))
    if done:
        statuses = {path: replace(each, branch=_optional(each.branch, redact)) for path, each in done.statuses.items()}
        done = replace(done, statuses=statuses)
        note, error = _optional(done.note, redact), _failure(done.error, redact)
        done = replace(done, files=_files(done.files, redact), note=note, error=error)
        done = replace(done, pushed=tuple(map(redact, done.pushed)), url=_optional(done.url, redact))
        done = replace(done, pushed_to=_optional(done.pushed_to, redact))
    paths, message = tuple(map(redact, job.paths)), _optional(job.message, redact)
    return replace(job, paths=paths, message=message, expected_diff=_optional(job.expected_diff, redact), result=done)


def rewritten_turn(turn: Turn, redact: Redact) -> Turn:
    attachments = (replace(each, name=redact(each.name), mime_type=redact(each.mime_type)) for each in turn.attachments)
    progress = replace(turn.progress, limited=tuple(_settings(each, redact) for each in turn.progress.limited))
    schema = rewritten_schema(turn.result_schema, redact)
    return replace(_settings(turn, redact), attachments=tuple(attachments), progress=progress, result_schema=schema)


def rewritten_schema(schema: Json | None, redact: Redact) -> Json | None:
    return dict(_strings(schema, redact)) if schema else None


def rewritten_part(part: str, text: str, redact: Redact, *, structured: bool = False) -> str:
    """Messages are passed one by one, so that each keeps its place. A `structured` run's result stays JSON."""
    if part == Part.WORDS:
        return words.END.join(each and redact(each) for each in text.split(words.END))
    is_json = part == Part.ARGUMENTS or (structured and part == Part.RESULT)
    return rewritten_arguments(text, redact) if is_json else redact(text)


def rewritten_arguments(text: str, redact: Redact) -> str:
    """A tool call's arguments, value by value, so that they stay JSON. Unchanged ones keep their spelling."""
    try:
        before = json.loads(text)
        after = _strings(before, redact, scalars=True)
        return text if after == before else _compact(after)
    except (ValueError, RecursionError):
        return redact(text)


def _settings(chosen: Chosen, redact: Redact) -> Chosen:
    return replace(chosen, model=_optional(chosen.model, redact), thinking=_optional(chosen.thinking, redact))


def _answer(answer: Answer, redact: Redact) -> Answer:
    return replace(answer, message=_optional(answer.message, redact), pattern=_optional(answer.pattern, redact))


def _files(files: tuple[FileChange, ...], redact: Redact) -> tuple[FileChange, ...]:
    return tuple(replace(file, path=redact(file.path), old_path=_optional(file.old_path, redact)) for file in files)


def _failure(failure: Failure | None, redact: Redact) -> Failure | None:
    return failure and replace(failure, message=redact(failure.message))


def _optional(text: str | None, redact: Redact) -> str | None:
    return None if text is None else redact(text)


def rewritten_number(number: float, redact: Redact) -> float | str:
    """It becomes a text if its digits are a secret."""
    digits = _compact(number)
    return number if (after := redact(digits)) == digits else after


def rewritten_field(name: str, value: object, redact: Redact) -> object:
    """For a pattern that finds a value by its field's name, as in `"pin":"..."`. Each alone is redacted already."""
    if type(value) not in (str, int, float) or len(spelled := _compact(value)) > _FIELD_CHARS:
        return value
    key = f"{_compact(name)}:"
    if (after := redact(key + spelled)) == key + spelled or after == redact(key) + redact(spelled):
        return value
    try:
        return json.loads(after.removeprefix(key)) if after.startswith(key) else MARK
    except ValueError:  # the match took some of the JSON with it
        return MARK


def with_distinct_names(fields: Iterable[tuple[str, object]]) -> dict[str, object]:
    """Names that redaction has made alike are numbered, so that no field is lost."""
    found: dict[str, object] = {}
    repeats = Counter[str]()
    for name, value in fields:
        distinct = name
        while distinct in found:
            repeats[name] += 1
            distinct = f"{name} {repeats[name] + 1}"
        found[distinct] = value
    return found


def _strings(value: Any, redact: Redact, *, scalars: bool = False) -> Any:
    """With `scalars`, numbers and whole fields are looked at too."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list):
        return [_strings(item, redact, scalars=scalars) for item in value]
    if isinstance(value, dict):
        fields = ((redact(name), _strings(item, redact, scalars=scalars)) for name, item in value.items())
        return with_distinct_names(
            (name, rewritten_field(name, item, redact) if scalars else item) for name, item in fields
        )
    return rewritten_number(value, redact) if scalars and type(value) in (int, float) else value
