"""What `get` says of each thing in a transcript: words whole, and a line with an id for all that can be read apart."""

from collections.abc import Iterator
from dataclasses import dataclass

from turnlog.model.clock import rfc3339
from turnlog.model.queries import CallRow, Excerpt, RunDetail
from turnlog.model.records import LANDING_TRIGGERS, AskKind, Interaction, Run, Session, Trigger
from turnlog.model.states import CallStatus
from turnlog.model.text import counted, relative_title

from .branches import Branch, OtherBranch
from .items import Item, Prompt, Request, Words
from .markdown import file_line, span

PAYLOAD_CHARS = 160
_NAMED = 20


@dataclass(frozen=True, slots=True)
class Quote:
    """A text that stands whole in a fence, or in one on each page that it reaches."""

    label: str
    text: str


Block = str | Quote
"""A string is Markdown that ends its line."""


def session_head(session: Session, branch: Branch) -> Iterator[Block]:
    yield f"# Session {session.id} {_brief(session.title)}".rstrip() + "\n\n"
    if branch.others:
        yield "Not shown here:\n"
    yield from map(_other_branch, branch.others[-_NAMED:])
    if len(branch.others) > _NAMED:
        yield f"- and {len(branch.others) - _NAMED} earlier ones, among the runs that `get` gives for the session\n"


def _other_branch(other: OtherBranch) -> str:
    runs = other.first_run_id + (f" to {other.last_run_id}" if other.turns > 1 else "")
    kind = f"A subagent of {other.caller_run_id}" if other.caller_run_id else "A branch"
    origin = f" after {other.parent_run_id}" if other.parent_run_id else ""
    return f"- {kind}{origin}, with {counted(other.turns, 'turn')}: {runs}\n"


def run_head(run: Run, note: str | None) -> Iterator[Block]:
    verdict = f", checks {run.verdict}" if run.verdict else ""
    yield f"## {run.id}: {run.status}{verdict}\n"
    who = (run.title,) if run.trigger in (Trigger.REVERT, *LANDING_TRIGGERS) else (run.provider, run.model, run.name)
    yield " ".join([rfc3339(run.created_at), *(_brief(each) for each in who if each)]) + "\n\n"
    if note:
        yield f"*{note}*\n\n"


def item_blocks(item: Item) -> Iterator[Block]:
    match item:
        case Prompt(text):
            yield from _whole("Prompt", text)
        case Words(text, is_answer):
            yield from _whole("Answer" if is_answer else "Agent", text)
        case Request(interaction):
            yield from _request(interaction)
        case _:
            yield _call(item.row)


def run_foot(detail: RunDetail) -> Iterator[Block]:
    if error := detail.run.error:
        yield Quote(f"Error {span(error.code)}", error.message)
    if receipt := detail.receipt:
        files = receipt.files or ()
        yield from (f"- File {file_line(file)}\n" for file in files[:_NAMED])
        if len(files) > _NAMED:
            yield f"- and {counted(len(files) - _NAMED, 'more file')}\n"
        yield from (f"- Warning: {span(warning)}\n" for warning in receipt.warnings)


def _whole(label: str, excerpt: Excerpt) -> Iterator[Block]:
    yield Quote(label, excerpt.text)
    if not excerpt.whole:
        yield "*The rest cannot be read.*\n\n"


def _call(row: CallRow) -> str:
    call = row.call
    what = _brief(relative_title(call.title or "", call.paths) or (row.arguments.text if row.arguments else None))
    code = f", exit code {call.exit_code}" if call.exit_code else ""
    why = _brief(row.result.text, row.result.whole) if row.result and call.status is CallStatus.FAILED else ""
    head = f"- {call.id} {'check' if call.check else _brief(call.name)} {what}".rstrip()
    return f"{head}: {call.status}{code} {why}".rstrip() + "\n"


def _request(interaction: Interaction) -> Iterator[Block]:
    ask, answer = interaction.ask, interaction.answer
    by = f" by {_brief(answer.decided_by)}" if answer and answer.decided_by else ""
    yield f"- {interaction.id} {ask.kind} {_brief(ask.command or ask.title)}: {interaction.status}{by}\n"
    if ask.detail and ask.kind is not AskKind.PERMISSION:
        yield Quote(ask.kind.capitalize(), ask.detail)
    if answer and answer.message:
        yield Quote("Reply", answer.message)


def _brief(text: str | None, whole: bool = True) -> str:
    text = text or ""
    return span(text if whole and len(text) <= PAYLOAD_CHARS else f"{text[:PAYLOAD_CHARS]}…")
