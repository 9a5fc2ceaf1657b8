"""Which fields of each record are free text, for the stores' `rewrite`. Ids and what selects rows are not."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .records import Interaction, Receipt, Run, ToolCall

Redact = Callable[[str], str]


def rewritten_run(run: Run, redact: Redact) -> Run:
    return replace(
        run,
        title=_optional(run.title, redact),
        trigger_meta=_strings(run.trigger_meta, redact),
        error=run.error and replace(run.error, message=redact(run.error.message)),
    )


def rewritten_call(call: ToolCall, redact: Redact) -> ToolCall:
    return replace(call, title=_optional(call.title, redact), paths=tuple(map(redact, call.paths)))


def rewritten_interaction(interaction: Interaction, redact: Redact) -> Interaction:
    ask, answer = interaction.ask, interaction.answer
    return replace(
        interaction,
        ask=replace(
            ask,
            title=redact(ask.title),
            command=_optional(ask.command, redact),
            paths=tuple(map(redact, ask.paths)),
            diff=_optional(ask.diff, redact),
            detail=_optional(ask.detail, redact),
            options=tuple(map(redact, ask.options)),
        ),
        answer=answer and replace(answer, message=_optional(answer.message, redact)),
    )


def rewritten_receipt(receipt: Receipt, redact: Redact) -> Receipt:
    files = receipt.files and tuple(
        replace(file, path=redact(file.path), old_path=_optional(file.old_path, redact)) for file in receipt.files
    )
    return replace(
        receipt,
        files=files,
        last_commands=tuple(replace(each, command=redact(each.command)) for each in receipt.last_commands),
        warnings=tuple(map(redact, receipt.warnings)),
    )


def rewritten_arguments(text: str, redact: Redact) -> str:
    """A tool call's arguments, string by string, so that they stay JSON. Unchanged ones keep their spelling."""
    try:
        before = json.loads(text)
        after = _strings(before, redact)
        return text if after == before else json.dumps(after, ensure_ascii=False, separators=(",", ":"))
    except (ValueError, RecursionError):
        return redact(text)


def _optional(text: str | None, redact: Redact) -> str | None:
    return None if text is None else redact(text)


def _strings(value: Any, redact: Redact) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list):
        return [_strings(item, redact) for item in value]
    if isinstance(value, dict):
        return {redact(name): _strings(item, redact) for name, item in value.items()}
    return value
