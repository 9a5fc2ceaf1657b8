"""Small logs in each CLI's format. Every request uses 100 input tokens, 40 of them cached, and 20 of output."""

import hashlib
import json
import sqlite3
from contextlib import closing

from tests.support.agents import TRANSCRIPTS
from turnlog.model.clock import rfc3339

T0 = 1_750_000_000_000
FOLDER = "/home/user/project"
SAMPLES = TRANSCRIPTS.parent / "logs"


def dumped(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


class Log:
    """Each row comes a second after the last. The methods chain."""

    def __init__(self, session="s1", at=T0, folder=FOLDER):
        self.session, self.at, self.folder, self.rows, self.last = session, at, folder, [], None
        self.header()

    def header(self):
        return self

    def add(self, *rows):
        self.rows += rows
        return self

    def tick(self):
        self.at += 1000
        return rfc3339(self.at)

    def new_id(self):
        return f"{self.session}-{len(self.rows)}"

    def turn(self, prompt, answer="done"):
        return self.user(prompt).say(answer)

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dumped(self.rows))
        return path


class Claude(Log):
    def row(self, kind, **fields):
        row = {"parentUuid": self.last, "type": kind, "uuid": self.new_id(), "timestamp": self.tick()}
        self.last = row["uuid"]
        return self.add(row | {"cwd": self.folder, "sessionId": self.session} | fields)

    def user(self, content, **fields):
        return self.row("user", message={"role": "user", "content": content}, **fields)

    def reply(self, block, stop, id=None, output=20, model="opus", **fields):
        usage = {"input_tokens": 50, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 40}
        message = {"id": id or f"msg-{self.new_id()}", "role": "assistant", "model": model, "content": [block]}
        message |= {"stop_reason": stop, "usage": usage | {"output_tokens": output}}
        return self.row("assistant", message=message, **fields)

    def say(self, text, stop="end_turn", **fields):
        return self.reply({"type": "text", "text": text}, stop, **fields)

    def call(self, key, command, **fields):
        block = {"type": "tool_use", "id": key, "name": "Bash", "input": {"command": command}}
        return self.reply(block, "tool_use", **fields)

    def result(self, key, text, error=False, **fields):
        return self.user([{"type": "tool_result", "tool_use_id": key, "content": text, "is_error": error}], **fields)

    def command(self, name, words=""):
        return self.user(f"<command-name>{name}</command-name>\n<command-args>{words}</command-args>")

    def queue(self, operation, content=None, **fields):
        row = {"type": "queue-operation", "operation": operation, "sessionId": self.session}
        return self.add(row | ({} if content is None else {"content": content}) | fields)

    def attach(self, prompt, **fields):
        return self.row("attachment", attachment={"type": "queued_command", "prompt": prompt} | fields)

    def compact(self):
        self.row("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=self.last)
        return self.user("This session is being continued from a previous conversation.", isCompactSummary=True)

    def fork(self, session, start=0):
        fork = Claude(session, self.at, self.folder).add(*(row | {"sessionId": session} for row in self.rows[start:]))
        fork.last = self.last
        return fork


class Codex(Log):
    """As written from late 2025 on: wrapped rows, running totals, and with `marked` the turns' starts and ends."""

    def __init__(self, session="s1", at=T0, marked=True, **meta):
        self.marked, self.meta, self.requests, self.turn_id = marked, meta, 0, None
        super().__init__(session, at)

    def header(self):
        return self.row("session_meta", id=self.session, timestamp=rfc3339(self.at), cwd=self.folder, **self.meta)

    def row(self, kind, /, **payload):
        return self.add({"timestamp": self.tick(), "type": kind, "payload": payload})

    def event(self, kind, /, **fields):
        return self.row("event_msg", type=kind, **fields)

    def message(self, role, text):
        return self.row("response_item", type="message", role=role, content=[{"type": "input_text", "text": text}])

    def user(self, text):
        if self.marked:
            minted = f"{self.at + 1000:012x}"
            self.turn_id = f"{minted[:8]}-{minted[8:]}-7000-8000-{self.session}"
            self.event("task_started", turn_id=self.turn_id)
        self.message("user", "# AGENTS.md instructions for /x\n\nBe brief.")
        self.message("user", f"<environment_context>\n<cwd>{self.folder}</cwd>\n</environment_context>")
        return self.message("user", text).event("user_message", message=text).row("turn_context", model="gpt")

    def count(self):
        self.requests += 1
        last = {"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 20}
        info = {"total_token_usage": {name: each * self.requests for name, each in last.items()}}
        info["last_token_usage"] = last
        return self.event("token_count", info=info).event("token_count", info=info).event("token_count", info=None)

    def say(self, text):
        self.event("agent_message", message=text).message("assistant", text).count()
        return self.event("task_complete", turn_id=self.turn_id, last_agent_message=text) if self.marked else self

    def call(self, key, command):
        arguments = json.dumps({"command": ["bash", "-lc", command]})
        return self.row("response_item", type="function_call", name="shell", arguments=arguments, call_id=key).count()

    def result(self, key, text, code=0):
        output = json.dumps({"output": text, "metadata": {"exit_code": code}})
        return self.row("response_item", type="function_call_output", call_id=key, output=output)

    def fork(self, session, **meta):
        fork = Codex(session, self.at + 60_000, self.marked, **meta or {"forked_from_id": self.session})
        fork.requests = self.requests
        return fork.add(*(row | {"timestamp": rfc3339(fork.at)} for row in self.rows))


class Pi(Log):
    def header(self):
        return self.add(
            {"type": "session", "version": 3, "id": self.session, "timestamp": self.tick(), "cwd": self.folder}
        )

    def row(self, kind, /, **fields):
        row = {"type": kind, "id": self.new_id(), "parentId": self.last, "timestamp": self.tick()}
        self.last = row["id"]
        return self.add(row | fields)

    def user(self, text, **fields):
        return self.row("message", message={"role": "user", "content": [{"type": "text", "text": text}]} | fields)

    def reply(self, block, stop, **fields):
        usage = {"input": 60, "output": 20, "cacheRead": 40, "cacheWrite": 0, "cost": {"total": 0.25}}
        message = {"role": "assistant", "content": [block], "model": "m", "usage": usage, "stopReason": stop}
        return self.row("message", message=message | fields)

    def say(self, text, stop="stop", **fields):
        return self.reply({"type": "text", "text": text}, stop, **fields)

    def call(self, key, command):
        return self.reply({"type": "toolCall", "id": key, "name": "bash", "arguments": {"command": command}}, "toolUse")

    def result(self, key, text):
        message = {"role": "toolResult", "toolCallId": key, "toolName": "bash", "content": text, "isError": False}
        return self.row("message", message=message)


class Gemini(Log):
    def header(self):
        hashed = hashlib.sha256(self.folder.encode()).hexdigest()
        self.add({"sessionId": self.session, "projectHash": hashed, "startTime": self.tick()})
        return self.user("<session_context>files</session_context>")

    def row(self, kind, **fields):
        self.last = {"id": self.new_id(), "timestamp": self.tick(), "type": kind} | fields
        return self.add(self.last, {"$set": {"lastUpdated": self.last["timestamp"]}})

    def user(self, text):
        return self.row("user", content=[{"text": text}])

    def say(self, text):
        tokens = {"input": 100, "output": 15, "thoughts": 5, "cached": 40}
        return self.row("gemini", content=text, tokens=tokens, model="pro")

    def call(self, key, command):
        call = {"id": key, "name": "run_shell_command", "args": {"command": command}, "status": "scheduled"}
        self.last = self.say("").last | {"toolCalls": [call]}
        return self.add(self.last)

    def result(self, key, text, trailer=""):
        response = {"output": f"Output: {text}{trailer}\nProcess Group PGID: 7"}
        result = [{"functionResponse": {"id": key, "response": response}}]
        call = self.last["toolCalls"][0] | {"status": "success", "result": result, "timestamp": self.tick()}
        return self.add(self.last | {"toolCalls": [call]}).row("user", content=result)


class Copilot(Log):
    agent = None

    def header(self):
        return self.row("session.start", sessionId=self.session, context={"cwd": self.folder})

    def row(self, kind, **data):
        row = {"type": kind, "data": data, "id": self.new_id(), "timestamp": self.tick()}
        return self.add(row | ({"agentId": self.agent} if self.agent else {}))

    def user(self, text, **data):
        return self.row("user.message", content=text, transformedContent=f"<current_datetime/>{text}", **data)

    def say(self, text, requests=()):
        self.row("session.usage_record", usage={"inputTokens": 100, "cacheReadTokens": 40, "outputTokens": 20})
        return self.row("assistant.message", content=text, model="m", toolRequests=list(requests))

    def call(self, key, command):
        call = {"toolCallId": key, "arguments": {"command": command}}
        return self.say("", [call | {"name": "bash"}]).row("tool.execution_start", toolName="bash", **call)

    def result(self, key, text):
        ending = {"success": True, "shellExecution": {"exitCode": 0}, "result": {"content": text}}
        return self.row("tool.execution_complete", toolCallId=key, **ending)


class OpenCode(Log):
    """Its rows are the messages of `opencode export`."""

    caller = None

    @property
    def info(self):
        return {"id": f"ses_{self.session}", "directory": self.folder, "parentID": self.caller, "time": {"created": T0}}

    def row(self, role, *parts, **fields):
        self.tick()
        info = {"id": f"msg_{self.session}_{len(self.rows):03}", "role": role}
        info["time"] = {"created": self.at} | ({"completed": self.at + 500} if role == "assistant" else {})
        return self.add({"info": info | fields, "parts": list(parts)})

    def user(self, text, **fields):
        return self.row("user", {"type": "text", "text": text} | fields)

    def reply(self, part, finish, **fields):
        tokens = {"total": 120, "input": 60, "output": 15, "reasoning": 5, "cache": {"read": 40, "write": 0}}
        return self.row(
            "assistant", part, **{"tokens": tokens, "cost": 0.25, "modelID": "m", "finish": finish} | fields
        )

    def say(self, text, **fields):
        return self.reply({"type": "text", "text": text}, "stop", **fields)

    def call(self, key, command):
        state = {"status": "running", "input": {"command": command}}
        return self.reply({"type": "tool", "tool": "bash", "callID": key, "state": state}, "tool-calls")

    def result(self, key, text):
        self.rows[-1]["parts"][0]["state"] |= {"status": "completed", "output": text, "metadata": {"exit": 0}}
        return self

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"info": self.info, "messages": self.rows}, indent=2))
        return path

    def store(self, database):
        session = {"id": self.info["id"], "parent_id": self.caller, "directory": self.folder, "time_created": T0}
        blank = dict.fromkeys(("project_id", "slug", "title", "version"), "")
        insert(database, "session", session | blank | {"time_updated": self.at})
        for message in self.rows:
            info = message["info"]
            common = {"session_id": session["id"], "time_created": info["time"]["created"], "time_updated": self.at}
            insert(database, "message", common | {"id": info["id"], "data": json.dumps(info)})
            for place, part in enumerate(message["parts"]):
                fields = {"id": f"{info['id']}_{place}", "message_id": info["id"], "data": json.dumps(part)}
                insert(database, "part", common | fields)
        database.commit()


def insert(database, table, row):
    marks = ", ".join("?" * len(row))
    database.execute(f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", list(row.values()))


def opencode_database(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path)
    database.execute("PRAGMA journal_mode = WAL")
    database.executescript((TRANSCRIPTS / "opencode/native-schema.sql").read_text())
    return closing(database)


FORMATS = {"claude": Claude, "codex": Codex, "pi": Pi, "gemini": Gemini, "copilot": Copilot, "opencode": OpenCode}


def conversation(provider, session="s1", at=T0):
    """Three turns, of which the second has a tool call."""
    log = FORMATS[provider](session, at).turn("first", "one")
    return log.user("second").call("c1", "echo hi").result("c1", "hi").say("two").turn("third", "three")
