"""The settings that make a Codex thread keep to an access level."""

from pathlib import Path

from turnlog.model.access import Access
from turnlog.model.dialects.fields import as_object, dig
from turnlog.model.records import Json

from ..base import TurnSpec
from ..common import not_enforced
from .parser import LABEL

# The sandbox as it is asked for and as it is reported, and when Codex asks.
_LEVELS = {
    Access.READ: ("read-only", "readOnly", "never"),
    Access.EDIT: ("workspace-write", "workspaceWrite", "untrusted"),
    Access.FULL: ("danger-full-access", "dangerFullAccess", "untrusted"),
}
_OUTSIDE_THE_SANDBOX = (
    *("hooks", "plugins", "apps", "browser_use", "computer_use", "image_generation", "skill_mcp_dependency_install"),
)


def settings(spec: TurnSpec, folder: Path, effective: Json) -> Json:
    """For starting, resuming or forking a thread. `effective` is what Codex's own settings come to in the folder."""
    sandbox, _, policy = _LEVELS[spec.access]
    # Sub-agents and goals work on after the turn has ended.
    config: Json = {"agents.enabled": False, "features.goals": False}
    if spec.access is Access.READ:
        config |= {f"features.{name}": False for name in _OUTSIDE_THE_SANDBOX}
        config["mcp_servers"] = {name: {"enabled": False} for name in as_object(effective.get("mcp_servers"))}
        config["notify"] = []
    return {
        "model": spec.model,
        "sandbox": sandbox,
        "approvalPolicy": policy,
        "approvalsReviewer": "user",
        "config": config,
    }


def check(access: Access, opened: Json) -> None:
    _, sandbox, policy = _LEVELS[access]
    found = (dig(opened, "sandbox", "type"), opened.get("approvalPolicy"), opened.get("approvalsReviewer") or "user")
    if access is not Access.FULL and found != (sandbox, policy, "user"):
        raise not_enforced(LABEL, "the sandbox {} and the approval policy {}, reviewed by {}".format(*found))
