"""A stand-in ACP agent: standard library only, and ready in a few milliseconds.

    [providers.standin]
    protocol = "acp"
    command = standin.command(home)      # and standin.journal(home) lists the prompts that it received

The prompt is the script, one directive at the start of a line. Other lines are ignored. If it holds the line
`Task:`, only what follows the last one is played. All directives are played, in order; with none it answers `ok`.

    SAY <text>             one message. The last one is the answer
    RUN <command>          a shell tool call, really run, in an OS session of its own as the real CLIs do
    ASK <command>          the same, once permission is given. The script goes on after a denial
    WRITE <path> <text>    ask permission for an edit, then write the text and a newline
    SEEN <word>            say `yes` if the session so far has the word outside SEEN lines, else `no`
    RECALL                 say the session's first prompt
    ROUND <n> <directive>  in a session's first prompt: play it in fix round n, and not now
    WAIT <path>            wait until that file exists
    SLEEP <seconds>        wait that long
    LATE <seconds> <text>  go on with the answer that long after the turn's end
    HANG                   wait until cancelled
    STUBBORN               from here on ignore a cancel, SIGTERM and the end of stdin
    EXIT <code>            exit at once. A negative code is a signal
    FAIL <status>          fail the turn with that HTTP status, such as 401, 429 or 500
    LIMIT <name>           fail the turn with status 429 if the agent's home has that name
    STOP <reason>          end the turn with that stop reason, such as max_tokens or refusal
    USAGE <input> <cached> <output> [<cost>]    this turn's usage (100 40 20), or `USAGE none`
    PRINT <bytes>          say that many bytes, as one message of short lines
    CALLS <count> [<bytes>]    that many finished tool calls, `echo 0` and so on, each with a result of that size
    RAW <text>             write exactly these bytes to stdout. Python's escapes work: \\xff, \\n
    JUNK <bytes>           write one line of that size that is no protocol message
    STDERR <text>          write a line to stderr
    UPDATE <json>          send that session update
    REQUEST <method> <json>    send that request, and say the reply's result or error as JSON

Flags, for what happens before the prompt:

    --no-initialize   never answer `initialize`        --no-session   never answer `session/new`
    --no-stdin        never read stdin                 --no-prompt    stop reading stdin once the session is open
    --no-load         offer no way to resume           --resume       offer `session/resume`, not `session/load`
    --no-images       take no images                   --no-options   offer no choice of model or thinking
    --logged-out      refuse to open a session         --exit=<code>  exit at the start, with a line on stderr
    --protocol=<n>    claim that version of ACP        --modes=<a,b>  offer these modes; the first is the default
    --login=<how>     open a session only after `authenticate`, which `works`, `fails` or `hangs`
    --late            do not promise to send nothing after a turn's end, as any other agent does not
    --hold=<path>     answer `initialize` once that file exists
    --limited=<path>  while that file exists, take each prompt and fail it with status 429 and the file's words

Its models are `standin` and `second`, and its levels of thinking `low` and `high`.
Its home holds `journal.jsonl` and `sessions/<id>.json`. Remove a session's file, and the session is lost;
damage it, and the agent crashes on loading it.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH100, PTH103, PTH105, PTH108, PTH109, PTH110, PTH111, PTH113, PTH118, PTH120, PTH123

import json
import os
import re
import select
import sys
import time

_DIRECTIVE = re.compile(r"^([A-Z]+)(?: (.*?))?\r?$", re.MULTILINE)
_TASK_LINE = re.compile(r"^Task:[ \t\r]*$", re.MULTILINE)
_POLL_SECONDS = 0.02
_PERMISSIONS = [{"optionId": f"id-{kind}", "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
_CHOICES = {"model": ("standin", "second"), "thought_level": ("low", "high")}


def command(home, *flags):
    return [sys.executable, "-I", "-S", os.path.abspath(__file__), f"--home={home}", *flags]


def journal(home):
    """Each prompt received, oldest first.

    An entry has `text`, `attachments` (`type`, `name`, `mimeType`, `sha256`), `sessionId`, `runId`, `pid`, `cwd`,
    `arguments`, `model`, `thinking` and `mode`.
    """
    try:
        with open(os.path.join(home, "journal.jsonl")) as file:
            return [json.loads(line) for line in file if line.endswith("\n")]
    except FileNotFoundError:
        return []


class Ended(Exception):
    """The reply that ends a request early."""


def refusal(code, message):
    return Ended({"error": {"code": code, "message": message}})


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def forever():
    while True:
        time.sleep(3600)


def text_block(text):
    return {"type": "text", "text": text}


def describe(block):
    import base64
    import hashlib
    from urllib.parse import unquote

    if block["type"] == "image":
        data = base64.b64decode(block["data"])
    else:
        with open(unquote(block["uri"].removeprefix("file://")), "rb") as file:
            data = file.read()
    return {key: block.get(key) for key in ("type", "name", "mimeType")} | {"sha256": hashlib.sha256(data).hexdigest()}


class Agent:
    """The protocol, and the session's file."""

    def __init__(self, flags):
        self.flags = flags
        self.home = flags.get("home") or os.path.expanduser("~/.standin")
        self.unread = bytearray()
        self.stubborn = False
        self.logged_in = not {"logged-out", "login"} & set(flags)
        self.session_id = None
        self.session = {"texts": [], "cost": 0.0}
        self.choices = {} if "no-options" in flags else dict(_CHOICES)
        if "modes" in flags:
            self.choices["mode"] = flags["modes"].split(",")
        self.chosen = {name: values[0] for name, values in self.choices.items()}

    def read(self, timeout=None):
        """The next message, or None if there was none in time."""
        while (end := self.unread.find(b"\n")) < 0:
            if not select.select([0], [], [], timeout)[0]:
                return None
            if not (data := os.read(0, 1 << 20)):
                if not self.stubborn:
                    sys.exit(0)
                time.sleep(_POLL_SECONDS)
                return None
            self.unread += data
        message = json.loads(self.unread[:end])
        del self.unread[: end + 1]
        if message.get("method") == "session/cancel" and not self.stubborn:
            raise Ended({"result": {"stopReason": "cancelled"}})
        return message

    def serve(self):
        while True:
            request = {}
            try:
                request = self.read() or {}
                reply = {"result": self.answer(request.get("method"), request.get("params"))}
            except Ended as ended:
                reply = ended.args[0]
            if "id" in request and "method" in request:
                send(id=request["id"], **reply)
            if self.session_id and "no-prompt" in self.flags:
                forever()

    def answer(self, method, params):
        if method == "initialize":
            return self.initialize()
        if method == "authenticate":
            return self.authenticate(params["methodId"])
        if method in ("session/new", "session/load", "session/resume"):
            return self.open(method, params)
        if method == "session/set_config_option":
            if params["value"] not in self.choices[params["configId"]]:
                raise refusal(-32602, "Invalid params")
            self.chosen[params["configId"]] = params["value"]
            return self.options()
        if method == "session/prompt":
            return self.prompt(params["prompt"])
        raise refusal(-32601, "Method not found")

    def initialize(self):
        if "no-initialize" in self.flags:
            forever()
        while "hold" in self.flags and not os.path.exists(self.flags["hold"]):
            self.read(_POLL_SECONDS)
        capabilities = {
            "loadSession": not {"no-load", "resume"} & set(self.flags),
            "sessionCapabilities": {"resume": {}} if "resume" in self.flags else {},
            "promptCapabilities": {"image": "no-images" not in self.flags},
            "_meta": {"turnlog": {"punctual": "late" not in self.flags}},
        }
        methods = [{"id": "browser"}, {"id": "cached_token"}] if "login" in self.flags else []
        version = int(self.flags.get("protocol", 1))
        return {"protocolVersion": version, "agentCapabilities": capabilities, "authMethods": methods}

    def authenticate(self, method):
        while self.flags["login"] == "hangs":
            self.read()
        if (self.flags["login"], method) != ("works", "cached_token"):
            raise refusal(-32603, "There is no stored token")
        self.logged_in = True
        return {}

    def open(self, method, params):
        if "no-session" in self.flags:
            forever()
        if not self.logged_in:
            raise refusal(-32000, "Authentication required")
        self.session_id = params.get("sessionId") or os.urandom(8).hex()
        if method == "session/new":
            self.remember()
            return {"sessionId": self.session_id, **self.options()}
        try:
            with open(self.path()) as file:
                self.session = json.load(file)
        except FileNotFoundError:
            raise refusal(-32002, "Session not found") from None
        if method == "session/load":
            for text in self.session["texts"]:
                self.update("agent_message_chunk", content=text_block(text))
            self.update("tool_call", toolCallId="replayed", title="replayed", status="completed")
        self.report_cost()
        return self.options()

    def options(self):
        return {
            "configOptions": [
                {"id": name, "category": name, "currentValue": self.chosen[name], "options": [{"value": v} for v in of]}
                for name, of in self.choices.items()
            ]
        }

    def path(self):
        return os.path.join(self.home, "sessions", f"{self.session_id}.json")

    def remember(self, *texts):
        self.session["texts"] += texts
        os.makedirs(os.path.dirname(self.path()), exist_ok=True)
        with open(self.path() + ".new", "w") as file:
            json.dump(self.session, file)
        os.replace(self.path() + ".new", self.path())

    def update(self, name, /, **fields):
        send(
            method="session/update", params={"sessionId": self.session_id, "update": {"sessionUpdate": name, **fields}}
        )

    def report_cost(self):
        if self.session["cost"]:
            self.update("usage_update", used=0, size=0, cost={"amount": self.session["cost"], "currency": "USD"})

    def prompt(self, blocks):
        text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        entry = {
            "text": text,
            "attachments": [describe(block) for block in blocks if block["type"] != "text"],
            "sessionId": self.session_id,
            "runId": os.environ.get("TURNLOG_RUN_ID"),
            "pid": os.getpid(),
            "cwd": os.getcwd(),
            "arguments": sys.argv[1:],
            "model": self.chosen.get("model"),
            "thinking": self.chosen.get("thought_level"),
            "mode": self.chosen.get("mode"),
        }
        with open(os.path.join(self.home, "journal.jsonl"), "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")
        self.remember(text)
        if os.path.exists(limited := self.flags.get("limited", "")):
            with open(limited) as file:
                raise refusal(-32603, f"Error 429: {file.read()}")
        if fixing := re.search(r"^Fix round (\d) of ", text, re.MULTILINE):
            text = "\n".join(re.findall(rf"^ROUND {fixing[1]} (.*)", self.session["texts"][0], re.MULTILINE))
        return Script(self).play(text)


