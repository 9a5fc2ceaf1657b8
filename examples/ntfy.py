"""Pushes a run's wait or end to a phone through ntfy. In config.toml:

notify = ["python3", "/path/to/ntfy.py", "https://ntfy.sh/A-LONG-RANDOM-TOPIC"]
"""

import json
import sys
import urllib.request

server, _, topic = sys.argv[1].rpartition("/")
run = json.load(sys.stdin)["run"]
if pending := run.get("pending"):
    message = pending[0].get("command") or pending[0]["title"]
elif "waitingFor" in run:
    message = f"It waits for {run['waitingFor']}, until {run['notBefore']}."
else:
    message = run.get("error", {}).get("message") or run.get("result") or run["status"]
status = run["status"] + (f", verdict {run['verdict']}" if "verdict" in run else "")
# Sent as JSON, so that nothing an agent wrote can end up in a header.
push = {"topic": topic, "title": f"{status}: {run.get('title', '')}", "message": message[:1000]}
if "url" in run:
    push["click"] = run["url"]
urllib.request.urlopen(server, json.dumps(push).encode(), timeout=20).close()
