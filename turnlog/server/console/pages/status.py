"""Providers, workspaces, machines and connected clients."""

from anyio import to_thread
from starlette.responses import Response

from turnlog.auth.tokens import connection_view, revoke_client

from ..request import ConsoleRequest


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
    clients = [each.client for each in await to_thread.run_sync(store.auth.connections)]
    for client in clients:
        if client.id == wanted:
            await to_thread.run_sync(revoke_client, store, client.id)
            has_namesake = sum(each.name == client.name for each in clients) > 1
            name = f"{client.name} ({client.id})" if has_namesake else client.name
            return request.redirect("/status", f"{name} no longer has access.")
    return request.redirect("/status", "That client no longer has access.")
