import pytest

from turnlog.model.calls.commits import printed_commits
from turnlog.model.records import ToolCall
from turnlog.model.states import CallStatus, ToolKind


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("# let's commit\ngit commit -qm 'a || b' && \\\n  git log -1 --oneline", True),
        ("cat > a <<EOF\nit's\nEOF\ngit -c user.name=t commit -qam a && git rev-parse --short HEAD", True),
        ("bash -lc 'git commit -qm a && git log --oneline -1'", True),
        ("git commit -qm a; git log -1 --oneline", False),
        ("git commit -qm a && git log -1 --oneline > last", False),
        ("git commit -q --dry-run && git log -1 --oneline", False),
    ],
)
def test_a_quiet_commit_is_known_by_the_head_that_its_command_shows(command, found):
    fields = {"id": "call", "run_id": "run", "name": "Bash", "started_at": 0, "kind": ToolKind.EXECUTE}
    call = ToolCall(**fields, title=command, status=CallStatus.COMPLETED)
    assert printed_commits(call, "9f8e7d6 a\n") == ["9f8e7d6"] * found
