"""A one-line fix, from a task to a pull request, as a host would do it, on the pinned CLIs and a bare remote."""

import json

from tests.capabilities.subagents.files.publishing.project import URL, Project
from tests.support import scripted_model

from . import servers
from .figures import Figure

_FIX = """Refunds are rounded down. Round them to the nearest cent.
WRITE refund.sh printf '%.2f' "$1"
RUN sh test.sh
SAY Refunds are now rounded to the nearest cent, and the test passes."""
_REVIEW = "Review this change.\nSAY The fix is right. I found nothing to change."
_PAIRS = (("claude", "codex", "Claude Code"), ("codex", "claude", "Codex"))


class _Host:
    """It keeps every reply, and waits or approves only where a reply makes it."""

    def __init__(self, wire):
        self._wire, self.replies, self.approvals = wire, [], 0

    def call(self, tool, **arguments):
        self.replies.append(self._wire.call(tool, **arguments))
        return self.replies[-1]

    def turn(self, **arguments):
        run = self.call("subagent.session", operation="start", waitSeconds=45, **arguments)["run"]
        while run["status"] in ("queued", "running", "waiting"):
            if pending := run.get("pending"):
                self.approvals += 1
                answer = {"interactionId": pending[0]["id"], "decision": "allow"}
                run = self.call("subagent.session", operation="respond", **answer)["run"]
            else:
                run = self.call("get", id=run["id"], waitSeconds=45)["run"]
        assert run["status"] == "completed", run
        return run


def _kilobytes(replies):
    return sum(len(json.dumps(each, separators=(",", ":")).encode()) for each in replies) / 1000


def _job(host, author, reviewer):
    run = host.turn(target=author, prompt=_FIX, isolation="worktree", branch=f"fix/{author}")
    assert run["verdict"] == "passed", run
    session_id = run["sessionId"]
    host.turn(target=reviewer, prompt=_REVIEW, fromSessionId=session_id, access="read")
    diff_id = host.call("get", id=session_id, part="diff")["diffId"]
    asked = {"sessionId": session_id, "message": "Round refunds to the nearest cent", "expectedDiff": diff_id}
    return host.call("subagent.session", operation="publish", **asked)


def figures(bench):
    home = servers.home_on(bench.folder())
    project = Project(home)
    (home.shop / "refund.sh").write_text('printf %s "${1%?}"\n')
    (home.shop / "test.sh").write_text('test "$(sh refund.sh 1.269)" = 1.27\n')
    project.sh("git add .; git commit -qm refunds; git push -q origin main")
    project.settings |= {"allow": ["sh test.sh"], "checks": {"tests": "sh test.sh"}}
    with scripted_model.serve() as model:
        for name, *_ in _PAIRS:
            home.add_cli(name, model)
        with servers.turnlog(home) as server:
            instructions, tools = server.wire.introduction()
            yield Figure("What a host reads before its first call: the tools", _kilobytes([tools]), "KB", target=16)
            yield Figure("What a host reads besides: the instructions", _kilobytes([instructions]), "KB")
            for author, reviewer, label in _PAIRS:
                done = _job(host := _Host(server.wire), author, reviewer)
                assert (done["url"], done["commit"]) == (URL, project.there(f"git rev-parse fix/{author}")), done
                work = f"From a task to a pull request, fixed by {label}"
                yield Figure(f"{work}: calls", len(host.replies), "", target=4)
                yield Figure(f"{work}: approvals", host.approvals, "", target=0)
                yield Figure(f"{work}: replies", _kilobytes(host.replies), "KB", target=6)
