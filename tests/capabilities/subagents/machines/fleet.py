"""Two machines on one database. `desk` is the endpoint; `box` has the work."""

import subprocess
from contextlib import closing
from dataclasses import replace

from tests.support.server import Home
from turnlog.auth.tokens import create_token
from turnlog.model.access import ALL_SCOPES, LOCAL_OWNER
from turnlog.storage.open import open_store


class Fleet:
    def __init__(self, root, url):
        self.url = url
        self.desk, self.box = Home(root / "desk"), Home(root / "box")
        for home in (self.desk, self.box):
            home.config |= {"database_url": url, "machine": home.root.name}
        self.desk.config |= {"workspaces": {}, "providers": {}}

    def token(self):
        with closing(open_store(self.url)) as store:
            return create_token(store, "tests", ALL_SCOPES)

    def last_heard_from_box(self, ago):
        with closing(open_store(self.url)) as store:
            box = next(machine for machine in store.list_machines(LOCAL_OWNER) if machine.name == "box")
            store.announce(LOCAL_OWNER, replace(box, last_seen_at=store.now() - ago))


def make_repository(home):
    for command in ("init -q", "-c user.name=t -c user.email=t@example.com commit -q --allow-empty -m first"):
        subprocess.run(["git", *command.split()], cwd=home.shop, env=home.environment, check=True)
