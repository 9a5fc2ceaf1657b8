"""The owner's web console. Its pages read and act through the same `Reader` and `Agents` as the tools.

`_PAGES` below leads to each module in `pages`. `request` is what every handler gets, `actions` and `filters` have the
forms that pages share, and `rendering`, `markup`, `highlighting` and `wording` serve the templates.
"""

from starlette.responses import Response
from starlette.routing import Route

from turnlog.capabilities.history.query.queries import Queries
from turnlog.model.errors import Code, TurnlogError
from turnlog.server.http.app import Web

from .pages import compare, files, live, prompts, run, runs, session, status, texts, usage
from .rendering import ASSET_TYPES, HEADERS, asset
from .request import CONSOLE, ConsoleRequest, Handler, endpoint


async def _serve_asset(request: ConsoleRequest) -> Response:
    """The stylesheet or the script. Its address carries a digest, so a browser fetches it once."""
    if (name := request.http.path_params["name"]) not in ASSET_TYPES:
        raise TurnlogError(Code.NOT_FOUND, "There is no such file.")
    headers = HEADERS | {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(asset(name), headers=headers, media_type=ASSET_TYPES[name])


_PAGES: tuple[tuple[str, Handler, Handler | None], ...] = (
    ("/", runs.show, None),
    ("/runs/{id}", run.show, run.act),
    ("/runs/{id}/calls", run.show_calls, None),
    ("/runs/{id}/diff", texts.show_diff, None),
    ("/runs/{id}/text/{part}", texts.show_text, None),
    ("/calls/{id}/text/{part}", texts.show_text, None),
    ("/sessions/{id}", session.show, session.act),
    ("/sessions/{id}/compare", compare.show, None),
    ("/sessions/{id}/diff", texts.show_diff, None),
    ("/sessions/{id}/files", files.show, None),
    ("/sessions/{id}/text/{part}", texts.show_text, None),
    ("/new", prompts.show_new, prompts.start),
    ("/usage", usage.show, None),
    ("/status", status.show, status.revoke),
    ("/events", live.events, None),
    ("/assets/{name}", _serve_asset, None),
)


def _by_whole_id(handler: Handler) -> Handler:
    """An address may hold a short id, as the command line prints it."""

    async def handle(request: ConsoleRequest) -> Response:
        given = request.http.path_params
        if "id" in given:
            given["id"] = await request.reader.read(Queries.whole_id, CONSOLE, given["id"])
        return await handler(request)

    return handle


def console_routes(web: Web) -> list[Route]:
    """A form posts to its own page, which can then show a refusal beside what was typed."""
    pages = [page for page in _PAGES if web.runtime.delegates or page[0] not in ("/new", "/sessions/{id}/files")]
    return [
        Route(
            path,
            endpoint(web, _by_whole_id(show), _by_whole_id(act) if act else None),
            methods=["GET", "POST"] if act else ["GET"],
        )
        for path, show, act in pages
    ]
