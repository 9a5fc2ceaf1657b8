"""A provider's declaration and its line in the registry are all that the rest of turnlog needs."""

import json
import subprocess
import sys
from pkgutil import resolve_name

import pytest

from tests.capabilities.history.importers.history import History
from tests.capabilities.history.importers.logs import T0
from tests.support import scripted_model, standin
from tests.support.agents import ROOT, pinned_version
from turnlog.capabilities.history.importers.engine import ImportOptions
from turnlog.capabilities.history.importers.formats import PARSERS
from turnlog.capabilities.history.importers.formats.base import LogParser
from turnlog.capabilities.history.importers.locations import LogLocation
from turnlog.capabilities.subagents.approvals.policy import Policy
from turnlog.capabilities.subagents.processes.environment import child_environment
from turnlog.capabilities.subagents.providers.base import Driver
from turnlog.capabilities.subagents.providers.declaration import Provider, folder_in
from turnlog.capabilities.subagents.providers.registry import PROVIDERS
from turnlog.model.access import Access
from turnlog.model.machines import Supports
from turnlog.model.records import Ask, AskKind, ToolKind
from turnlog.server.setup import managers, service
from turnlog.server.wiring.delegation import agents_config
from turnlog.server.wiring.importing import run_import
from turnlog.server.wiring.stores import opened_store

ACME = Provider(
    name="acme",
    label="Acme",
    driver="turnlog.capabilities.subagents.providers.acp.driver:AcpDriver",
    supports=Supports(access=(Access.EDIT, Access.FULL)),
    programs=("acme",),
    version_arguments=None,
    protected_paths=(".acme", "tools/Acme.toml"),
    settings_variables=("ACME_HOME",),
    login_variables=("ACME_LOGIN",),
    key_variables=("ACME_KEY",),
    nesting_variables=("ACME_SESSION",),
    log_locations=lambda environment: [LogLocation(folder_in(environment, "ACME_HOME", ".acme") / "logs")],
    resume_arguments=lambda native: ("--continue", native.session_id),
)


class AcmeLogParser(LogParser):
    provider = "acme"

    @staticmethod
    def recognizes(row):
        return "acme" in row

    def feed(self, row):
        self.note(session=row["acme"], folder=row["folder"])
        self.begin(row["acme"], row["at"], row["prompt"]).end()


@pytest.fixture
def acme(monkeypatch):
    monkeypatch.setitem(PROVIDERS, "acme", ACME)
    monkeypatch.setitem(PARSERS, "acme", AcmeLogParser)


@pytest.mark.parametrize("target", ["acme", "standin"])
async def test_a_new_provider_runs_and_no_provider_edits_its_settings_unasked(acme, home, target):
    home.config["providers"]["acme"] = {"command": standin.command(home.root / "acme")}
    async with home.host() as host:
        run = await host.start("WRITE tools/other.toml x\nWRITE tools/acme.toml x", target, access="edit")
        assert [request["paths"] for request in run["pending"]] == [["tools/acme.toml"]]
        assert [path.name for path in (home.shop / "tools").iterdir()] == ["other.toml"]


def test_the_service_keeps_a_new_providers_settings_and_warns_of_its_login(acme, home):
    home.environment |= {"ACME_HOME": "/opt/acme", "ACME_LOGIN": "hunter2"}
    plan = service.plan(home.settings(port=8000), managers.systemd(home.environment), {})
    assert '"ACME_HOME=/opt/acme"' in plan.text and "hunter2" not in plan.text
    assert "will not get ACME_LOGIN." in plan.warnings[-1]


def test_no_cli_inherits_a_new_providers_key_or_nesting_mark(acme, home):
    home.environment |= dict.fromkeys(("ACME_HOME", "ACME_KEY", "ACME_SESSION"), "x")
    config = agents_config(home.settings())
    assert [name for name in child_environment(config, config.providers["claude"]) if "ACME" in name] == ["ACME_HOME"]


def test_a_cli_finds_its_settings_where_an_import_looks(home):
    home.config["providers"]["codex"] = {"env": {"CODEX_HOME": "~/moved", "OTHER": "~/kept"}}
    config = agents_config(home.settings())
    environment = child_environment(config, config.providers["codex"])
    assert (environment["CODEX_HOME"], environment["OTHER"]) == (str(home.root / "home/moved"), "~/kept")


@pytest.mark.parametrize(("folder", "variables"), [(".acme", {}), ("moved", {"ACME_HOME": "~/moved"})])
def test_a_new_providers_logs_are_found_and_can_be_resumed(acme, home, folder, variables):
    home.environment |= variables
    (logs := home.root / "home" / folder / "logs").mkdir(parents=True)
    (logs / "s1.jsonl").write_text(json.dumps({"acme": "s1", "folder": "/src", "at": T0, "prompt": "hello"}) + "\n")
    with opened_store(settings := home.settings()) as store:
        assert run_import(settings, store, ImportOptions()).added_by_provider == {"acme": 1}
        assert [each.resume_command for each in History(store, None).sessions()] == ["cd /src && acme --continue s1"]


def test_the_settings_of_every_built_in_provider_are_protected(tmp_path):
    def allowed(path):
        ask = Ask(kind=AskKind.PERMISSION, title="edit", tool_kind=ToolKind.EDIT, paths=(path,))
        return Policy(access=Access.EDIT, folder=tmp_path, attachments=tmp_path / "attached").decide(ask) is not None

    folders = [".git", ".turnlog", ".claude", ".codex", ".copilot", ".cursor", ".gemini", ".opencode", ".pi"]
    folders += [".github/hooks", ".github/copilot", "sub/.GitHub/Extensions"]
    protected = [".mcp.json", "opencode.json", "sub/opencode.jsonc", *(f"{folder}/file" for folder in folders)]
    ordinary = [".github/workflows/ci.yml", "hooks/file", "my.claude/file", ".pint", "opencode.json.md"]
    assert [path for path in protected + ordinary if allowed(path)] == ordinary


def test_every_declaration_is_complete():
    for provider in PROVIDERS.values():
        assert issubclass(resolve_name(provider.driver), Driver) and provider.protected_paths
    assert {name for name, provider in PROVIDERS.items() if provider.log_locations({})} == set(PARSERS)


def test_each_tested_version_is_pinned_and_has_its_weekly_run():
    tested = {name: each.tested_version for name, each in PROVIDERS.items() if each.tested_version}
    assert tested == {
        name: pinned_version(PROVIDERS[name], ROOT / "tests/support") for name in scripted_model.PROVIDERS
    }
    assert f"cli: [{', '.join(tested)}]" in (ROOT / ".github/workflows/cli-versions.yml").read_text()


def test_the_registry_loads_no_driver():
    program = "import sys, turnlog.capabilities.subagents.providers.registry; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    loaded = {name.partition(".providers.")[2] for name in modules if ".providers." in name}
    assert loaded == {"declaration", "registry", *PROVIDERS} and {"psutil", "anyio"}.isdisjoint(modules)
