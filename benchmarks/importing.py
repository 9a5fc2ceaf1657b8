"""Importing logs shaped like Claude Code's, against reading and JSON-decoding the same lines.

It generates many session files, and one more of half their whole size. Each import runs in a process of its own,
on a new SQLite store, and is timed from opening the store to closing it.
"""

import base64
import itertools
import json
import random
import resource
import subprocess
import sys
import time
import uuid
from pathlib import Path

from turnlog.model.clock import rfc3339

from .figures import MB, Figure

FOLDER = "/home/user/src/shop"


class Writer:
    """Sessions in which, as in real ones, most bytes are envelopes, signatures and second copies of results."""

    def __init__(self):
        self.random = random.Random(1)
        self.at = 1_750_000_000_000
        letters = "etaoinshrdlucmfwypvbgk"
        words = ["".join(self.random.choices(letters, k=self.random.randint(2, 10))) for _ in range(30_000)]
        words[200:203] = ["→", "é", "—"]
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
        picked = self.random.choices(words, cum_weights=weights, k=1_000_000)
        joints = self.random.choices(
            [" ", "_", ".", "(", ") ", ' = "', '", ', "\n    "], [20, 3, 3, 2, 2, 1, 1, 4], k=len(picked)
        )
        self.corpus = "".join(itertools.chain.from_iterable(zip(picked, joints, strict=True)))

    def text(self, median):
        size = min(30_000, int(self.random.lognormvariate(0, 1.1) * median) + 1)
        start = self.random.randrange(len(self.corpus) - size)
        return self.corpus[start : start + size]

    def id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def row(self, kind, **fields):
        self.at += self.random.randint(10, 4000)
        parent, self.last = self.last, self.id()
        common = {"userType": "external", "entrypoint": "cli", "cwd": FOLDER, "sessionId": self.session}
        common |= {"version": "2.1.358", "gitBranch": "main", "uuid": self.last, "timestamp": rfc3339(self.at)}
        return {"parentUuid": parent, "isSidechain": False, "type": kind, **fields, **common}

    def reply(self, blocks, stop):
        usage = {"input_tokens": 3, "cache_creation_input_tokens": 900, "cache_read_input_tokens": 61_000}
        usage |= {"output_tokens": 210, "service_tier": "standard", "speed": "standard", "iterations": []}
        usage["server_tool_use"] = {"web_search_requests": 0, "web_fetch_requests": 0}
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": 900, "ephemeral_5m_input_tokens": 0}
        message = {"id": f"msg_{self.id()}", "type": "message", "role": "assistant", "model": "claude-opus-5-6"}
        message |= {"stop_reason": stop, "stop_sequence": None, "usage": usage}
        if self.random.random() < 0.6:
            signature = base64.b64encode(self.random.randbytes(1000)).decode()
            blocks = [{"type": "thinking", "thinking": self.text(400), "signature": signature}, *blocks]
        for block in blocks:
            yield self.row("assistant", message=message | {"content": [block]}, requestId=f"req_{message['id']}")

    def call(self):
        key, path = f"toolu_{self.id()}", f"{FOLDER}/src/module{self.random.randrange(300)}.py"
        name = self.random.choice(["Bash", "Bash", "Read", "Edit"])
        if name == "Bash":
            arguments, result = {"command": self.text(90), "description": self.text(20)}, self.text(900)
            details = {"stdout": result, "stderr": "", "interrupted": False, "isImage": False}
        elif name == "Read":
            arguments, result = {"file_path": path}, self.text(3000)
            details = {"type": "text", "file": {"filePath": path, "content": result}}
        else:
            arguments = {"file_path": path, "old_string": self.text(200), "new_string": self.text(300)}
            result, details = self.text(50), arguments | {"originalFile": self.text(4000)}
        blocks = [{"type": "text", "text": self.text(100)}] if self.random.random() < 0.4 else []
        yield from self.reply([*blocks, {"type": "tool_use", "id": key, "name": name, "input": arguments}], "tool_use")
        content = [{"tool_use_id": key, "type": "tool_result", "content": result}]
        yield self.row("user", message={"role": "user", "content": content}, toolUseResult=details)

    def turn(self):
        yield {"type": "file-history-snapshot", "messageId": self.id(), "snapshot": {"trackedFileBackups": {}}}
        yield self.row("user", message={"role": "user", "content": self.text(150)})
        yield self.row("attachment", attachment={"type": "task_reminder", "content": self.text(600)})
        for _ in range(int(self.random.expovariate(1 / 10))):
            yield from self.call()
        yield from self.reply([{"type": "text", "text": self.text(600)}], "end_turn")
        yield self.row("system", subtype="turn_duration", durationMs=12_000)

    def session_file(self, folder, size):
        self.session, self.last = self.id(), None
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{self.session}.jsonl").open("wb") as file:
            while file.tell() < size:
                lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in self.turn())
                file.write("".join(lines).encode())
            return file.tell()


def generate(root, size):
    writer, written = Writer(), 0
    while written < size:
        wanted = min(size - written, writer.random.lognormvariate(0, 1.2) * MB / 2)
        written += writer.session_file(root / f"many/projects/project{writer.random.randrange(20)}", wanted)
    writer.session_file(root / "one/projects/project", size / 2)


def decode(logs, _home):
    for path in logs.rglob("*.jsonl"):
        with path.open("rb") as file:
            for line in file:
                json.loads(line)
    return {}


def importer():
    from turnlog.capabilities.history.importers.engine import ImportOptions
    from turnlog.server.settings import load_settings
    from turnlog.server.wiring.importing import run_import
    from turnlog.server.wiring.stores import opened_store
    from turnlog.storage.sql import imports, store  # noqa: F401 - loading code is not what is measured

    def work(logs, home):
        environment = {"HOME": str(home), "TURNLOG_HOME": str(home), "CLAUDE_CONFIG_DIR": str(logs)}
        settings = load_settings(environment=environment)
        with opened_store(settings) as opened:
            return run_import(settings, opened, ImportOptions()).as_json()

    return work


def child(task, logs, home):
    work = decode if task == "decode" else importer()
    began = time.perf_counter()
    found = work(Path(logs), Path(home)) | {"seconds": time.perf_counter() - began}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps(found | {"memory": peak / MB}))


def measure(task, logs, home):
    # Through a shell that forks, since on Linux a peak of memory is inherited across `exec`.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", __name__, task, logs, home]
    began = time.perf_counter()
    found = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
    return found | {"process": time.perf_counter() - began}


def figures(bench):
    logs, home, megabytes = bench.folder(), bench.folder(), bench.size.log_megabytes
    generate(logs, megabytes * MB)
    floor, first, repeat = (measure(task, logs / "many", home) for task in ("decode", "import", "import"))
    single = measure("import", logs / "one", bench.folder())
    assert first["runs"]["added"] and not (first["skipped"] or single["skipped"] or repeat["files"]["read"])
    work = f"Importing {megabytes:,} MB of logs"
    yield Figure(f"{work}, against reading and decoding them", first["seconds"], "s", floor["seconds"], 8)
    yield Figure(f"{work} again, against the first time", repeat["seconds"], "s", first["seconds"], 0.02)
    yield Figure("The same, with each process's start-up", repeat["process"], "s", first["process"], 0.02)
    yield Figure(f"{work}, or one file of half that: memory", max(first["memory"], single["memory"]), "MB", target=250)


if __name__ == "__main__":
    child(*sys.argv[1:])
