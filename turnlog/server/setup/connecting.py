"""The steps that connect each host, over HTTP or stdio."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from turnlog.auth.site import MCP
from turnlog.model.addresses import LOOPBACK
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.machines import Machine
from turnlog.model.records import Json
from turnlog.storage.open import check_url, url_of

from ..relay.frames import Options
from ..relay.naming import default_name
from ..settings import Settings
from ..wiring.delegation import workspaces_of
from .launching import home_variables, lasting_path, turnlog_command, workspace_arguments

_PLACEHOLDER = "https://YOUR-HOSTNAME"
_APPROVE = "On the page that opens, approve with the owner password."
_INSPECTOR = ("npx", "@modelcontextprotocol/inspector")


@dataclass(frozen=True, slots=True)
class Instruction:
    say: str
    command: str | None = None
    """A command to run in a shell."""
    paste: str | None = None
    """Text to paste into a form or a file."""


@dataclass(frozen=True, slots=True)
class Stdio:
    command: list[str]
    variables: dict[str, str]
    path: str
    name: str = "turnlog"
    """What the host calls the server."""

    def entry(self) -> Json:
        """The server's entry in a desktop app's settings. It sets PATH, since the app lacks the shell's."""
        return {"command": self.command[0], "args": self.command[1:], "env": self.variables | {"PATH": self.path}}

    def flags(self, flag: str) -> list[str]:
        return [word for name, value in self.variables.items() for word in (flag, f"{name}={value}")]


@dataclass(frozen=True, slots=True)
class Host:
    label: str
    over_http: Callable[[str], list[Instruction]]
    over_stdio: Callable[[Stdio], list[Instruction]] | None
    remote: bool = False
    """Whether it connects from its maker's servers, and so needs a public address."""


def _run(say: str, *words: str) -> Instruction:
    return Instruction(say, command=shlex.join(words))


def _merge(file: str, entry: Json, name: str = "turnlog") -> Instruction:
    return Instruction(f"Merge this into {file}:", paste=json.dumps({"mcpServers": {name: entry}}, indent=2))


def _chatgpt(url: str) -> list[Instruction]:
    return [
        Instruction("Open https://chatgpt.com/plugins, choose the plus button, and then Add custom MCP server."),
        Instruction("Name it turnlog, choose OAuth with no client ID or secret, and give this Server URL:", paste=url),
        Instruction(f"Accept the warning, and choose Create as a plugin. {_APPROVE}"),
        Instruction("Install turnlog from your personal plugins, and pick it in a new chat."),
    ]


def _claude(url: str) -> list[Instruction]:
    return [
        Instruction("On claude.ai, open Customize > Connectors and choose Add custom connector."),
        Instruction("Name it turnlog, leave the advanced settings empty, and give this URL:", paste=url),
        Instruction(f"Choose Connect. {_APPROVE}"),
    ]


def _claude_desktop(stdio: Stdio) -> list[Instruction]:
    folder = "~/Library/Application Support" if sys.platform == "darwin" else "~/.config"
    file = f"{folder}/Claude/claude_desktop_config.json"
    return [_merge(file, stdio.entry(), stdio.name), Instruction("Restart Claude Desktop.")]


def _claude_code(url: str) -> list[Instruction]:
    return [
        _run("Add turnlog:", "claude", "mcp", "add", "--scope", "user", "--transport", "http", "turnlog", url),
        _run(f"Sign in. {_APPROVE}", "claude", "mcp", "login", "turnlog"),
    ]


def _claude_code_stdio(stdio: Stdio) -> list[Instruction]:
    add = ("claude", "mcp", "add", "--scope", "user", stdio.name)  # the name first: --env takes all that follows
    return [_run(f"Add {stdio.name}:", *add, *stdio.flags("--env"), "--", *stdio.command)]


def _codex(url: str) -> list[Instruction]:
    return [_run(f"Add turnlog and sign in. {_APPROVE}", "codex", "mcp", "add", "turnlog", "--url", url)]


def _codex_stdio(stdio: Stdio) -> list[Instruction]:
    add = ("codex", "mcp", "add", stdio.name)
    return [_run(f"Add {stdio.name}:", *add, *stdio.flags("--env"), "--", *stdio.command)]


def _cursor(url: str) -> list[Instruction]:
    sign_in = Instruction(f"In Cursor's settings, under Tools & MCP, choose Connect beside turnlog. {_APPROVE}")
    return [_merge("~/.cursor/mcp.json", {"url": url}), sign_in]


