"""An MCP server that keeps a history of its own tool calls.

    python examples/shop.py                 over stdio
    python examples/shop.py --port 8000     over HTTP, at http://127.0.0.1:8000/mcp

Call its tools, then ask `history_list`, or browse with `turnlog serve --database history.db`.
"""

import argparse
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver import Elicit, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

from turnlog import History

CARD_NUMBER = r"\b\d{4}(?: \d{4}){3}\b"

server = MCPServer("shop")
history = History("sqlite:///history.db", exclude=["ping"], redact=[CARD_NUMBER], retention="90d", tracebacks=True)
history.attach(server)

stock = {"tea": 12, "coffee": 3}


class Confirmation(BaseModel):
    sure: bool


def confirm(item: str) -> Elicit[Confirmation]:
    return Elicit(f"Really stop selling {item}?", Confirmation)


@server.tool()
def order(item: str, count: int, card: str) -> str:
    """Buy something. The card's number never reaches the history."""
    with history.current().tool_call("stock.read", {"item": item}, kind="read") as call:
        call.result = left = stock.get(item, 0)
    if left < count:
        raise ToolError(f"Only {left} left.")
    stock[item] = left - count
    return f"Ordered {count} {item}, paid with {card}."


@server.tool()
def discontinue(item: str, confirmation: Annotated[Confirmation, Resolve(confirm)]) -> str:
    """Stop selling something. The question and its answer are recorded as an interaction."""
    if not confirmation.sure:
        return f"Still selling {item}."
    stock.pop(item, None)
    return f"No longer selling {item}."


@server.tool()
def ping() -> str:
    """Excluded, so it is not recorded."""
    return "pong"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    if port := parser.parse_args().port:
        server.run("streamable-http", port=port)
    else:
        server.run()
