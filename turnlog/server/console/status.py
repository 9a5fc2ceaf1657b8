"""Providers, workspaces, machines and connected clients."""

from anyio import to_thread
from starlette.responses import Response

from turnlog.auth.tokens import connection_view, revoke_client

from .request import ConsoleRequest


async def show(request: ConsoleRequest) -> Response:
    runtime = request.web.runtime
    connections = await to_thread.run_sync(lambda: runtime.store.auth.connections())
    return await request.page(
        "status.html",
        described=await request.perform("describe"),
        machine=runtime.config.machine_name,
        clients=[connection_view(each) for each in connections],
        mcp_url=request.web.site.resource,
    )


async def revoke(request: ConsoleRequest) -> Response:
    store, wanted = request.web.runtime.store, request.form.get("clientId")
    for connection in await to_thread.run_sync(store.auth.connections):
        if connection.client.id == wanted:
            await to_thread.run_sync(revoke_client, store, connection.client.id)
            return request.redirect("/status", f"{connection.client.name} no longer has access.")
    return request.redirect("/status", "That client no longer has access.")
