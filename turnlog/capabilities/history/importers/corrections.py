"""Comparing a run that an earlier version of a parser made with what its log reads as now."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from turnlog.model import limits
from turnlog.model.lifecycle import sealed_call
from turnlog.model.records import Part, Receipt, Run, ToolCall
from turnlog.model.rewriting import MARK
from turnlog.model.text import relative_title
from turnlog.model.updates import RunUpdate, updated
from turnlog.storage.contract import Store

_ALL = 2 * limits.OUTPUT_BYTES
_NEIGHBOURS = 24


@dataclass(frozen=True, slots=True)
class Content:
    """All that history holds of an imported run, in a form that can be compared."""

    run: Run
    receipt: Receipt | None
    calls: Sequence[ToolCall]
    texts: Sequence[str]

    @staticmethod
    def stored(store: Store, owner: str, run_id: str) -> "Content | None":
        detail = store.get_detail(owner, run_id, chars=_ALL, calls=_ALL, call_chars=_ALL)
        if detail is None:
            return None
        output = store.read_part(owner, run_id, Part.OUTPUT, 0, _ALL)
        payloads = (payload for row in detail.calls for payload in (row.arguments, row.result))
        texts = [excerpt.text if excerpt else "" for excerpt in (detail.prompt, detail.result, *payloads)]
        texts.append(output.data.decode(errors="replace") if output else "")
        return Content(detail.run, detail.receipt, [row.call for row in detail.calls], texts)

    @staticmethod
    def of(update: RunUpdate) -> "Content":
        assert update.opened and update.end
        payloads = (payload for each in update.calls for payload in (each.arguments, each.result))
        texts = [text or "" for text in (update.prompt, update.end.result, *payloads)]
        texts.append("".join(append.text for append in update.appends if append.part is Part.OUTPUT))
        calls = [sealed_call(each.call) for each in update.calls]
        return Content(updated(update.opened, update, tool_call_count=len(calls)), update.end.receipt, calls, texts)

    def reads_as(self, other: "Content") -> bool:
        """Whether both say the same, apart from where the log lies and how the import was set."""
        return self._reading() == other._reading()

    def _reading(self) -> "Content":
        native = self.run.native and replace(self.run.native, path=None)
        run = replace(self.run, trigger_meta=None, workspace=None, machine_id=None, native=native)
        run = replace(run, warning_count=None)  # 0.1.0's runs lack it, and the receipt says the same
        # Calls that have no position are read as if nothing was said between them.
        calls = [
            replace(call, title=call.title and relative_title(call.title, call.paths), position=call.position or place)
            for place, call in enumerate(self.calls)
        ]
        receipt = self.receipt and replace(self.receipt, commits=())  # the calls' results say the same
        return replace(self, run=run, receipt=receipt, calls=calls)

    @property
    def has_redactions(self) -> bool:
        return any(MARK in text for text in self._all_texts())

    def is_revealed_by(self, others: Iterable["Content"]) -> bool:
        """Whether `others` show text where this run has a redaction mark.

        That happens when a secret is no longer known as one, and replacing the run would then store it.
        """
        texts = [text for other in others for text in other._all_texts()]
        places = {
            (before[-_NEIGHBOURS:], after[:_NEIGHBOURS])
            for text in self._all_texts()
            for before, after in pairwise(text.split(MARK))
        }
        lost = (place for place in places if not any(MARK.join(place) in text for text in texts))
        return any(_has_in_order(text, *place) for place in lost for text in texts)

    def _all_texts(self) -> Sequence[str]:
        return [*self.texts, self.run.error.message] if self.run.error else self.texts


def _has_in_order(text: str, before: str, after: str) -> bool:
    start = text.find(before)
    return start >= 0 and text.find(after, start + len(before) + 1) >= 0
