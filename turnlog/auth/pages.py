"""Rendering the pages that are shown before a login. The console shares their `theme.css` and `PAGE_HEADERS`."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from starlette.responses import HTMLResponse

if TYPE_CHECKING:
    from jinja2 import Environment

PAGE_HEADERS = {
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with `no-referrer`, a browser would post our forms with `Origin: null`
    "Cache-Control": "no-store",
}


@cache
def stylesheet() -> str:
    """It is inlined, so that no further route has to be open."""
    folder = files(__package__) / "templates"
    return "".join((folder / name).read_text(encoding="utf-8") for name in ("theme.css", "card.css"))


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader(__package__)
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


@cache
def _headers() -> dict[str, str]:
    style = base64.b64encode(hashlib.sha256(stylesheet().encode()).digest()).decode()
    # No `form-action`: Chromium applies it to the redirect after a form, and would never reach the host.
    policy = f"default-src 'none'; style-src 'sha256-{style}'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
    return {"Content-Security-Policy": policy, **PAGE_HEADERS}


def page(name: str, status: int = 200, headers: Mapping[str, str] | None = None, /, **values: object) -> HTMLResponse:
    html = _templates().get_template(name).render(stylesheet=stylesheet(), **values)
    return HTMLResponse(html, status, {**_headers(), **(headers or {})})


def problem_page(status: int, title: str, message: str, link: tuple[str, str] | None = None) -> HTMLResponse:
    """`link` is the text and the address of the way onward."""
    return page("problem.html", status, title=title, message=message, link=link)
