"""The form for a new task."""

from starlette.responses import Response

from turnlog.capabilities.history.query.replies.shapes import Description

from .visit import Visit


def targets_of(described: Description) -> dict[str, dict[str, str]]:
    """The providers that some machine can run, and their profiles: a label for each name, by group."""
    providers = {each["name"]: each["name"] for each in described["providers"] if each["available"]}
    profiles = {
        each["name"]: f"{each['name']} ({each['provider']}{f', in {w}' if (w := each.get('workspace')) else ''})"
        for each in described["profiles"]
        if each["provider"] in providers
    }
    return {group: names for group, names in (("Providers", providers), ("Profiles", profiles)) if names}


async def show(visit: Visit) -> Response:
    described = await visit.perform("describe")
    latest = (await visit.list_runs(client="console", trigger="subagent", limit=1))["runs"]
    usual = {"target": latest[0].get("provider"), "workspace": latest[0].get("workspace")} if latest else {}
    chosen = visit.form or usual
    return await visit.page(
        "new.html", targets=targets_of(described), workspaces=described["workspaces"], chosen=chosen
    )


async def start(visit: Visit) -> Response:
    return await visit.submit("start", **visit.posted("workspace", "access", "isolation"))
