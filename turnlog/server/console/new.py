"""The form for a new task."""

from starlette.responses import Response

from turnlog.capabilities.history.query.replies.shapes import Description

from .request import ConsoleRequest


def targets_of(described: Description) -> dict[str, dict[str, str]]:
    """The providers that some machine can run, and their profiles: a label for each name, by group."""
    providers = {each["name"]: each["name"] for each in described["providers"] if each["available"]}
    profiles = {
        each["name"]: f"{each['name']} ({each['provider']}{f', in {w}' if (w := each.get('workspace')) else ''})"
        for each in described["profiles"]
        if each["provider"] in providers
    }
    return {group: names for group, names in (("Providers", providers), ("Profiles", profiles)) if names}


async def show(request: ConsoleRequest) -> Response:
    described = await request.perform("describe")
    latest = (await request.list_runs(client="console", trigger="subagent", limit=1))["runs"]
    usual = {"target": latest[0].get("provider"), "workspace": latest[0].get("workspace")} if latest else {}
    chosen = request.form or usual
    return await request.page(
        "new.html", targets=targets_of(described), workspaces=described["workspaces"], chosen=chosen
    )


async def start(request: ConsoleRequest) -> Response:
    return await request.submit("start", **request.posted("workspace", "access", "isolation"))
