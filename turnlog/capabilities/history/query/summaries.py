"""A session with its usage, and with what is needed to compare it with others. These block."""

from turnlog.model.access import Caller
from turnlog.model.queries import GroupBy, RunFilter
from turnlog.model.records import FileChange, Run, Session, Trigger

from .listings import estimates_of
from .replies import views
from .replies.shapes import SessionView
from .sources import Sources
from .texts.diff_pages import outline_of
from .texts.session_diffs import DiffFinder

_ANSWER_CHARS = 400
_FILES = 10


def with_usage(sources: Sources, caller: Caller, session: Session, last: Run | None = None) -> SessionView:
    turns = RunFilter(session_id=session.id, trigger=(Trigger.SUBAGENT, Trigger.IMPORT))
    totals = sources.store.group_runs(caller.owner, turns, GroupBy.PROVIDER, sources.zone)
    estimates = filter(None, estimates_of(sources, caller.owner, turns, GroupBy.PROVIDER, totals).values())
    return views.session_view(session, totals, last, list(estimates))


def summary(sources: Sources, caller: Caller, session: Session, last: Run | None) -> SessionView:
    """Verdict and answer are those of its live or `last` run, so neither stands for work that has changed since."""
    view = with_usage(sources, caller, session, last) | {"resumeCommand": None, "worktree": None}
    detail = last and sources.rows.get_detail(caller.owner, last.id, chars=_ANSWER_CHARS, calls=0, call_chars=0)
    if detail:
        view["lastRunId"] = detail.run.id
        if detail.result:
            view |= {"result": detail.result.text, "truncated": not detail.result.whole or None}
        if detail.receipt and detail.receipt.files == ():  # no diff is stored until something changes
            view["files"] = []
    return views.present(_with_files(sources, caller, session, view))


def _with_files(sources: Sources, caller: Caller, session: Session, view: SessionView) -> SessionView:
    """With the files of its last stored diff. If that leaves something out, nothing is counted."""
    diff = next(DiffFinder(sources.rows, sources.store).newest_first(caller.owner, session.id), None)
    if diff is None:
        return view
    chunk = (head := diff.read(0, 1)) and head.size and diff.read(0, head.size)
    outline = outline_of(sources, chunk.data if chunk else b"")
    files = []
    for each in outline.files[:_FILES]:
        added, removed = (each.added, each.removed) if outline.whole and not each.file.binary else (None, None)
        files.append(views.file_view(FileChange(each.file.path, each.file.change, added, removed, each.file.old_path)))
    view = view | {"files": files}
    if outline.count > _FILES or not outline.whole:
        view |= {"fileCount": outline.count if outline.whole else None, "truncated": True}
    return view