def _vscode(entry: Json, then: str = "", name: str = "turnlog") -> list[Instruction]:
    start = f'In the Command Palette, run "MCP: List Servers" and start {name}. {then}'
    return [_run(f"Add {name}:", "code", "--add-mcp", json.dumps({"name": name, **entry})), Instruction(start.strip())]


def _inspector(url: str) -> list[Instruction]:
    return [_run(f"List the tools. {_APPROVE}", *_INSPECTOR, "--cli", url, "--method", "tools/list")]


def _inspector_stdio(stdio: Stdio) -> list[Instruction]:
    return [
        _run(
            "List the tools:", *_INSPECTOR, "--cli", *stdio.command, "--", *stdio.flags("-e"), "--method", "tools/list"
        )
    ]


HOSTS = {
    "chatgpt": Host("ChatGPT", _chatgpt, None, remote=True),
    "claude": Host("Claude", _claude, _claude_desktop, remote=True),
    "claude-code": Host("Claude Code", _claude_code, _claude_code_stdio),
    "codex": Host("Codex", _codex, _codex_stdio),
    "cursor": Host("Cursor", _cursor, lambda stdio: [_merge("~/.cursor/mcp.json", stdio.entry(), stdio.name)]),
    "vscode": Host(
        "VS Code",
        lambda url: _vscode({"type": "http", "url": url}, _APPROVE),
        lambda stdio: _vscode({"type": "stdio", **stdio.entry()}, name=stdio.name),
    ),
    "inspector": Host("the MCP Inspector", _inspector, _inspector_stdio),
}


def steps_over_stdio(host: Host, settings: Settings) -> list[Instruction]:
    if host.over_stdio is None:
        raise TurnlogError(Code.UNSUPPORTED, f"{host.label} cannot start a program on this machine. Leave --stdio out.")
    command = [*turnlog_command(), "stdio", *workspace_arguments(settings)]
    return host.over_stdio(Stdio(command, home_variables(settings), lasting_path(settings)))


def steps_to_record(host: Host, settings: Settings, options: Options) -> list[Instruction]:
    """The entry that runs another server's command under `turnlog record`."""
    if host.over_stdio is None:
        message = f"{host.label} reaches servers over HTTP, and `turnlog record` relays only stdio. "
        raise TurnlogError(Code.UNSUPPORTED, message + "For a Python server, use the plugin.")
    name = options.name or default_name(options.command)
    flags = [f"--name={name}", *(["--tools"] if options.tools else [])]
    if options.database:
        check_url(url := url_of(options.database))
        flags.append(f"--database={url}")
    # With no `--` before the server's command, which the Inspector would take for its own.
    command = [*turnlog_command(), "record", *flags, *options.command]
    return host.over_stdio(Stdio(command, home_variables(settings), lasting_path(settings), name))


def steps_over_http(host: Host, settings: Settings, served: Machine | None) -> list[Instruction]:
    served_url = served.console_url if served else None
    url = served_url or settings.base_url
    if not (host.remote and urlsplit(url).hostname in LOOPBACK):
        start = _run("Start turnlog, and leave it running:", "turnlog", "serve", *workspace_arguments(settings))
        return [*(() if served_url else [start]), *host.over_http(url + MCP)]
    if served:  # a restart must not lose the workspaces that its flags gave it
        listed = {each.path for each in workspaces_of(settings).values()}
        flagged = [Path(each.path) for each in served.workspaces if Path(each.path) not in listed]
        settings = settings.model_copy(update={"workspace_flags": (*flagged, *settings.workspace_flags)})
    port = str(urlsplit(url).port or settings.port)
    tunnel = (
        f"{host.label} connects from the internet, so give turnlog an https address that stays the same. "
        "With Tailscale (docs/guides/hosts.md has Cloudflare and ngrok too):"
    )
    serve = f"{'Restart' if served_url else 'Start'} turnlog with that address, or set public_url in config.toml:"
    return [
        _run(tunnel, "tailscale", "funnel", "--bg", port),
        _run(serve, "turnlog", "serve", "--port", port, "--public-url", _PLACEHOLDER, *workspace_arguments(settings)),
        _run("Check it from outside:", "turnlog", "doctor"),
        *host.over_http(_PLACEHOLDER + MCP),
    ]
