"""Reading records by their ids or keys, for queries and writes alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from turnlog.model import search
from turnlog.model.records import Interaction, Receipt, Run, Session, ToolCall
from turnlog.model.states import InteractionStatus

from .engines.database import Transaction
from .payloads import Payload
from .records.decoding import decoded, read_all, read_one, readable, select_records
from .records.placeholders import DAMAGED_RECEIPT
from .rows import label
from .statements import among, literal, matching
from .tables.history import RECEIPT, call_payloads, calls, interactions, parts, runs, sessions

_RUN = select_records(Run).where(matching(runs, "owner", "id"))
_SESSION = select_records(Session).where(matching(sessions, "owner", "id"))
_INTERACTION = select_records(Interaction).where(matching(interactions, "owner", "id"))
_INTERACTIONS = select_records(Interaction).where(matching(interactions, "run_key"))
_PENDING = _INTERACTIONS.where(interactions.c.status == literal(f"'{InteractionStatus.PENDING}'"))
_payloads = call_payloads.c
PAYLOAD_COLUMNS = (
    *(_payloads.arguments_size, _payloads.arguments_log, _payloads.arguments),
    *(_payloads.result_size, _payloads.result_log, _payloads.result),
)
CALLS = select_records(ToolCall, calls.c.key, calls.c.run_key, *PAYLOAD_COLUMNS).join_from(
    calls, call_payloads, _payloads.key == calls.c.key
)
_CALLS_OF_RUNS = CALLS.where(among(calls.c.run_key, "keys"))
_PARTS = select(parts.c.run_key, parts.c.part, parts.c.size, parts.c.log, parts.c.text).where(
    among(parts.c.run_key, "keys")
)
_SOME_PARTS = _PARTS.where(among(parts.c.part, "parts"))


@dataclass(slots=True)
class StoredCall:
    """A tool call with its payloads."""

    call: ToolCall
    arguments: Payload | None = None
    result: Payload | None = None
    key: int | None = None
    run_key: int | None = None
    """Both keys are `None` until it is stored."""

    @staticmethod
    def of(tx: Transaction, row: Any) -> "StoredCall":
        """From a row of `CALLS`."""
        return StoredCall(decoded(tx, ToolCall, row), *payloads_of(row[6:]), row[4], row[5])

    def texts(self) -> list[str]:
        arguments, result = self.arguments, self.result
        return search.texts_of(
            self.call.name, self.call.title, arguments.text if arguments else None, result.text if result else None
        )


def payloads_of(row: Any) -> tuple[Payload | None, Payload | None]:
    """From the `PAYLOAD_COLUMNS`."""
    return None if row[0] is None else Payload(*row[:3]), None if row[3] is None else Payload(*row[3:6])


def read_run(tx: Transaction, owner: str, run_id: str) -> Run | None:
    return read_one(tx, Run, _RUN, owner=owner, id=label(run_id))


def read_session(tx: Transaction, owner: str, session_id: str) -> Session | None:
    return read_one(tx, Session, _SESSION, owner=owner, id=label(session_id))


def read_interaction(tx: Transaction, owner: str, interaction_id: str) -> Interaction | None:
    return read_one(tx, Interaction, _INTERACTION, owner=owner, id=label(interaction_id))


def read_interactions(tx: Transaction, run_key: int | None, *, only_pending: bool = False) -> list[Interaction]:
    """Oldest first."""
    found = read_all(tx, Interaction, _PENDING if only_pending else _INTERACTIONS, run_key=run_key)
    return sorted(found, key=lambda each: (each.created_at, each.id))


def read_calls(tx: Transaction, run_keys: Iterable[int | None]) -> Iterator[StoredCall]:
    return (StoredCall.of(tx, row) for row in tx.all(_CALLS_OF_RUNS, keys=tx.array(run_keys)))


def read_parts(tx: Transaction, keys: list[int], only: Iterable[str] = ()) -> dict[int, dict[str, Payload]]:
    found: dict[int, dict[str, Payload]] = {key: {} for key in keys}
    names = {"parts": tx.array(map(str, only))} if only else {}
    for key, part, *payload in tx.all(_SOME_PARTS if only else _PARTS, keys=tx.array(keys), **names):
        found[key][part] = Payload(*payload)
    return found


def receipt_of(run_parts: dict[str, Payload]) -> Receipt | None:
    return (readable(Receipt, run_parts[RECEIPT].text) or DAMAGED_RECEIPT) if RECEIPT in run_parts else None
