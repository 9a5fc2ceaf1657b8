"""The manual is true: its commands run, its settings load, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import socket
from contextlib import ExitStack

import anyio
import mcp
import psutil
import pytest
import zstandard

from tests.capabilities.history.importers.logs import conversation
from tests.capabilities.subagents.files.machine import REPOSITORY, sh
from tests.reliability.watching import is_alive
from tests.support import forks, postgres
from tests.support.agents import ROOT
from tests.support.server import PATIENCE, until
from turnlog import __version__
from turnlog.auth.tokens import create_token
from turnlog.model.access import ALL_SCOPES, LOCAL_OWNER
from turnlog.model.machines import Machine
from turnlog.server.settings import load_settings
from turnlog.server.wiring.delegation import agents_config, retention_of
from turnlog.server.wiring.stores import redactor_of
from turnlog.storage.open import open_store

README = ROOT / "README.md"
PAGES = [README, ROOT / "GUIDE.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
# turnlog is in no registry, so its name alone would install nothing, or a stranger's package.
_BY_NAME = re.compile(
    r"""\b(pip3? install|pipx (install|run)|tool (install|run)|uvx|(uv|poetry) add)( -\S+)* ["']?turnlog\b(?! ?@)"""
)


def blocks(language, pages=PAGES):
    return [text for page in pages for text in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)]


def commands():
    """The README's own two are CI's, the hosts' are run in tests/server/setup, and Getting started has its test."""
    pages = [page for page in PAGES if page.name != "getting-started.md"]
    lines = {re.sub(r"\s+# .*", "", line) for text in blocks("sh", pages) for line in text.splitlines()}
    return sorted(line for line in lines if re.search(r"(^|\| |\$\()turnlog ", line))


