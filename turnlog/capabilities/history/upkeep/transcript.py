"""A whole session as Markdown: every branch, with payloads and diffs."""

from collections.abc import Iterator

from turnlog.model.clock import rfc3339
from turnlog.model.queries import CallRow, Excerpt, RunDetail, RunFilter
from turnlog.model.records import Interaction, Part, Receipt, Run, Session, ToolKind, Usage
from turnlog.model.text import duration, money, tokens

from ..query.transcripts.items import Call, CheckItem, Prompt, Request, RunItems, Words
from ..query.transcripts.markdown import fenced, file_line, span
from .export import Export

PAYLOAD_CHARS = 4000


def transcript(export: Export, session: Session) -> Iterator[str]:
    """The transcript's blocks, in order. Each ends with an empty line."""
    yield f"# {span(session.title or session.id)}\n\n"
    yield _facts(
        Session=span(session.id),
        Provider=span(session.provider),
        Profile=span(session.profile),
        Workspace=span(session.workspace),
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
        yield "## The session's diff\n\n" + _facts(Id=span(diff.id), Note=span(diff.note)) + fenced(text, "diff")


def _run_facts(run: Run, numbers: dict[str, int]) -> str:
    parent = numbers.get(run.parent_run_id or "")
    usage = run.usage or Usage()
    return _facts(
        Id=span(run.id),
        Follows=parent and f"run {parent}",
        Trigger=span(run.trigger),
        Agent=" ".join(span(word) for word in (run.provider, run.model) if word),
        Access=run.access,
        Verdict=run.verdict,
        Created=rfc3339(run.created_at),
        Took=duration(run.duration_ms),
        Tokens=tokens(usage.input_tokens, usage.cached_tokens, usage.output_tokens),
        Cost=money(usage.cost_usd),
    )


def _run_body(export: Export, detail: RunDetail) -> Iterator[str]:
    run = detail.run
    items = RunItems(export.rows, export.owner, detail, PAYLOAD_CHARS)
    if items.damaged:
        export.damaged.append(run.id)
    if items.note:
        yield f"*{items.note}*\n\n"
    for item in items:
        match item:
            case Prompt(text):
                yield "### Prompt\n\n" + _excerpt(text)
            case Words(text, is_answer):
                yield f"### {'Answer' if is_answer else 'Agent'}\n\n" + _excerpt(text)
            case Request(interaction):
                export.note_damage(interaction)
                yield _interaction(interaction)
            case Call(row) | CheckItem(row):
                export.note_damage(row.call)
                yield _call(row)
    if run.error:
        yield f"### Error: {span(run.error.code)}\n\n" + fenced(run.error.message)
    if detail.receipt and (lines := _receipt(detail.receipt)):
        yield "### Receipt\n\n" + "".join(f"- {line}\n" for line in lines) + "\n"
    if diff := "".join(export.pieces(run.id, Part.DIFF)):
        yield "### Diff\n\n" + fenced(diff, "diff")


def _call(row: CallRow) -> str:
    call = row.call
    code = "" if call.exit_code is None else f", exit code {call.exit_code}"
    block = f"### {'Check' if call.check else 'Tool'} {span(call.name)}: {call.status}{code}\n\n"
    if call.kind is ToolKind.EXECUTE and call.title:
        block += fenced(call.title, "sh")
    elif row.arguments:
        block += _excerpt(row.arguments, "json", call.id)
    elif call.title:
        block += fenced(call.title)
    return block + (_excerpt(row.result, "text", call.id) if row.result and row.result.text else "")


def _interaction(interaction: Interaction) -> str:
    ask, answer = interaction.ask, interaction.answer
    block = f"### {ask.kind.capitalize()}: {interaction.status}\n\n"
    asked = dict.fromkeys(filter(None, (ask.title, ask.command, *ask.paths, ask.detail, *ask.options)))
    block += fenced("\n".join(asked)) + (fenced(ask.diff, "diff") if ask.diff else "")
    if answer and answer.decided_by:
        block += f"Decided by {span(answer.decided_by)}.\n\n"
    return block + (fenced(answer.message) if answer and answer.message else "")


def _receipt(receipt: Receipt) -> list[str]:
    lines = [file_line(file) for file in receipt.files or ()]
    lines += (f"Check {span(check.name)}: {check.status}" for check in receipt.checks)
    return lines + [f"Warning: {span(warning)}" for warning in receipt.warnings]


def _facts(**facts: object) -> str:
    return "".join(f"- {name}: {value}\n" for name, value in facts.items() if value) + "\n"


def _excerpt(excerpt: Excerpt, language: str = "text", call_id: str | None = None) -> str:
    block = fenced(excerpt.text, language)
    if excerpt.whole:
        return block
    return block + (
        f"*Cut. The whole text is in {span(call_id)}.*\n\n" if call_id else "*The rest cannot be read.*\n\n"
    )
