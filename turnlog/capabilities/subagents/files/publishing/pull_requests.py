"""Running the workspace's `pull_request` command, at most once with success."""

import re
from collections.abc import Sequence
from pathlib import Path

from turnlog.capabilities.history.query.chains import answering, whole_task
from turnlog.model.errors import Code
from turnlog.model.queries import Excerpt, RunFilter, Window
from turnlog.model.records import Session
from turnlog.model.words import AGENTS
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store

from .attempt import Attempt
from .committing import TRAILER
from .pushing import Published, PullRequest, Push

_TEXT_CHARS = 8000
_TITLE_CHARS = 200
_ADDRESS = re.compile(r"https?://[^\s<>\"'\x00-\x1f\x7f]{1,2000}")
_UNKNOWN = (
    "The `pull_request` command was cut off, so it is not run again. See whether the pull request exists, and "
    "otherwise open it by hand."
)


def body_of(store: Store, owner: str, session: Session, checked_run_id: str | None, caveat: str | None) -> str:
    """The session's task, its latest answer and its latest checks, as history has them."""

    def section(title: str, text: Excerpt | None) -> list[str]:
        return [f"## {title}", text.text.strip() + ("" if text.whole else " …")] if text else []

    turns = RunFilter(session_id=session.id, trigger=AGENTS)
    first_id = next((row.run.id for row in store.list_runs(owner, turns, Window(limit=1, descending=False)).rows), None)
    leaf = store.get_run(owner, session.active_run_id) if session.active_run_id else None
    answer_id = answering(whole_task(store, owner, leaf)).id if leaf else None
    first, answer, last, checked = (
        store.get_detail(owner, run_id, chars=_TEXT_CHARS, calls=0, call_chars=0) if run_id else None
        for run_id in (first_id, answer_id, session.active_run_id, checked_run_id)
    )
    checks = checked.receipt.checks if checked and checked.receipt else ()
    results = "\n".join(f"- {check.name}: {check.status}" for check in checks)
    results = results or ("Their results are no longer in the history." if checked_run_id else "None were run.")
    parts = [
        *section("Task", first.prompt if first else None),
        *section("Answer", answer.result if answer else None),
        *section("After the last fix round", last.result if last and last.run.id != answer_id else None),
        *("## Checks", results, caveat, f"{TRAILER}: {session.id}"),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def open_pull_request(attempt: Attempt, push: Push, command: Sequence[str], folder: Path, body: str) -> None:
    state = push.published and push.published.pull_request
    if state is PullRequest.ASKED:
        attempt.note(_UNKNOWN)
    if state is not PullRequest.WANTED or not command:
        return
    title = (attempt.job.message or "").strip().partition("\n")[0][:_TITLE_CHARS]
    facts = {"TURNLOG_BRANCH": push.branch, "TURNLOG_BASE": push.base, "TURNLOG_TITLE": title, "TURNLOG_BODY": body}
    # Only whole arguments are replaced, so no text can become a part of a script.
    words = [command[0], *(facts.get(word[1:], word) if word[:1] == "$" else word for word in command[1:])]
    push.keep(Published(PullRequest.ASKED))
    step = attempt.run("pull_request", words, folder, facts, stdin=body, shown=command)
    crashpoints.reached("publish.asked")
    if step.exit_code == 0:
        addresses = _ADDRESS.findall(step.stdout) or _ADDRESS.findall(step.output)
        push.keep(Published(PullRequest.OPEN, attempt.redactor.text(addresses[-1]) if addresses else None))
        return
    ended = step.not_started or (step.exit_code or 0) > 0
    if ended:
        push.keep(Published(PullRequest.WANTED))
    advice = "Remove the cause, and publish again to run it again." if ended else _UNKNOWN
    raise attempt.failed(
        f"{push.branch} is pushed, but the `pull_request` command failed.", advice, Code.PROVIDER_ERROR
    )
