"""Providers, workspaces, machines and connected clients."""

from anyio import to_thread
from starlette.responses import Response

from turnlog.auth.tokens import connection_view

from .visit import Visit


async def show(visit: Visit) -> Response:
    runtime = visit.web.runtime
    connections = await to_thread.run_sync(lambda: runtime.store.auth.connections())
    return await visit.page(
        "status.html",
        described=await visit.perform("describe"),
        machine=runtime.config.machine_name,
        clients=[connection_view(each) for each in connections],
        mcp_url=visit.web.site.resource,
    )


async def revoke(visit: Visit) -> Response:
    auth, wanted = visit.web.runtime.store.auth, visit.form.get("clientId")
    for connection in await to_thread.run_sync(auth.connections):
        if connection.client.id == wanted:
            await to_thread.run_sync(auth.revoke_client, connection.client.id)
            return visit.go("/status", f"{connection.client.name} no longer has access.")
    return visit.go("/status", "That client no longer has access.")
