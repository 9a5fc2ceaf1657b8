"""What has ended in a host's conversation since it last started a turn. A host cannot be woken, so it is told then.

Nothing is marked as told. The times of a conversation's requests divide its runs' ends among their replies.
"""

from turnlog.capabilities.history.query.overlay import Overlay
from turnlog.model.access import Caller
from turnlog.model.queries import RunFilter, Window
from turnlog.model.records import Run, Trigger
from turnlog.storage.contract import Store

_LOOKED_AT = 300
_NAMED = 10


def ended_since(store: Store, rows: Overlay, caller: Caller, new: Run) -> str | None:
    """A sentence for the reply to the request that made `new`, which has a conversation. It blocks."""
    where = RunFilter(conversation_id=new.conversation_id, trigger=(Trigger.SUBAGENT,))
    page = rows.list_runs(caller.owner, where, Window(limit=_LOOKED_AT, after=(new.created_at, new.id)))
    earlier = [row.run for row in page.rows if row.run.client_id == caller.client_id]
    since = next((run.created_at for run in earlier if run.continues_run_id is None), new.created_at)
    ended = [run for run in reversed(earlier) if since < (run.finished_at or 0) <= new.created_at]
    news = [_named(run) for run in ended if not _was_in_its_reply(store, caller, run)]
    more = f", and {len(news) - _NAMED} more" if len(news) > _NAMED else ""
    return f"Ended since your last request: {', '.join(news[:_NAMED])}{more}." if news else None


def _was_in_its_reply(store: Store, caller: Caller, run: Run) -> bool:
    """A reply waits for its own run, unless that stops for an answer."""
    turn = None if run.needed_user else store.get_turn(caller.owner, run.id)
    return bool(turn and (run.finished_at or 0) <= (turn.reply_by or 0))


def _named(run: Run) -> str:
    checks = f"checks {run.verdict}" if run.verdict else None
    facts = run.status, run.error.code if run.error else None, checks, "continued" if run.next_run_id else None
    return f"{run.id} ({', '.join(filter(None, facts))})"
