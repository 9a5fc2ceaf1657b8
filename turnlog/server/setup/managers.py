"""The two service managers: each one's file, and its commands.

Both must signal turnlog alone, and give it time: it then ends its agents and records their runs as interrupted.
"""

import os
import plistlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError

MARK = "Written by `turnlog service install`"
_STOP_SECONDS = 90
_UNIT = "turnlog.service"
_LABEL = "io.turnlog.serve"

Command = tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Manager:
    file: Path
    render: Callable[[Sequence[str], Mapping[str, str]], str]
    """Gives the file's text, from the command and its variables."""
    is_loaded: Command
    """A command that succeeds if the service is running or starting."""
    stop: Sequence[Command]
    start: Sequence[Command]
    """Commands that start it now, and at each login."""
    forget: Sequence[Command] = ()
    """Commands to run before the file is removed."""
    reload: Sequence[Command] = ()
    """Commands to run after the file has changed."""
    advice: Sequence[str]


def _quoted(word: str) -> str:
    escaped = "".join(f"\\x{ord(each):02x}" if each in '\\"\x7f' or each < " " else each for each in word)
    return f'"{escaped.replace("%", "%%")}"'


def unit(command: Sequence[str], variables: Mapping[str, str]) -> str:
    """systemd expands `$` in the arguments, but neither in the program's path nor in variables."""
    if any(each in command[0] for each in "\"'\\"):
        message = f"systemd cannot run {command[0]}: its path has a quote or a backslash. Install turnlog elsewhere."
        raise TurnlogError(Code.UNSUPPORTED, message)
    words = [command[0], *(word.replace("$", "$$") for word in command[1:])]
    environment = "".join(f"Environment={_quoted(f'{name}={value}')}\n" for name, value in variables.items())
    return f"""\
# {MARK}, which replaces it. For your own changes: systemctl --user edit turnlog
[Unit]
Description=turnlog: coding agents and their history, over MCP

[Service]
Type=exec
ExecStart={" ".join(map(_quoted, words))}
{environment}Restart=on-failure
RestartSec=5
# Only turnlog gets SIGTERM. It ends its agents itself, and records how far they got.
KillMode=mixed
TimeoutStopSec={_STOP_SECONDS}
# A build that runs out of memory must not stop the other runs.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


def systemd(environment: Mapping[str, str]) -> Manager:
    def systemctl(*words: str) -> Command:
        return ("systemctl", "--user", *words)

    return Manager(
        file=Path(environment.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", _UNIT),
        render=unit,
        is_loaded=systemctl("is-active", "--quiet", _UNIT),
        stop=[systemctl("stop", _UNIT)],
        start=[systemctl("enable", _UNIT), systemctl("restart", _UNIT)],
        forget=[systemctl("disable", "--now", _UNIT)],
        reload=[systemctl("daemon-reload")],
        advice=[
            "Its log: journalctl --user -u turnlog -f",
            "To keep it up while you are logged out: loginctl enable-linger",
        ],
    )


def launchd() -> Manager:
    file, log = Path.home() / f"Library/LaunchAgents/{_LABEL}.plist", Path.home() / "Library/Logs/turnlog.log"
    domain = f"gui/{os.getuid()}"

    def plist(command: Sequence[str], variables: Mapping[str, str]) -> str:
        agent = {
            "Label": _LABEL,
            "Comment": MARK,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(variables),
            "WorkingDirectory": str(Path.home()),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": _STOP_SECONDS,
            "AbandonProcessGroup": True,  # after a crash the guards must live on, to end the agents
            "ProcessType": "Interactive",  # or launchd throttles the agents' builds
            "StandardOutPath": str(log),
            "StandardErrorPath": str(log),
        }
        return plistlib.dumps(agent, sort_keys=False).decode()

    return Manager(
        file=file,
        render=plist,
        is_loaded=("launchctl", "print", f"{domain}/{_LABEL}"),
        stop=[("launchctl", "bootout", f"{domain}/{_LABEL}")],
        start=[("launchctl", "enable", f"{domain}/{_LABEL}"), ("launchctl", "bootstrap", domain, str(file))],
        advice=[f"Its log: {log}"],
    )


def this_manager(environment: Mapping[str, str]) -> Manager:
    return launchd() if sys.platform == "darwin" else systemd(environment)
