"""Agents, a user and every operation on files, interleaved at random in one repository.

Every line is written once, so the lines that a folder holds show whose work is there. Two things must hold:
turnlog loses no line of the user's, except by a discard that lists its file, and `apply` brings the diff that was read.
"""

import itertools
import random
import re
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import anyio.to_thread
import pytest

from tests.capabilities.subagents.files.machine import sh, tree
from turnlog.capabilities.subagents.turn import watch
from turnlog.model.access import LOCAL_OWNER

SEEDS = (4, 6, 8)
STEPS = 100
FILES = ("one", "two", "src/three", "src/new", "docs/new")
IGNORED = "data/private"


def lines_in(folder):
    """Each line, with the files that hold it."""
    found = {}
    for path, (_, content) in tree(folder).items():
        for line in (content or b"").decode().split():
            found.setdefault(line, set()).add(path)
    return found


@dataclass
class Session:
    id: str
    worktree: Path | None = None
    isolated: bool = False
    live: dict | None = None
    script: str = ""
    pauses: list = field(default_factory=list)
    """What its live turn has yet to stop at: a file that it waits for, or `None` for a request."""


class World:
    def __init__(self, home, host, seed):
        self.home, self.host, self.random = home, host, random.Random(seed)
        self.sessions, self.ended, self.users_lines = [], [], set()
        self.numbers, self.done = itertools.count(), Counter()

    def pick(self, items):
        items = list(items)
        return self.random.choice(items) if items else None

    def folders(self):
        return [self.home.shop, *(each.worktree for each in self.sessions if each.worktree)]

    def folder_of(self, session):
        return session.worktree if session.isolated else self.home.shop

    async def user_writes(self, folder=None):
        busy = [self.folder_of(each) for each in self.sessions if each.live]
        folder = folder or self.pick(self.folders() + 3 * busy)
        scripts = " ".join(each.script for each in self.sessions if each.live and self.folder_of(each) == folder)
        contested = [name for name in FILES if name in scripts.split()]
        path = folder / self.pick([*FILES, *3 * contested, *([IGNORED] if folder == self.home.shop else [])])
        line, old = f"user-{next(self.numbers)}", path.read_text() if path.exists() else ""
        path.parent.mkdir(exist_ok=True)
        path.write_text(self.pick([f"{line}\n{old}", f"{old}{line}\n"]))
        self.users_lines.add(line)

    async def user_commits(self):
        sh(self.home.shop, "git add -A; git commit -q --allow-empty -m work")

    def _command(self):
        path, line = self.pick(FILES), f"agent-{next(self.numbers)}"
        source, room = self.pick((*FILES, IGNORED)), "mkdir -p src docs;"
        append = f"{room} echo {line} >> {path}"
        return self.pick([append, append, append, f"rm -f {path}", f"{room} mv {source} {path} || true"])

    async def agent_begins(self):
        isolated = self.random.random() < 0.5
        if any(each.live and each.isolated == isolated for each in self.sessions):
            return
        script, pauses = [], []
        for _ in range(self.random.randint(1, 2)):
            if self.random.random() < 0.3:
                pauses.append(gate := self.home.root / f"gate-{next(self.numbers)}")
                # The first request is answered only after a look, so the user's next edit cannot race that.
                script += ["WRITE data/thinking", f"SAY {gate.name}.", f"WAIT {gate}"]
                script.append(f"WRITE {self.pick(FILES)} agent-{next(self.numbers)}")
            else:
                pauses.append(None)
                script += [f"ASK {self._command()}", *self.pick([[], [f"RUN {self._command()}"]])]
        session = self.pick([None, *(each for each in self.sessions if each.isolated == isolated and not each.live)])
        given = {"prompt": "\n".join([f"turn {next(self.numbers)}", *script]), "waitSeconds": 0}
        if session:
            reply = await self.host.session("resume", sessionId=session.id, **given)
        else:
            isolation = "worktree" if isolated else "none"
            reply = await self.host.session("start", target="standin", isolation=isolation, **given)
            self.sessions.append(session := Session(reply["session"]["id"], isolated=isolated))
        session.live, session.script, session.pauses = reply["run"], given["prompt"], pauses
        await self._reach_pause(session)
        if isolated:
            session.worktree = self.home.state / "worktrees" / session.id

    async def _reach_pause(self, session):
        if session.pauses and session.pauses[0]:
            await self.host.output_shows(session.live, f"{session.pauses[0].name}.")
            return
        session.live = await self.host.settled({"id": session.live["id"], "status": "running"})
        assert session.live["status"] == ("waiting" if session.pauses else "completed"), session.live
        if not session.pauses:
            assert "cannot be told" not in str(session.live["receipt"]), session.live["receipt"]
            self.ended.append(session.live["id"])
            session.live = None

    async def agent_goes_on(self):
        if not (session := self.pick(each for each in self.sessions if each.live)):
            return
        before = lines_in(self.folder_of(session))
        if gate := session.pauses.pop(0):
            gate.touch()
        else:
            answer = {"interactionId": session.live["pending"][0]["id"], "waitSeconds": 0}
            await self.host.session("respond", decision=self.pick(["allow"] * 4 + ["deny"]), **answer)
        await self._reach_pause(session)
        self.users_lines -= before.keys() - lines_in(self.folder_of(session)).keys()  # the agent's doing

    async def _guarded(self, act):
        """Carry out one of turnlog's own operations, and check that the user's lines are where they were."""
        before = {folder: lines_in(folder) for folder in self.folders()}
        reply = await act()
        assert reply.get("error", {}).get("code") in (None, "busy", "conflict", "not_found"), reply
        after = {folder: lines_in(folder) for folder in before}
        if "error" in reply or reply.get("dryRun"):
            assert after == before, reply
        dropped = {file["path"] for file in reply.get("files", ())} if reply.get("operation") == "discard" else set()
        for folder, lines in before.items():
            left = after[folder if folder.exists() else self.home.shop]
            lost = {line: lines[line] for line in self.users_lines & (lines.keys() - left.keys())}
            assert all(paths <= dropped and not folder.exists() for paths in lost.values()), (folder, lost, reply)
        for session in list(self.sessions):
            if not self.host.runtime.store.get_session(LOCAL_OWNER, session.id):
                self.sessions.remove(session)
            elif session.worktree and not session.worktree.exists():
                session.worktree = None
        return reply

    async def _perform(self, operation, **arguments):
        reply = await self._guarded(lambda: self.host.reply("subagent.session", operation=operation, **arguments))
        self.done[operation] += bool(reply.get("files") or reply.get("deletedSessionId")) and "dryRun" not in reply
        return reply

    async def revert(self):
        if not self.ended:
            return
        run_id = self.pick(self.ended[-3:])
        files = (await self.host.reply("get", id=run_id)).get("run", {}).get("receipt", {}).get("files")
        chosen = {"paths": [self.pick(files)["path"]]} if files and self.random.random() < 0.4 else {}
        preview = await self._perform("revert", runId=run_id, dryRun=True, **chosen)
        reply = await self._perform("revert", runId=run_id, **chosen)
        assert (reply.get("files"), reply.get("error")) == (preview.get("files"), preview.get("error"))
        self.ended += [reply["runId"]] if "runId" in reply else []

    async def apply(self):
        ready = [each for each in self.sessions if each.worktree]
        if not (session := self.pick([each for each in ready if not each.live][-2:] or ready)):
            return
        page = await self.host.call("get", id=session.id, part="diff", maxChars=100_000)
        if stale := self.random.random() < 0.25:
            await self.user_writes(session.worktree)
        before = lines_in(self.home.shop)
        reply = await self._perform("apply", sessionId=session.id, expectedDiff=page["diffId"])
        after = lines_in(self.home.shop)
        if stale:
            assert after == before, reply
        elif "error" not in reply:
            added, removed = (set(re.findall(rf"^[{sign}](\w+-\d+)$", page.get("text", ""), re.M)) for sign in "+-")
            assert after.keys() - before.keys() == added - before.keys(), (page, reply)
            assert before.keys() - after.keys() <= removed - added, (page, reply)

    async def discard(self):
        if session := self.pick(each for each in self.sessions if each.worktree):
            await self._perform("discard", sessionId=session.id)

    async def delete(self):
        if session := self.pick(self.sessions):
            await self._perform("delete", sessionId=session.id)

    async def prune(self):
        def everything():
            done = self.home.command("prune", "--workspace", "shop", stdin=subprocess.DEVNULL)
            assert "Traceback" not in done.stderr and "Deleted" in done.stdout, done
            return {}

        await self._guarded(lambda: anyio.to_thread.run_sync(everything))


WEIGHTS = {
    World.user_writes: 6,
    World.user_commits: 2,
    World.agent_begins: 4,
    World.agent_goes_on: 12,
    World.revert: 5,
    World.apply: 4,
    World.discard: 0.7,
    World.delete: 1,
    World.prune: 0.4,
}


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_line_of_the_users_is_lost_and_apply_brings_what_was_read(home, monkeypatch, seed):
    monkeypatch.setattr(watch, "FREE_SECONDS", 3600)  # so that a slow machine takes the same looks
    sh(home.shop, "git init -q -b main --template=; echo data/ > .gitignore; mkdir src")
    for number, name in enumerate(FILES[:3]):
        (home.shop / name).write_text("".join(f"base-{10 * number + line}\n" for line in range(8)))
    async with home.host() as host:
        world = World(home, host, seed)
        await world.user_commits()
        for action in world.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
            await action(world)
    assert world.done["revert"] and world.done["apply"], "this seed no longer tries what it is here for"