def program(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def reader(home):
    """The machine that the examples assume, with stand-ins for its agents, its MCP servers and its service manager."""
    user, tools = home.root / "home", home.root / "bin"
    for folder in (tools, user / "src", user / ".config/fish/completions"):
        folder.mkdir(parents=True)
    (user / "src/shop").symlink_to(home.shop)
    sh(home.shop, REPOSITORY)
    program(tools, "turnlog", f'exec {shlex.join(forks.program())} "$@"')
    program(tools, "jq", "cat")
    program(tools, "npx", "cat")
    pid = home.root / "service.pid"
    start = f"turnlog serve > /dev/null 2>&1 & echo $! > {pid}"
    for manager in ("systemctl", "launchctl", "loginctl"):
        program(
            tools, manager, f'case "$*" in *is-active* | print*) test -s {pid};; *restart* | boots*) {start};; esac'
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        home.environment |= {"PATH": f"{tools}:{home.environment['PATH']}", "TURNLOG_PORT": str(free.getsockname()[1])}
    home.add_standin("claude")
    home.add_standin("codex")
    yield home
    if pid.exists():
        (service := psutil.Process(int(pid.read_text()))).terminate()
        until(lambda: not is_alive(service), "the service to stop")


async def with_real_ids(line, host, home):
    """Make what the example's ids stand for."""
    if "int_" in line:
        return re.sub(r"int_\w+", (await host.start("ASK pytest --version", "claude"))["pending"][0]["id"], line)
    isolation = "worktree" if re.search("agents (apply|discard|publish)", line) else "none"
    run = await host.start("WRITE made.txt text\nRUN exit 1\nSAY done", "claude", isolation=isolation)
    if "git apply" in line:
        (home.shop / "made.txt").unlink()
    return re.sub(r"\bses_\w+", run["sessionId"], re.sub(r"\brun_\w+", run["id"], line))


@pytest.mark.parametrize("line", commands())
async def test_a_command_of_the_manual_runs(reader, model, line):
    if "--access read" in line:  # which the stand-in cannot enforce
        reader.add_cli("codex", model)
        sh(reader.shop, "git ls-files -z | xargs -0 sh -c 'echo more >> \"$0\"'")
    if re.search("agents (commit|publish)", line):
        sh(reader.shop, "git config user.name User; git config user.email user@example.com")
        sh(reader.shop, "git clone -q --bare . ../origin")
        reader.config["workspaces"]["shop"]["remote"] = str(reader.root / "origin")
    if "--max-cost-usd" in line:  # which it cannot measure
        reader.add_cli("claude", model)
    if schema := re.search(r"--result-schema (\S+)", line):
        (reader.shop / schema[1]).write_text('{"type": "object"}')
        line = re.sub(r'"[^"]+"', "'SAY {}'", line)
    if line.startswith("turnlog serve"):
        with reader.serve(*shlex.split(line.replace("~", str(reader.root / "home")))[2:]) as served:
            assert served.url.endswith(".example.com/mcp")
        return
    with ExitStack() as stack:
        if "postgresql://" in line:
            line = re.sub(r"postgresql://\S+", stack.enter_context(postgres.shared().database()), line)
        if line == "turnlog doctor":
            stack.enter_context(reader.serve(port=reader.environment["TURNLOG_PORT"]))
        if line == "turnlog service restart":
            line = f"turnlog service install --no-start && {line}"
        if "history.db" in line:
            open_store(f"sqlite:///{reader.shop}/history.db").close()
        if "~/backup/sessions" in line:
            conversation("claude").write(reader.root / "home/backup/sessions/one.jsonl")
            (reader.shop / "old.jsonl.zst").write_bytes(zstandard.compress(written(reader, "codex")))
        async with reader.host() as host:
            store = host.runtime.store
            if "revoke" in line:
                create_token(store, line.split()[-1], ALL_SCOPES)
            store.announce(LOCAL_OWNER, Machine(id="mac_old", name="old-laptop", last_seen_at=0))
            line = await with_real_ids(line, host, reader)
            if line.startswith("turnlog init"):
                (reader.state / "config.toml").unlink()
            shell = ["bash", "-o", "pipefail", "-c", line]
            options = {"env": reader.environment, "cwd": reader.shop, "input": b"a secret\n", "check": False}
            with anyio.fail_after(PATIENCE):
                done = await anyio.run_process(shell, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def written(home, cli):
    conversation(cli).write(home.root / "log.jsonl")
    return (home.root / "log.jsonl").read_bytes()


@pytest.mark.parametrize("text", blocks("toml"))
def test_the_settings_in_the_manual_load(tmp_path, text):
    (tmp_path / "config.toml").write_text(text)
    settings = load_settings(environment={"TURNLOG_HOME": str(tmp_path)})
    assert agents_config(settings) and retention_of(settings) and redactor_of(settings)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)


def test_the_readme_lists_every_page_once_in_its_group():
    listed = {}
    for part in README.read_text().partition("\n## Docs\n")[2].split("\n\n"):
        group = re.match(r"\| (\w+)", part)
        for path in re.findall(r"\]\((\S+\.md)\)", part):
            assert path not in listed
            listed[path] = group[1].lower() if group else None
    folders = {str(page.relative_to(ROOT)): page.parent.name for page in ROOT.glob("docs/*/*.md")}
    first = dict.fromkeys(["CHANGELOG.md", *(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))])
    assert listed == folders | first | {"GUIDE.md": "reference", "docs/architecture.md": "internals"}


async def test_the_readmes_server_records_its_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(*blocks("python", [README]))
    server = runpy.run_path("shop.py")["server"]
    server.tool("price")(lambda: 5)
    async with mcp.Client(server) as client:
        await client.call_tool("price")
        runs = (await client.call_tool("history_list")).structured_content["runs"]
    assert [(run["name"], run["status"]) for run in runs] == [("price", "completed")]


def test_nothing_installs_turnlog_by_its_name_alone():
    for wrong in ("pip install 'turnlog[postgres]'", "uvx turnlog stdio", "uv tool install -U turnlog"):
        assert _BY_NAME.search(wrong)
    sources = [path for folder in ("turnlog", "examples") for path in (ROOT / folder).rglob("*")]
    texts = [path for path in (*PAGES, *sources) if path.suffix in (".md", ".py", ".html", ".js")]
    assert [path for path in texts if _BY_NAME.search(path.read_text())] == []
    assert "packages" not in json.loads((ROOT / "server.json").read_text())


def test_contributing_has_the_recipes_that_the_architecture_promises():
    assert {"adding-a-filter", "adding-an-operation", "adding-a-provider"} <= anchors(
        ROOT / "docs/internals/contributing.md"
    )


@pytest.mark.parametrize("page", ["architecture.md", "internals/contributing.md"])
def test_every_module_that_a_developers_page_names_exists(page):
    modules = [str(path) for folder in ("turnlog", "tests") for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text())
    assert named and [name for name in named if not any(path.endswith(f"/{name}") for path in modules)] == []


def test_the_registry_entry_has_this_version_and_the_readmes_name():
    entry = json.loads((ROOT / "server.json").read_text())
    assert entry["version"] == __version__
    assert f"mcp-name: {entry['name']} " in README.read_text()


def test_the_changelog_begins_with_this_version():
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == __version__
