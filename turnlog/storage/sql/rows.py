"""Records as rows, and back."""

import hashlib
import math
import re
from functools import lru_cache
from typing import Any

from turnlog.model.calls.programs import program_run_by
from turnlog.model.codec import encode
from turnlog.model.records import Interaction, Run, Session, ToolCall, Usage
from turnlog.model.states import RunStatus
from turnlog.model.turns import Job

from .tables.history import RUN_FACETS, RUN_FLAGS, RUN_LINKS

Values = dict[str, Any]

DIGESTED = "\x02"
_LONGEST_LABEL = 64
_UNSTORABLE = re.compile("[\x00-\x1f\ud800-\udfff]")
_MOST_TOKENS = 1 << 44
_NO_USAGE = Usage()
_FILTERED_TEXTS = tuple(name for name in (*RUN_FACETS, *RUN_LINKS) if name != "had_interaction")
EARLIEST, LATEST = -(1 << 62), 1 << 62


def label(text: str) -> str:
    """A text as an indexed column holds it: itself if it is short and plain, else a digest of it.

    PostgreSQL bounds the size of an index entry, and neither database takes every character everywhere.
    """
    if len(text) <= _LONGEST_LABEL and (text.isprintable() or not _UNSTORABLE.search(text)):
        return str(text)
    return digested(text)


def digested(text: str) -> str:
    return DIGESTED + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


@lru_cache(maxsize=256)
def _optional(text: str | None) -> str | None:
    """`label`, cached, for values that many rows share."""
    return None if text is None else label(text)


def bounded(number: int) -> int:
    return min(max(number, EARLIEST), LATEST)


def row_limit(number: int) -> int:
    return min(max(number, 0), (1 << 31) - 1)


def _tokens(count: int | None) -> int | None:
    """Clamped, so that a sum fits 64 bits whatever a CLI reported."""
    return None if count is None else min(max(count, -_MOST_TOKENS), _MOST_TOKENS)


def as_json(record: object) -> str:
    return encode(record).decode()


def run_columns(run: Run) -> Values:
    """The columns that copy the record's fields. Those of the filters follow from their lists in the tables."""
    usage = run.counted_usage or _NO_USAGE
    columns: Values = {name: _optional(getattr(run, name)) for name in _FILTERED_TEXTS}
    for name in RUN_FLAGS:
        columns[name] = 1 if getattr(run, name) else None
    return columns | {
        "id": label(run.id),
        "created_at": run.created_at,
        "had_interaction": int(run.had_interaction),
        "machine_id": _optional(run.machine_id),
        "finished_at": None if run.live else run.finished_at or run.created_at,
        "seat": 0 if run.session_id and run.live and run.status is not RunStatus.QUEUED else None,
        "continues_run_id": _optional(run.continues_run_id),
        "model": _optional(run.model),
        "duration_ms": run.duration_ms,
        "input_tokens": _tokens(usage.input_tokens),
        "cached_tokens": _tokens(usage.cached_tokens),
        "output_tokens": _tokens(usage.output_tokens),
        "cost_usd": usage.cost_usd if usage.cost_usd is not None and math.isfinite(usage.cost_usd) else None,
    }


def call_row(owner: str, key: int, run_key: int, run: Run, call: ToolCall) -> Values:
    return {
        "key": key,
        "owner": owner,
        "id": label(call.id),
        "run_key": run_key,
        "session_id": _optional(run.session_id),
        "server_id": _optional(run.server_id),
        "started_at": call.started_at,
        "name": _optional(call.name),
        "kind": str(call.kind),
        "status": str(call.status),
        "record": as_json(call),
    }


def figure_rows(owner: str, key: int, run: Run, call: ToolCall) -> list[Values]:
    took, program = call.duration_ms, program_run_by(call)
    row = {
        "owner": owner,
        "started_at": call.started_at,
        "key": key,
        "path_index": 0,
        "duration_ms": took and min(took, LATEST),
        "status": str(call.status),
        "name": _optional(call.name),
        "kind": str(call.kind),
        "program": program and label(program),
        "path": None,
        "provider": _optional(run.provider),
        "workspace": _optional(run.workspace),
        "server_id": _optional(run.server_id),
    }
    paths = enumerate(dict.fromkeys(call.paths))
    return [row | {"path_index": index, "path": label(path)} for index, path in paths] or [row]


def interaction_row(owner: str, run_key: int, interaction: Interaction) -> Values:
    return {
        "owner": owner,
        "id": label(interaction.id),
        "run_key": run_key,
        "created_at": interaction.created_at,
        "status": interaction.status.value,
        "record": as_json(interaction),
    }


def session_row(owner: str, session: Session) -> Values:
    return {
        "owner": owner,
        "id": label(session.id),
        "created_at": session.created_at,
        "updated_at": session.updated_at,
        "workspace": _optional(session.workspace),
        "client_id": _optional(session.client_id),
        "live_run_id": _optional(session.live_run_id),
        "record": as_json(session),
    }


def job_row(owner: str, job: Job) -> Values:
    return {
        "owner": owner,
        "id": label(job.id),
        "session_id": label(job.session_id),
        "machine_id": label(job.machine_id),
        "created_at": job.created_at,
        "finished": int(job.result is not None),
        "reads_only": 1 if job.reads_only else None,
        "record": as_json(job),
    }
