"""A workspace with a bare repository as its remote, and a `pull_request` command that notes what it is given."""

import json
import sys

from tests.capabilities.subagents.files.machine import REPOSITORY, sh

URL = "https://git.example.com/shop/pull/7"
_OPENER = f"""
import json, os, sys
facts = {{name: value for name, value in os.environ.items() if name.startswith("TURNLOG_")}}
print(json.dumps({{**facts, "arguments": sys.argv[2:], "stdin": sys.stdin.read()}}), file=open(sys.argv[1], "a"))
if os.path.exists(sys.argv[1] + ".refuse"):
    sys.exit("no such repository")
print("{URL}", flush=True)
print("A new release is at https://example.com/releases", file=sys.stderr)
"""


class Project:
    def __init__(self, home):
        self.home, self.remote, self.asked = home, home.root / "remote.git", home.root / "asked"
        self.sh(f"""{REPOSITORY}
            git config user.name User; git config user.email user@example.com; mkdir .git/hooks
            git init -q --bare -b main --template= {self.remote}
            git remote add origin {self.remote}; git push -q origin main
        """)
        opener = [sys.executable, "-IS", "-c", _OPENER, str(self.asked), "$TURNLOG_TITLE", "x$TURNLOG_TITLE"]
        self.settings = home.config["workspaces"]["shop"]
        self.settings |= {"remote": "origin", "pull_request": opener}

    def sh(self, script):
        return sh(self.home.shop, script)

    def there(self, script):
        return sh(self.remote, script)

    def branches(self):
        return self.there("git branch --format='%(refname:short)'").split()

    def hook(self, name, script):
        (path := self.home.shop / ".git/hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def pull_requests(self):
        return [json.loads(line) for line in self.asked.read_text().splitlines()] if self.asked.exists() else []
