"""A session as Markdown. Every text that turnlog did not write itself stands in a fence or a code span."""

import heapq
import re
from collections.abc import Iterator

from turnlog.model.clock import rfc3339
from turnlog.model.queries import CallRow, Excerpt, RunDetail, RunFilter
from turnlog.model.records import Interaction, Part, Receipt, Run, Session, ToolKind, Usage
from turnlog.model.text import duration, money, tokens

from .export import Export

PAYLOAD_CHARS = 4000

_BACKTICKS = re.compile("`+")
# Control characters are shown as their pictures, so that the file is safe to print.
_VISIBLE = {code: 0x2400 + code for code in range(32) if chr(code) not in "\n\t"}
_VISIBLE |= dict.fromkeys((*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)), 0xFFFD)


def transcript(export: Export, session: Session) -> Iterator[str]:
    """The transcript's blocks, in order. Each ends with an empty line."""
    yield f"# {_span(session.title or session.id)}\n\n"
    yield _facts(
        Session=_span(session.id),
        Provider=_span(session.provider),
        Profile=_span(session.profile),
        Workspace=_span(session.workspace),
        Started=rfc3339(session.created_at),
    )
    numbers: dict[str, int] = {}
    for number, detail in enumerate(export.details(RunFilter(session_id=session.id)), 1):
        numbers[detail.run.id] = number
        yield f"## Run {number}: {detail.run.status}\n\n"
        yield _run_facts(detail.run, numbers)
        yield from _run_body(export, detail)
    if found := export.session_diff(session):
        diff, text = found
        yield "## The session's diff\n\n" + _facts(Id=_span(diff.id), Note=_span(diff.note)) + _fenced(text, "diff")


def _run_facts(run: Run, numbers: dict[str, int]) -> str:
    parent = numbers.get(run.parent_run_id or "")
    usage = run.usage or Usage()
    return _facts(
        Id=_span(run.id),
        Follows=parent and f"run {parent}",
        Trigger=_span(run.trigger),
        Agent=" ".join(_span(word) for word in (run.provider, run.model) if word),
        Access=run.access,
        Created=rfc3339(run.created_at),
        Took=duration(run.duration_ms),
        Tokens=tokens(usage.input_tokens, usage.cached_tokens, usage.output_tokens),
        Cost=money(usage.cost_usd),
    )


def _run_body(export: Export, detail: RunDetail) -> Iterator[str]:
    run = detail.run
    if detail.prompt:
        yield "### Prompt\n\n" + _excerpt(detail.prompt)
    calls = ((row.call.started_at, _call(row)) for row in export.calls(detail, PAYLOAD_CHARS))
    asked = ((each.created_at, _interaction(each)) for each in export.interactions(run))
    for _, block in heapq.merge(calls, asked, key=lambda timed: timed[0]):
        yield block
    if detail.result:
        yield "### Answer\n\n" + _excerpt(detail.result)
    if run.error:
        yield f"### Error: {_span(run.error.code)}\n\n" + _fenced(run.error.message)
    if detail.receipt and (lines := _receipt(detail.receipt)):
        yield "### Receipt\n\n" + "".join(f"- {line}\n" for line in lines) + "\n"
    if diff := "".join(export.pieces(run.id, Part.DIFF)):
        yield "### Diff\n\n" + _fenced(diff, "diff")


def _call(row: CallRow) -> str:
    call = row.call
    code = "" if call.exit_code is None else f", exit code {call.exit_code}"
    block = f"### Tool {_span(call.name)}: {call.status}{code}\n\n"
    if call.kind is ToolKind.EXECUTE and call.title:
        block += _fenced(call.title, "sh")
    elif row.arguments:
        block += _excerpt(row.arguments, "json", call.id)
    elif call.title:
        block += _fenced(call.title)
    return block + (_excerpt(row.result, "text", call.id) if row.result and row.result.text else "")


def _interaction(interaction: Interaction) -> str:
    ask, answer = interaction.ask, interaction.answer
    block = f"### {ask.kind.capitalize()}: {interaction.status}\n\n"
    asked = dict.fromkeys(filter(None, (ask.title, ask.command, *ask.paths, ask.detail, *ask.options)))
    block += _fenced("\n".join(asked)) + (_fenced(ask.diff, "diff") if ask.diff else "")
    if answer and answer.decided_by:
        block += f"Decided by {_span(answer.decided_by)}.\n\n"
    return block + (_fenced(answer.message) if answer and answer.message else "")


def _receipt(receipt: Receipt) -> list[str]:
    lines = []
    for file in receipt.files or ():
        origin = f" from {_span(file.old_path)}" if file.old_path else ""
        counts = "" if file.added is None else f" (+{file.added} -{file.removed})"
        lines.append(
            f"{file.change} {_span(file.path)}{origin}{counts}{', not by the agent' if file.not_by_agent else ''}"
        )
    return lines + [f"Warning: {_span(warning)}" for warning in receipt.warnings]


def _facts(**facts: object) -> str:
    return "".join(f"- {name}: {value}\n" for name, value in facts.items() if value) + "\n"


def _excerpt(excerpt: Excerpt, language: str = "text", call_id: str | None = None) -> str:
    block = _fenced(excerpt.text, language)
    if excerpt.whole:
        return block
    return block + (
        f"*Cut. The whole text is in {_span(call_id)}.*\n\n" if call_id else "*The rest cannot be read.*\n\n"
    )


def _marks(text: str, least: int) -> str:
    """More backticks than any run of them in the text."""
    return "`" * max(least, 1 + max(map(len, _BACKTICKS.findall(text)), default=0))


def _fenced(text: str, language: str = "text") -> str:
    fence = _marks(text, 3)
    shown = text.replace("\r\n", "\n").translate(_VISIBLE).removesuffix("\n")
    return f"{fence}{language}\n{shown}\n{fence}\n\n"


def _span(text: str | None) -> str:
    shown = " ".join((text or "").split()).translate(_VISIBLE)
    marks, pad = _marks(shown, 1), " " if "`" in shown else ""
    return f"{marks}{pad}{shown}{pad}{marks}" if shown else ""
