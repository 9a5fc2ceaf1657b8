"""`turnlog service`, against stand-ins for `systemctl` and `launchctl` that keep a journal and run `serve`."""

import plistlib
import re
import shlex
import socket
import subprocess
from itertools import takewhile

import httpx2
import pytest

from tests.support import forks
from tests.support.agents import SAFE_PATH
from tests.support.server import PATIENCE, until
from turnlog.auth.passwords import matches
from turnlog.server.settings import load_settings
from turnlog.server.setup import managers
from turnlog.server.setup import service as services
from turnlog.server.setup.controlling import running_serves
from turnlog.server.wiring.stores import opened_store

ODD = 'my "50%" $HOME \\ é'


@pytest.fixture(params=["systemd"])
def manager(request, shell, monkeypatch):
    loaded, pid = shell.root / "loaded", shell.root / "pid"
    serve = shell.program("serve", f"exec {shlex.join(forks.program())} serve")
    stop = shell.program("stop", f"read pid < {pid} && kill $pid")
    for name in ("systemctl", "launchctl"):
        shell.program(
            name,
            f"""echo "$*" >> {shell.root}/journal
            case "$*" in
              *is-active*|print*) test -s {loaded};;
              *restart*|bootstrap*) echo yes > {loaded}; : > {pid}
                ({serve} & echo $! > {pid}; wait; : > {loaded}) > {shell.root}/log 2>&1 & ;;
              *stop*|bootout*) {stop};;
            esac""",
        )
    made = managers.launchd() if request.param == "launchd" else managers.systemd({})
    monkeypatch.setattr(managers, "this_manager", lambda environment: made)
    with socket.create_server(("127.0.0.1", 0)) as free:
        shell.set("TURNLOG_PORT", str(free.getsockname()[1]))
    yield made
    if loaded.exists() and loaded.read_text():
        until(pid.read_text, "the service's pid")
        subprocess.run([stop], check=False)
        until(lambda: not loaded.read_text(), "the service to stop")


def verbs(shell):
    journal = shell.root / "journal"
    words = [line.removeprefix("--user ").split()[0] for line in journal.read_text().splitlines()]
    journal.write_text("")
    return [word for word in words if word not in ("is-active", "print")]


@pytest.mark.parametrize(
    ("manager", "first", "again", "removal"),
    [
        ("systemd", "daemon-reload enable restart", "daemon-reload stop enable restart", "stop disable daemon-reload"),
        ("launchd", "enable bootstrap", "bootout enable bootstrap", "bootout"),
    ],
    indirect=["manager"],
)
def test_install_again_and_remove(shell, manager, first, again, removal):
    password = re.search(r"Owner password: (\S+)", shell.run("service", "install").stdout)[1]
    assert verbs(shell) == first.split()
    with opened_store(load_settings()) as store:
        assert matches(store.auth.password_hash(), password)
    assert "password" not in shell.run("service", "install").stdout
    assert verbs(shell) == again.split()
    assert "Removed" in shell.run("service", "remove").stdout
    assert (verbs(shell), manager.file.exists()) == (removal.split(), False)
    assert "There is no service" in shell.run("service", "remove").stdout


@pytest.mark.parametrize("manager", ["systemd", "launchd"], indirect=True)
def test_restart_drains_the_service_and_starts_it_again_unless_its_settings_are_bad(shell, manager):
    assert "no service" in shell.run("service", "restart", code=1).stderr
    shell.run("service", "install")
    first = running_serves(load_settings())
    shell.config.write_text("[providers.clod]")
    assert "clod" in shell.run("service", "restart", code=1).stderr
    assert running_serves(load_settings()) == first
    shell.config.write_text("max_running = 2")
    assert shell.run("service", "restart").stdout == "The server is exiting.\nRestarted.\n"
    [(lease, in_force)] = running_serves(load_settings()).items()
    assert (lease in first, in_force.outdated(load_settings())) == (False, [])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_started_means_that_it_answers(shell, manager, host):
    shell.set("TURNLOG_HOST", host)
    shell.set("TURNLOG_PUBLIC_URL", "https://desk.example.com")
    assert "Started" in shell.run("service", "install").stdout
    assert httpx2.get(f"http://127.0.0.1:{load_settings().port}/healthz", trust_env=False, timeout=PATIENCE).is_success


@pytest.mark.parametrize(
    ("script", "seconds", "words"), [("exit 1", PATIENCE, "has stopped"), ("exec /bin/sleep 600", 0, "does not answer")]
)
def test_a_service_that_does_not_come_up_is_told_with_its_log(shell, manager, monkeypatch, script, seconds, words):
    shell.program("serve", script)
    monkeypatch.setattr(services, "_START_SECONDS", seconds)
    failed = shell.run("service", "install", code=1)
    assert (words in failed.stderr, "journalctl" in failed.stderr, "Started" in failed.stdout) == (True, True, False)


