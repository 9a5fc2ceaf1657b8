"""The settings that make a Codex thread keep to an access level."""

from pathlib import Path

from turnlog.model.access import Access
from turnlog.model.dialects.fields import as_object, dig
from turnlog.model.records import Json

from ..base import TurnSpec
from ..common import not_enforced
from . import CODEX

AFTER_READING = {"permissions": ":read-only"}
"""A thread remembers its profile by name, and a terminal could not resume it with ours."""

_PROFILE = "turnlog-read"
_SANDBOXES = {Access.EDIT: "workspace-write", Access.FULL: "danger-full-access"}
_REPORTED = {Access.READ: ("readOnly", "never", "user"), Access.EDIT: ("workspaceWrite", "untrusted", "user")}
_OUTSIDE_THE_SANDBOX = ("hooks", "plugins", "apps", "browser_use", "computer_use", "skill_mcp_dependency_install")


def _unreadable(spec: TurnSpec) -> Path:
    return spec.scratch / "unreadable"


def prepare(spec: TurnSpec) -> None:
    """It blocks."""
    if spec.access is Access.READ:
        _unreadable(spec).mkdir(exist_ok=True)


def settings(spec: TurnSpec, effective: Json) -> Json:
    """For starting, resuming or forking a thread. `effective` is what Codex's own settings come to in the folder."""
    # Sub-agents and goals work on after the turn has ended.
    config: Json = {"agents.enabled": False, "features.goals": False}
    common = {"model": spec.model, "approvalsReviewer": "user", "config": config}
    if spec.access is not Access.READ:
        return {**common, "sandbox": _SANDBOXES[spec.access], "approvalPolicy": "untrusted"}
    # An `allow` in a rules file lets a command out of the plain read-only sandbox, but never out of one that
    # denies the reading of some path. Hence a profile that denies an empty folder.
    config[f"permissions.{_PROFILE}"] = {"filesystem": {":root": "read", str(_unreadable(spec)): "deny"}}
    config |= {f"features.{name}": False for name in _OUTSIDE_THE_SANDBOX}
    config["mcp_servers"] = {name: {"enabled": False} for name in as_object(effective.get("mcp_servers"))}
    config["notify"] = []
    return {**common, "permissions": _PROFILE, "approvalPolicy": "never"}


def check(access: Access, opened: Json) -> None:
    found = (dig(opened, "sandbox", "type"), opened.get("approvalPolicy"), opened.get("approvalsReviewer") or "user")
    if found != _REPORTED.get(access, found):
        raise not_enforced(CODEX.label, "the sandbox {} and the approval policy {}, reviewed by {}".format(*found))
    if access is Access.READ and (profile := dig(opened, "activePermissionProfile", "id")) != _PROFILE:
        raise not_enforced(CODEX.label, f"the permission profile {profile}")
