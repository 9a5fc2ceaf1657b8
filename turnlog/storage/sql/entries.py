"""Runs and tool calls as a transaction holds them: read from their rows, and turned into search documents."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from operator import attrgetter
from typing import Any

from sqlalchemy import select

from turnlog.model import search
from turnlog.model.access import LOCAL_OWNER
from turnlog.model.codec import decode
from turnlog.model.records import Interaction, Part, Receipt, Run, ToolCall

from .engines.database import Transaction
from .payloads import Payload
from .rows import label
from .search.index import pair_tag, path_tags, tag
from .statements import among
from .tables.history import CALL_FACETS, RUN_FACETS, RUN_LINKS, call_payloads, calls, parts

RECEIPT = "receipt"
"""Stored as one more part of its run."""

_facets_of, _links_of = attrgetter(*RUN_FACETS), attrgetter(*RUN_LINKS)

_payloads = call_payloads.c
PAYLOAD_COLUMNS = (
    *(_payloads.arguments_size, _payloads.arguments_log, _payloads.arguments),
    *(_payloads.result_size, _payloads.result_log, _payloads.result),
)
CALLS = select(calls.c.key, calls.c.run_key, calls.c.record, *PAYLOAD_COLUMNS).join_from(
    calls, call_payloads, _payloads.key == calls.c.key
)
_CALLS_OF_RUNS = CALLS.where(among(calls.c.run_key, "keys"))
_PARTS = select(parts.c.run_key, parts.c.part, parts.c.size, parts.c.log, parts.c.text).where(
    among(parts.c.run_key, "keys")
)
_SOME_PARTS = _PARTS.where(among(parts.c.part, "parts"))


@dataclass(slots=True)
class CallEntry:
    call: ToolCall
    arguments: Payload | None = None
    result: Payload | None = None
    key: int | None = None
    run_key: int | None = None
    """Both are `None` until it is stored."""

    @staticmethod
    def of(row: Any) -> "CallEntry":
        """From a row of `CALLS`."""
        return CallEntry(decode(ToolCall, row[2]), *payloads_of(row[3:]), row[0], row[1])

    def texts(self) -> list[str]:
        arguments, result = self.arguments, self.result
        return search.texts_of(
            self.call.name, self.call.title, arguments.text if arguments else None, result.text if result else None
        )

    def content(self, owner: str) -> str:
        """What its own document and its run's have in common."""
        words = search.document(self.texts())
        return f"{words} {path_tags(owner, self.call.paths)}" if self.call.paths else words


@dataclass(slots=True)
class RunEntry:
    run: Run
    key: int | None = None
    """`None` until it is stored."""
    seat: int | None = None
    loose: bool = True
    stored: tuple[Run, int | None] | None = None
    """The run and its seat as its row has them."""
    parts: dict[str, Payload] | None = None
    """All of them, once any is needed."""
    stored_parts: dict[str, Payload] = field(default_factory=dict)
    appended: dict[str, bytearray] = field(default_factory=dict)
    calls: dict[str, CallEntry] = field(default_factory=dict)
    interactions: dict[str, Interaction] = field(default_factory=dict)
    """The calls and interactions that are to be written."""
    replaced_calls: list[CallEntry] = field(default_factory=list)


def payloads_of(row: Any) -> tuple[Payload | None, Payload | None]:
    """From the `PAYLOAD_COLUMNS`."""
    return None if row[0] is None else Payload(*row[:3]), None if row[3] is None else Payload(*row[3:6])


def read_calls(tx: Transaction, run_keys: Iterable[int | None]) -> Iterator[CallEntry]:
    return map(CallEntry.of, tx.all(_CALLS_OF_RUNS, keys=tx.array(run_keys)))


def read_parts(tx: Transaction, keys: list[int], only: Iterable[str] = ()) -> dict[int, dict[str, Payload]]:
    found: dict[int, dict[str, Payload]] = {key: {} for key in keys}
    names = {"parts": tx.array(map(str, only))} if only else {}
    for key, part, *payload in tx.all(_SOME_PARTS if only else _PARTS, keys=tx.array(keys), **names):
        found[key][part] = Payload(*payload)
    return found


def receipt_of(run_parts: dict[str, Payload]) -> Receipt | None:
    return decode(Receipt, run_parts[RECEIPT].text) if RECEIPT in run_parts else None


def own_texts(run_parts: dict[str, Payload]) -> list[str]:
    prompt, result = run_parts.get(Part.PROMPT), run_parts.get(Part.RESULT)
    return search.texts_of(prompt.text if prompt else None, result.text if result else None)


def own_content(owner: str, run_parts: dict[str, Payload]) -> str:
    """A run's document without its calls, and the whole of a loose one's."""
    words, receipt = search.document(own_texts(run_parts)), receipt_of(run_parts)
    if not (receipt and receipt.files):
        return words
    paths = (path for file in receipt.files for path in (file.path, file.old_path) if path)
    return f"{words} {path_tags(owner, paths)}"


def run_document(owner: str, run: Run, run_parts: dict[str, Payload], call_contents: Iterable[str]) -> str:
    tags = f"{_facet_tags(owner, RUN_FACETS, _facets_of(run))} {_link_tags(owner, RUN_LINKS, _links_of(run))}"
    return f" {search.BARRIER} ".join((tags + _owned(owner), own_content(owner, run_parts), *call_contents))


def call_document(owner: str, run: Run, call: ToolCall, content: str) -> str:
    facets = _facet_tags(owner, CALL_FACETS, (call.name, call.kind, call.status))
    return f"{content} {facets} {_link_tags(owner, ('run_id', 'session_id'), (run.id, run.session_id))}{_owned(owner)}"


@lru_cache(maxsize=1024)
def _facet_tags(owner: str, columns: tuple[str, ...], values: tuple[str | bool | None, ...]) -> str:
    given = ((name, each) for name, each in zip(columns, values, strict=True) if each is not None)
    held = [(name, label(each) if isinstance(each, str) else int(each)) for name, each in given]
    return " ".join([*(tag(owner, *each) for each in held), *(pair_tag(owner, *two) for two in combinations(held, 2))])


@lru_cache(maxsize=64)
def _link_tags(owner: str, columns: tuple[str, ...], ids: tuple[str | None, ...]) -> str:
    return " ".join([tag(owner, name, label(each)) for name, each in zip(columns, ids, strict=True) if each])


def _owned(owner: str) -> str:
    return "" if owner == LOCAL_OWNER else " " + tag(owner, "owner", "")
