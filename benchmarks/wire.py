"""The thinnest MCP client over HTTP. The SDK's costs more than a server does, which would flatter every ratio."""

import json
import select
import socket
import time

import httptools

MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
_PATIENCE = 120
_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1"},
}


class Refused(Exception):
    """A reply that is an error of any kind."""


class _Response:
    def __init__(self):
        self.body, self.complete = b"", False

    def on_body(self, data):
        self.body += data

    def on_message_complete(self):
        self.complete = True

    def result(self):
        lines = self.body.splitlines()
        events = [line.removeprefix(b"data:") for line in lines if line.startswith(b"data:")]
        result = json.loads(events[-1] if events else self.body).get("result")
        if result is None or result.get("isError"):
            raise Refused(self.body.decode())
        return result


class Wire:
    """One connection, kept alive. A server closes one that has been idle, so it is then opened again, untimed."""

    def __init__(self, port, token):
        self._port = port
        self._connect()
        self._head = (
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        )

    def _connect(self):
        self._socket = socket.create_connection(("127.0.0.1", self._port), _PATIENCE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self):
        self._socket.close()

    def _ask(self, method, params, protocol=MODERN):
        head = f"{self._head}MCP-Protocol-Version: {protocol}\r\n"
        if protocol == MODERN:
            params["_meta"] = _META
            head += f"Mcp-Method: {method}\r\n"
            head += f"Mcp-Name: {params['name']}\r\n" if "name" in params else ""
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
        parser = httptools.HttpResponseParser(response := _Response())
        if select.select([self._socket], [], [], 0)[0]:
            self.close()
            self._connect()
        began = time.perf_counter()
        self._socket.sendall(request)
        while not response.complete:
            if not (data := self._socket.recv(1 << 16)):
                raise ConnectionError("the server hung up")
            parser.feed_data(data)
        return time.perf_counter() - began, response.result()

    def timed(self, tool, arguments, protocol=MODERN):
        """The seconds from the first byte sent to the last one received, and the reply."""
        seconds, result = self._ask("tools/call", {"name": tool, "arguments": arguments}, protocol)
        return seconds, result["structuredContent"]

    def introduction(self):
        """What a host gives its model before any call: the server's instructions and its tools."""
        return self._ask("server/discover", {})[1]["instructions"], self._ask("tools/list", {})[1]["tools"]

    def call(self, tool, /, **arguments):
        return self.timed(tool, arguments)[1]

    def start(self, prompt, target="standin", **arguments):
        """A new session's run, at once."""
        options = {"operation": "start", "target": target, "prompt": prompt, "waitSeconds": 0} | arguments
        return self.call("subagent.session", **options)["run"]

    def completed(self, run):
        while run["status"] in ("queued", "running"):
            run = self.call("get", id=run["id"], waitSeconds=45)["run"]
        if run["status"] != "completed":
            raise Refused(run)
        return run

    def turn(self, prompt, target="standin", **arguments):
        """One whole turn, which is never taken for a repeat of the last."""
        fresh = {"waitSeconds": 45, "operationId": f"bench-{time.time_ns()}"}
        return self.completed(self.start(prompt, target, **fresh | arguments))
