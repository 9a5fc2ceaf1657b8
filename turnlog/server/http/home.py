"""The owner's front page: where hosts connect, and which have."""

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from turnlog.auth.login import current_login
from turnlog.auth.pages import page

from .app import Web


def home_routes(web: Web) -> list[Route]:
    async def home(request: Request) -> Response:
        connections = await to_thread.run_sync(web.runtime.store.auth.connections)
        names = [each.client.name for each in connections]
        return page("home.html", url=web.site.resource, names=names, csrf=current_login(request).csrf)

    return [Route("/", home)]
