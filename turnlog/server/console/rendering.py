"""Templates, and the headers of every page. Jinja is loaded with the first page, not with the server."""

from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import TYPE_CHECKING

from turnlog.auth.pages import PAGE_HEADERS
from turnlog.model import limits
from turnlog.model.text import counted, duration, money, relative_title, repeats, share_of, size

from . import wording

if TYPE_CHECKING:
    from jinja2 import Environment

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    **PAGE_HEADERS,
}

_THEME = files("turnlog.auth") / "templates/theme.css"
_STATIC = files(__package__) / "static"
ASSET_TYPES = {"console.css": "text/css", "console.js": "text/javascript"}


@cache
def asset(name: str) -> bytes:
    """All the files of its kind in `static`, as one: its own first, and the others in the order of their names.

    The stylesheet begins with the login page's theme.
    """
    kind = name.rpartition(".")[2]
    others = sorted(each.name for each in _STATIC.iterdir() if each.name.endswith(f".{kind}") and each.name != name)
    theme = _THEME.read_bytes() if kind == "css" else b""
    return theme + b"".join((_STATIC / each).read_bytes() for each in (name, *others))


@cache
def _asset_url(name: str) -> str:
    return f"/assets/{name}?v={sha256(asset(name)).hexdigest()[:12]}"


@cache
def _templates() -> "Environment":
    from jinja2 import ChainableUndefined, Environment, PackageLoader

    from . import highlighting, markup

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=ChainableUndefined,  # views leave absent values out
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        *(markup.markdown, markup.visible, markup.legible, markup.with_code, markup.without_escapes, markup.indented),
        *(
            counted,
            relative_title,
            repeats,
            wording.worded,
            duration,
            money,
            share_of,
            size,
            wording.thousands,
            wording.title_of,
        ),
        *(highlighting.highlighted, markup.with_links),
    )
    templates.filters.update({each.__name__: each for each in filters})
    templates.globals.update(
        asset_url=_asset_url, limits=limits, text_chars=wording.TEXT_CHARS, turn_address=wording.turn_address
    )
    return templates


def render(name: str, values: Mapping[str, object]) -> bytes:
    """It blocks. A lone surrogate, as in a folder's name, is shown as an escape."""
    return _templates().get_template(name).render(values).encode(errors="backslashreplace")
