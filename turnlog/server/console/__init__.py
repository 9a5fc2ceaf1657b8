"""The owner's web console. Its pages call the same capability functions as the tools."""

from starlette.routing import Route

from turnlog.server.http.app import Web

from . import assets, live, new, run, runs, session, status, texts, usage
from .visit import Handler, endpoint

_PAGES: tuple[tuple[str, Handler, Handler | None], ...] = (
    ("/", runs.show, None),
    ("/runs/{id}", run.show, run.act),
    ("/runs/{id}/calls", run.show_calls, None),
    ("/runs/{id}/diff", texts.show_diff, None),
    ("/runs/{id}/text/{part}", texts.show_text, None),
    ("/calls/{id}/text/{part}", texts.show_text, None),
    ("/sessions/{id}", session.show, session.act),
    ("/sessions/{id}/diff", texts.show_diff, None),
    ("/new", new.show, new.start),
    ("/usage", usage.show, None),
    ("/status", status.show, status.revoke),
    ("/events", live.events, None),
    ("/assets/{name}", assets.serve, None),
)


def console_routes(web: Web) -> list[Route]:
    """A form posts to its own page, which can then show a refusal beside what was typed."""
    return [
        Route(path, endpoint(web, show, act), methods=["GET", "POST"] if act else ["GET"]) for path, show, act in _PAGES
    ]
