"""`subagent.session`."""

from collections.abc import Mapping
from typing import Any

from mcp.types import ToolAnnotations
from pydantic.alias_generators import to_camel

from turnlog.capabilities.history.query.replies.shapes import OperationReply
from turnlog.capabilities.subagents.admission.arguments import ARGUMENTS, SessionArguments
from turnlog.capabilities.subagents.agents import Agents

from .base import Tool
from .schemas import fields_of

DOTTED_NAME = "subagent.session"
PLAIN_NAME = "subagent_session"

_DESCRIPTION = """\
Hand work to a coding agent on the user's machine, and steer it. By operation [optional]:
describe: providers, profiles, workspaces and a guide.
start: target, prompt [workspace, isolation, branch, base, fromSessionId].
resume: sessionId, prompt [target, interrupt, parentRunId]. It follows activeRunId, live or not.
Both take a turn's options, such as access, operationId, queue and fixRounds.
respond: interactionId, decision [message]. Ask the user first.
status, delete: sessionId.
stop: sessionId [runId].
apply, discard: sessionId; bring its worktree's changes to the workspace, or drop them.
commit, publish (push, open a pull request): sessionId, message. These and apply take expectedDiff.
revert: runId [paths, dryRun]. Undo the agent's file changes.
list: sessions [workspace, limit, cursor].
If the run is still live, wait for it with get. Trust verdict and receipt over its answer."""

_TAKEN = {str(operation): {*map(to_camel, needed + optional)} for operation, (needed, optional) in ARGUMENTS.items()}


def _is_unused(name: str, given: Mapping[str, Any]) -> bool:
    if name == "expectedRevision" and not given.get("parentRunId"):
        return True
    return name not in _TAKEN.get(str(given.get("operation")), ()) and any(name in each for each in _TAKEN.values())


def session_tool(agents: Agents) -> Tool:
    return Tool(
        DOTTED_NAME,
        "Delegate to a coding agent",
        _DESCRIPTION,
        SessionArguments,
        fields_of(OperationReply),
        ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True),
        agents.perform,
        aliases=(PLAIN_NAME,),
        is_unused=_is_unused,
    )
