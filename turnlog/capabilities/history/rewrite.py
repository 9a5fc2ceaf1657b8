"""Applying today's redaction to what is already stored, one run to a transaction."""

from dataclasses import dataclass, field

from turnlog.model.errors import TurnlogError
from turnlog.model.queries import RunFilter
from turnlog.model.records import Trigger
from turnlog.model.rewriting import Redact
from turnlog.storage.contract import Store
from turnlog.storage.imports import seal_of

from .walking import walk_runs


@dataclass(slots=True)
class Rewritten:
    checked: int = 0
    changed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The runs that may still hold a secret, and why."""


def rewrite_history(store: Store, owner: str, redact: Redact, *, dry_run: bool = False) -> Rewritten:
    """Redact every ended run. The old text stays on disk until `Store.compact`."""
    done = Rewritten()
    for run in walk_runs(store, owner, RunFilter()):
        if run.live:
            done.skipped[run.id] = "It is live. Run this again once it has ended."
            continue
        try:
            if _would_change(store, owner, run.id, redact) if dry_run else store.rewrite(owner, run.id, redact):
                done.changed.append(run.id)
                if run.trigger == Trigger.IMPORT and not dry_run:
                    store.imports.commit(owner, run.machine_id or "", [], [seal_of(run.id)], [])
            done.checked += 1
        except TurnlogError as error:
            if error.failure.retryable:  # the store itself is in trouble, not this one run
                raise
            done.skipped[run.id] = error.message
    return done


def _would_change(store: Store, owner: str, run_id: str, redact: Redact) -> bool:
    found = False

    def look(text: str) -> str:
        nonlocal found
        found = found or redact(text) != text
        return text

    store.rewrite(owner, run_id, look)
    return found