class Script:
    """One turn. Each directive is a method."""

    def __init__(self, agent):
        self.agent = agent
        self.count = 0
        self.result = {"stopReason": "end_turn"}
        self.do_usage("100 40 20")

    def play(self, prompt):
        lines = _DIRECTIVE.findall(_TASK_LINE.split(prompt)[-1])
        steps = [(step, argument) for verb, argument in lines if (step := getattr(self, f"do_{verb.lower()}", None))]
        for step, argument in steps or [(self.do_say, "ok")]:
            step(argument)
        return self.result

    def new_id(self, prefix):
        self.count += 1
        return f"{prefix}-{self.count}"

    def wait(self, until):
        while not until():
            self.agent.read(_POLL_SECONDS)

    def request(self, method, params):
        self.count += 1  # a small number, so that it collides with the client's own ids
        send(id=self.count, method=method, params={"sessionId": self.agent.session_id, **params})
        while (reply := self.agent.read() or {}).get("id") != self.count:
            pass
        return reply

    def start(self, name, kind, title, ask=False, **fields):
        """The new call's id, or None if it was denied."""
        call = {"toolCallId": self.new_id("call"), "name": name, "kind": kind, "title": title, **fields}
        self.agent.update("tool_call", status="pending", **call)
        if ask:
            reply = self.request("session/request_permission", {"toolCall": call, "options": _PERMISSIONS})
            if reply["result"]["outcome"].get("optionId") != "id-allow_once":
                self.finish(call["toolCallId"], "The user rejected this call.", status="failed")
                return None
        return call["toolCallId"]

    def finish(self, call_id, output, status="completed", **fields):
        content = [{"type": "content", "content": text_block(output)}]
        self.agent.update("tool_call_update", toolCallId=call_id, status=status, content=content, **fields)

    def do_say(self, text):
        self.agent.remember(text)
        message_id = self.new_id("message")
        for half in (text[: len(text) // 2], text[len(text) // 2 :]):
            self.agent.update("agent_message_chunk", messageId=message_id, content=text_block(half))

    def do_run(self, line, ask=False):
        import subprocess

        if not (call_id := self.start("bash", "execute", line, ask, rawInput={"command": line})):
            return
        capture = os.path.join(self.agent.home, f"output-{os.getpid()}")
        with open(capture, "w+b") as file:
            os.unlink(capture)
            shell = subprocess.Popen(
                line, shell=True, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
            self.wait(lambda: shell.poll() is not None)
            file.seek(0)
            output = file.read().decode(errors="surrogateescape")
        self.agent.remember(output)
        self.finish(call_id, output, rawOutput={"exitCode": shell.returncode})

    def do_ask(self, line):
        self.do_run(line, ask=True)

    def do_write(self, argument):
        name, _, text = argument.partition(" ")
        path, new, old = os.path.abspath(name), text + "\n", None
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                old = file.read()
        diff = {"type": "diff", "path": path, "oldText": old, "newText": new}
        fields = {"rawInput": {"path": path, "content": new}, "locations": [{"path": path}], "content": [diff]}
        if call_id := self.start("write", "edit", f"Write {name}", True, **fields):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w") as file:
                file.write(new)
            self.finish(call_id, f"Wrote {name}")

    def do_seen(self, word):
        seen = any(word in re.sub(r"SEEN [^\n]*", "", text) for text in self.agent.session["texts"])
        self.do_say("yes" if seen else "no")

    def do_recall(self, _):
        self.do_say(self.agent.session["texts"][0])

    def do_wait(self, path):
        self.wait(lambda: os.path.exists(path))

    def do_sleep(self, seconds):
        end = time.monotonic() + float(seconds)
        self.wait(lambda: time.monotonic() >= end)

    def do_late(self, argument):
        import threading

        seconds, _, text = argument.partition(" ")
        timer = threading.Timer(
            float(seconds), self.agent.update, ["agent_message_chunk"], {"content": text_block(text)}
        )
        timer.daemon = True
        timer.start()

    def do_hang(self, _):
        while True:
            self.agent.read()

    def do_stubborn(self, _):
        import signal

        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self.agent.stubborn = True

    def do_exit(self, code):
        if int(code) < 0:
            os.kill(os.getpid(), -int(code))
        os._exit(int(code))

    def do_fail(self, status):
        raise refusal(int(status), f"scripted failure {status}")

    def do_limit(self, name):
        if os.path.basename(self.agent.home) == name:  # noqa: PTH119
            self.do_fail(429)

    def do_stop(self, reason):
        raise Ended({"result": {**self.result, "stopReason": reason}})

    def do_usage(self, figures):
        if figures == "none":
            del self.result["usage"]
            return
        given, cached, output, *cost = figures.split()
        counts = {"inputTokens": int(given), "cachedReadTokens": int(cached), "outputTokens": int(output)}
        self.result["usage"] = {**counts, "totalTokens": int(given) + int(output)}
        if cost:
            self.agent.session["cost"] += float(cost[0])
            self.agent.remember()
            self.agent.report_cost()

    def do_print(self, size):
        message_id, block = self.new_id("message"), ("x" * 63 + "\n") * 1024
        for start in range(0, int(size), len(block)):
            text = block[: int(size) - start]
            self.agent.update("agent_message_chunk", messageId=message_id, content=text_block(text))

    def do_calls(self, argument):
        count, _, size = argument.partition(" ")
        for number in range(int(count)):
            call_id = self.start("bash", "execute", f"echo {number}", rawInput={"command": f"echo {number}"})
            self.finish(call_id, f"{number}\n".rjust(int(size or 0), "x"), rawOutput={"exitCode": 0})

    def do_raw(self, text):
        write(text.encode().decode("unicode_escape").encode("latin-1"))

    def do_junk(self, size):
        for start in range(0, int(size), 1 << 20):
            write(b"x" * min(1 << 20, int(size) - start))
        write(b"\n")

    def do_stderr(self, text):
        print(text, file=sys.stderr, flush=True)

    def do_update(self, fields):
        update = json.loads(fields)
        self.agent.update(update.pop("sessionUpdate"), **update)

    def do_request(self, argument):
        method, _, params = argument.partition(" ")
        reply = self.request(method, json.loads(params))
        self.do_say(json.dumps(reply.get("result", reply.get("error"))))


def main():
    flags = dict(argument.removeprefix("--").partition("=")[::2] for argument in sys.argv[1:])
    if "exit" in flags:
        print("the stand-in will not start", file=sys.stderr)
        sys.exit(int(flags["exit"]))
    if "no-stdin" in flags:
        forever()
    Agent(flags).serve()


if __name__ == "__main__":
    main()
