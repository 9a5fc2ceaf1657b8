"""The card that a host shows in its chat for a call of `subagent.session`: an MCP App, which is one HTML resource.

It is a client of the tools like any other, so the server keeps nothing for it. `host.js` talks to the host, `view.js`
draws, `finding.js` finds a run whose reply is missing, and `card.js` follows the run.
"""

from importlib.resources import files
from string import Template

from mcp.server.apps import Apps, ResourceCsp

from turnlog import __version__
from turnlog.model.records import Json

CARD_URI = "ui://turnlog/card.html"
"""It names no version, since a host keeps its copy of the tool list across updates."""
CARD_META: Json = {"ui": {"resourceUri": CARD_URI}}

_SCRIPTS = ("host.js", "view.js", "finding.js", "card.js")


def calling(tool: str) -> str:
    """The attribute that tells the card under which name its host knows the tool."""
    return f'data-tool="{tool}"'


def card_app(tool: str) -> Apps:
    """It is offered to every client, since some show cards without declaring that they do."""

    def read(name: str) -> str:
        return (files(__name__) / name).read_text(encoding="utf-8")

    html = Template(read("card.html")).substitute(
        tool=calling(tool), version=__version__, style=read("card.css"), script="\n".join(map(read, _SCRIPTS))
    )
    apps = Apps()
    apps.add_html_resource(
        CARD_URI,
        html,
        name="card",
        description="The page that shows a run in a chat. It holds no data.",
        csp=ResourceCsp(connect_domains=[], resource_domains=[]),
        prefers_border=True,
    )
    return apps
