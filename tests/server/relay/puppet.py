"""A stdio server that starts at once, and does what each call's arguments say. It imports nothing of MCP.

`stderr` and `variable` are logged, `child` leaves a process behind, `exit` exits and `hang` never answers.
Otherwise the answer is `text`, `times` times over.
"""

import json
import os
import subprocess
import sys


def answer(method, params):
    if method == "initialize":
        info = {"name": "puppet", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {}, "serverInfo": info}
    given = params["arguments"]
    print(given.get("stderr", ""), os.environ.get(given.get("variable", ""), ""), sep="", end="", file=sys.stderr)
    sys.stderr.flush()
    if "exit" in given:
        os._exit(given["exit"])
    if "child" in given:
        given["text"] = str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    text = given.get("text", "") * given.get("times", 1)
    return None if "hang" in given else {"content": [{"type": "text", "text": text}], "isError": "fail" in given}


for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    if request["method"] not in ("initialize", "tools/call"):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "No."}}))
    elif result := answer(request["method"], request["params"]):
        print(json.dumps({"result": result, "jsonrpc": "2.0", "id": request["id"]}))
    sys.stdout.flush()