def test_systemd_accepts_the_unit_and_reads_back_what_was_meant(shell, manager):
    shell.set("CODEX_HOME", ODD)
    shell.run("service", "install", "--no-start", "--workspace", shell.repository(ODD))
    assert not (shell.root / "journal").exists()

    def verify(level):
        env = {
            "PATH": SAFE_PATH,
            "XDG_RUNTIME_DIR": str(shell.root),
            "HOME": str(shell.home),
            "SYSTEMD_LOG_LEVEL": level,
        }
        command = ["systemd-analyze", "verify", "--user", "--man=no", manager.file]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE, check=True)
        return done.stdout + done.stderr

    assert "turnlog.service" not in verify("warning")
    dump = verify("debug")
    assert f"Environment: CODEX_HOME={ODD}\n" in dump
    assert f'--workspace "{shell.home}/' + r'my \"50%\" \$\$HOME \\ é"' in dump  # $$ becomes $ when it is run
    assert "KillMode: mixed" in dump


@pytest.mark.parametrize("manager", ["launchd"], indirect=True)
def test_the_service_runs_with_the_shells_settings_and_none_of_its_secrets(shell, manager):
    secrets = {
        "TURNLOG_OWNER_PASSWORD": "hunter2-owner",
        "MY_KEY": "hunter2-key",
        "HTTPS_PROXY": "http://me:hunter2@127.0.0.1:9",
    }
    for name, value in (secrets | {"TURNLOG_HOME": "turnlog", "TURNLOG_DATABASE_URL": "sqlite:///own.db"}).items():
        shell.set(name, value)
    (shell.root / "fnm_multishells").symlink_to(shell.bin)
    shell.set("PATH", f".:{shell.root}/fnm_multishells")
    shell.program("claude", "")
    shell.config.write_text('[providers.claude]\npass_env = ["MY_KEY"]')
    installed = shell.run("service", "install", "--no-start", "--workspace", shell.repository(ODD).name)
    assert "will not get HTTPS_PROXY, MY_KEY" in installed.stderr
    assert "hunter2" not in manager.file.read_text() + installed.output
    agent, port = plistlib.loads(manager.file.read_bytes()), load_settings().port
    assert (agent["RunAtLoad"], agent["AbandonProcessGroup"], agent["EnvironmentVariables"]["PATH"]) == (
        True,
        True,
        str(shell.bin),
    )

    started = {"env": agent["EnvironmentVariables"], "cwd": "/", "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(agent["ProgramArguments"], **started) as service:
        try:
            banner = "".join(takewhile(str.strip, service.stdout))
            assert httpx2.get(f"http://127.0.0.1:{port}/healthz", trust_env=False, timeout=PATIENCE).is_success
        finally:
            service.terminate()
    assert service.returncode == 0
    assert "Coding CLIs: claude" in banner
    assert "Workspaces: my" in banner
    assert "password" not in banner  # so it opened the database in which the install stored it


def test_a_missing_interpreter_is_named_and_print_changes_nothing(shell, manager):
    shell.program("codex", "", "/usr/bin/env node")
    printed = shell.run("service", "install", "--print")
    assert "needs the interpreter node" in printed.stderr
    assert "ExecStart=" in printed.stdout
    assert [path.name for path in shell.home.rglob("*")] == ["turnlog"]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("TURNLOG_DATABASE_URL", "postgresql://me:hunter2@127.0.0.1/db", "Set `database_url` in"),
        ("TURNLOG_PORT", "0", "Give --port"),
        ("TURNLOG_RETENTION", "soon", "TURNLOG_RETENTION"),
        ("CODEX_HOME", "caf\udce9", "not plain UTF-8"),
    ],
)
def test_what_a_service_cannot_keep_is_refused_before_anything_is_written(shell, manager, name, value, words):
    shell.set(name, value)
    assert words in shell.run("service", "install", code=1).stderr
    assert not manager.file.exists()


def test_a_file_of_the_users_own_is_left_alone(shell, manager):
    manager.file.parent.mkdir(parents=True)
    manager.file.write_text("[Service]\n")
    for command in ("install", "remove"):
        assert "not written by turnlog" in shell.run("service", command, code=1).stderr
    assert manager.file.read_text() == "[Service]\n"


def test_a_busy_port_or_an_absent_manager_is_told_and_remove_still_cleans_up(shell, manager):
    with socket.create_server(("127.0.0.1", load_settings().port)):
        assert "is in use" in shell.run("service", "install", code=1).stderr
    assert "restart" not in verbs(shell)
    shell.program("systemctl", "echo Failed to connect to bus >&2; exit 1")
    assert "failed: Failed to connect to bus" in shell.run("service", "install", code=1).stderr
    assert "Failed to connect to bus" in shell.run("service", "remove").stderr
    assert not manager.file.exists()
