"""Applying today's redaction to what is already stored, one run to a transaction."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from turnlog.model.errors import TurnlogError
from turnlog.model.limits import KIB
from turnlog.model.queries import RunFilter
from turnlog.model.records import Part, Run, Trigger
from turnlog.model.rewriting import Redact, rewritten_arguments
from turnlog.storage.contract import Store
from turnlog.storage.folders import StateFolder, write_synced
from turnlog.storage.imports import seal_of
from turnlog.storage.outbox import Outbox

from ..query.paging import walk_runs
from ..record.publication import Publisher
from ..record.recorder import title_of
from ..redaction.redactor import SHORTEST_SECRET, Redactor

_CUT = "…"
_LEFTOVERS = ("outbox/*.damaged", "outbox/.*.part", "pruning/*")
_TITLE_SOURCE_BYTES = 16 * KIB


@dataclass(slots=True)
class Reredacted:
    checked: int = 0
    changed: list[str] = field(default_factory=list)
    others: bool = False
    """Whether anything changed that belongs to no run: a job, a journal entry, or a file of the state folder."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The runs that may still hold a secret, and why."""


def with_more(usual: Redactor, patterns: Sequence[str], secrets: Sequence[str]) -> Redact:
    """The usual redaction and these too, also where only the start of a secret was stored, in a text that was cut."""
    more = Redactor(patterns, secrets)
    starts = Redactor((), (secret[:size] + _CUT for secret in secrets for size in range(SHORTEST_SECRET, len(secret))))
    return lambda text: usual.text(more.text(starts.text(text) if _CUT in text else text))


def reredact_history(
    store: Store, owner: str, redact: Redact, *, state: StateFolder | None = None, dry_run: bool = False
) -> Reredacted:
    """Redact every ended run, and what is kept beside the runs. The old text stays on disk until `Store.compact`."""
    done = Reredacted()
    if state and not dry_run:  # an end in the outbox is a copy of its run's text, or is yet to be stored
        Publisher(store, Outbox(state.outbox)).replay()
    for run in walk_runs(store, owner, RunFilter()):
        if run.live:
            done.skipped[run.id] = "It is live. Run this again once it has ended."
            continue
        try:
            titled = _retitling(store, owner, run, redact)
            rewrite = partial(store.rewrite, owner, run.id)
            if _would_change(rewrite, titled) if dry_run else _rewrite(store, owner, run, titled):
                done.changed.append(run.id)
            done.checked += 1
        except TurnlogError as error:
            if error.failure.retryable:  # the store itself is in trouble, not this one run
                raise
            done.skipped[run.id] = error.message
    requests = partial(store.rewrite_requests, owner)
    for other in (requests, partial(_rewrite_leftovers, state)) if state else (requests,):
        done.others |= _would_change(other, redact) if dry_run else bool(other(redact))
    return done


def _rewrite_leftovers(state: StateFolder, redact: Redact) -> bool:
    """Redact the files that a kill or a fault has left, and say whether any changed.

    They are torn ends and drafts in the outbox, and notes of sessions that were being pruned.
    """
    changed = False
    for path in [path for pattern in _LEFTOVERS for path in state.root.glob(pattern)]:
        with suppress(FileNotFoundError):
            text = path.read_text(errors="replace")
            if (after := rewritten_arguments(text, redact)) != text:
                write_synced(path, after.encode())
                changed = True
    return changed


def _rewrite(store: Store, owner: str, run: Run, redact: Redact) -> bool:
    """Redact one run. An imported one is first marked, so that no later import replaces it.

    In the other order, a kill could leave it redacted and open to an import of its secret.
    """
    if run.trigger == Trigger.IMPORT:
        if not _would_change(partial(store.rewrite, owner, run.id), redact):
            return False
        store.imports.commit(owner, run.machine_id or "", [], [seal_of(run.id)], [])
    return store.rewrite(owner, run.id, redact)


def _retitling(store: Store, owner: str, run: Run, redact: Redact) -> Redact:
    """A title may end in half a secret, which no pattern knows. It is then made anew from the redacted prompt."""
    if not (run.title and run.title.endswith(_CUT)):
        return redact
    chunk = store.read_part(owner, run.id, Part.PROMPT, 0, _TITLE_SOURCE_BYTES)
    prompt = chunk.data.decode(errors="ignore") if chunk else ""
    for source in (prompt, f"{run.name} {prompt}"):  # a plugin's run has its tool's name in front
        if title_of(source) == run.title and (title := title_of(redact(source))):
            return lambda text: title if text == run.title else redact(text)
    return redact


def _would_change(rewrite: Callable[[Redact], object], redact: Redact) -> bool:
    found = False

    def look(text: str) -> str:
        nonlocal found
        found = found or redact(text) != text
        return text

    rewrite(look)
    return found
