"""Untrusted text as HTML. These are the only places where text becomes markup without Jinja's escaping."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain, groupby, pairwise
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from turnlog.model import search
from turnlog.model.text import CONTROLS

from .wording import ID

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_UNUSUAL = re.compile(r"[^\t\n -~]+")
# Letters, marks and symbols that draw nothing: fillers, variation selectors, the empty Braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)
_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_UNRULY = re.compile(f"[{CONTROLS}]+")
_PAGES = {"run": "runs", "ses": "sessions"}
_CODE = re.compile(r"`([^`\n]+)`")
_FOUND = Markup("<mark>{}</mark>")
_ADDRESS = re.compile(r"(https?://[!#-;=?-~]*[\w/])", re.ASCII)
_WEB_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


def visible(text: str) -> Markup:
    """With each character that is invisible, or that reorders others, shown as its code point."""
    return _marked(_UNUSUAL, text)


def legible(text: str, searched: search.Query | None = None) -> Markup:
    """For prose, where emoji and many scripts need joiners: only what controls or reorders is shown so.

    What a search has found in it is marked.
    """
    cuts = [0, *chain.from_iterable(search.spans(searched, text) if searched else ()), len(text)]
    pieces = (_marked(_UNRULY, text[start:end]) for start, end in pairwise(cuts))
    return Markup().join(_FOUND.format(piece) if place % 2 else piece for place, piece in enumerate(pieces))


def _marked(suspects: re.Pattern[str], text: str) -> Markup:
    return Markup(suspects.sub(lambda run: "".join(_shown(*each) for each in groupby(run[0])), str(escape(text))))


def _shown(character: str, repeats: Any) -> str:
    count = len(list(repeats))
    if unicodedata.category(character)[0] not in "CZ" and not _BLANK.match(character):
        return character * count
    return f'<span class="unseen">U+{ord(character):04X}{f"×{count}" if count > 1 else ""}</span>'


def without_escapes(log: str) -> str:
    """Without a terminal's colours and cursor moves."""
    return _TERMINAL_ESCAPE.sub("", log).replace("\r\n", "\n")


def with_code(message: str, titles: Mapping[str, str] | None = None) -> Markup:
    """One of turnlog's own messages. Names in backticks become code, and ids links, by their titles where given."""

    def link(found: re.Match[str]) -> str:
        title = titles and titles.get(found[0])
        return f'<a href="/{_PAGES[found[1]]}/{found[0]}">{f"“{legible(title)}”" if title else found[0]}</a>'

    return Markup(ID.sub(link, _CODE.sub(r"<code>\1</code>", str(legible(message)))))


def with_links(message: str) -> Markup:
    """One of turnlog's own messages, in which a web address, such as a pull request's, becomes a link."""
    pieces = enumerate(_ADDRESS.split(message))
    link = Markup("{}{}</a>")
    return Markup().join(
        link.format(Markup(_anchor(piece)), visible(piece)) if place % 2 else with_code(piece)
        for place, piece in pieces
    )


def indented(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def markdown(text: str) -> Markup:
    """Raw HTML stays text, an image becomes a link, and only web and mail addresses are links."""
    return Markup(_markdown().render(text))


def _anchor(address: object) -> str:
    if _WEB_LINK.match(str(address)):
        return f'<a href="{escape(address)}" rel="noopener noreferrer nofollow" target="_blank">'
    return "<a>"


def _tag(renderer: object, tokens: Sequence["Token"], index: int, options: object, env: object) -> str:
    token = tokens[index]
    match token.type:
        case "link_open":
            return _anchor(token.attrs["href"])
        case "image":
            return f"{_anchor(token.attrs['src'])}[image: {escape(token.content or token.attrs['src'])}]</a>"
        case "heading_open" | "heading_close":  # below the page's own two levels
            return f"<{'/' * (token.nesting < 0)}h{min(6, int(token.tag[1]) + 2)}>"
        case "table_open":
            return '<div class="scroll" tabindex="0"><table>'
        case "table_close":
            return "</table></div>"
        case _:  # a cell: its alignment comes as a style attribute, which the policy forbids
            side = str(token.attrs.get("style", "")).removeprefix("text-align:")
            return f'<{token.tag} class="{side}">' if side in ("right", "center") else f"<{token.tag}>"


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    tags = ("link_open", "image", "heading_open", "heading_close", "table_open", "table_close", "th_open", "td_open")
    for name in tags:
        parser.add_render_rule(name, _tag)
    return parser
