"""A first `config.toml`, and more workspaces for it. Its comments are the settings' own descriptions."""

import json
import re
import textwrap
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from turnlog.capabilities.subagents.catalog.config import Workspace
from turnlog.capabilities.subagents.checks.suggestions import suggested_checks
from turnlog.model.access import Access
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.storage.folders import write_synced

from ..settings import KEYS, Checks, PriceSettings, ProviderSettings, Settings, WorkspaceSettings, keys_of
from ..wiring.delegation import free_name, workspaces_of

_HEAD = """\
# turnlog's settings. A flag beats a TURNLOG_* variable, which beats this file.
# A line that starts with `# key =` shows a default or an example: remove the `# ` to use it.
# After a change, run `turnlog reload`, which says if a restart is needed. `turnlog doctor` checks this file.
"""
# Examples for the keys whose default is empty.
_EXAMPLES: dict[str, object] = {
    "database_url": "postgresql://turnlog@db.example.com/turnlog",
    "machine": "desk",
    "workspace_roots": ["~/src"],
    "notify": ["notify-send-run"],
    "public_url": "https://turnlog.example.com",
    "allowed_hosts": ["desk.local"],
    "allowed_redirect_hosts": ["app.example.com"],
    "timezone": "Europe/Berlin",
    "redact": ["acme_[0-9a-f]{32}"],
    "retention": "90d, 5GB",
    "import_exclude": ["~/private"],
    "path": "~/src/shop",
    "allow": ["pytest *"],
    "copy": [".env"],
    "setup": ["uv", "sync"],
    "on_limit": ["codex", "wait"],
    "checks": {"tests": "pytest -q", "lint": "ruff check"},
    "remote": "origin",
    "pull_request": "gh pr create --head $TURNLOG_BRANCH --base $TURNLOG_BASE --title $TURNLOG_TITLE --body-file -",
    "command": ["/opt/claude/bin/claude"],
    "env": {"NAME": "value"},
    "pass_env": ["ANTHROPIC_API_KEY"],
    "input": 2,
    "cached": 0.5,
    "output": 8,
}


def toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(name)} = {toml(each)}" for name, each in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    if isinstance(value, Path):
        value = str(Path("~") / value.relative_to(Path.home()) if value.is_relative_to(Path.home()) else value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml(name)


def _entries(
    table: type[BaseModel],
    chosen: Mapping[str, object],
    examples: Mapping[str, object] = _EXAMPLES,
    *,
    explain: bool = True,
) -> list[str]:
    entries = []
    for key, field in keys_of(table).items():
        value = chosen.get(key, examples.get(key, field.default))
        if value not in (None, (), {}):
            about = textwrap.wrap(field.description or "", 100, initial_indent="# ", subsequent_indent="# ")
            entries.append(
                "\n".join([*(about if explain else ()), f"{'' if key in chosen else '# '}{key} = {toml(value)}"])
            )
    return entries


def header(workspace: str) -> str:
    return f"[workspaces.{_key(workspace)}]"


def workspace_keys(max_access: Access, check_flags: Iterable[str]) -> dict[str, object]:
    """What the flags set in each new workspace's table."""
    checks: dict[str, str] = {}
    for flag in check_flags:
        name, equals, command = flag.partition("=")
        try:
            if not equals or name in checks:
                raise ValueError('give each check a name of its own and a command, as in tests="pytest -q"')
            TypeAdapter(Checks).validate_python({name: command})
        except ValueError as error:
            why = (
                error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else error
            )
            raise TurnlogError(Code.INVALID_REQUEST, f"--check {quoted(flag)}: {why}.") from None
        checks[name] = command
    return {"max_access": max_access} | ({"checks": checks} if checks else {})


def _table(workspace: Workspace, keys: Mapping[str, object], *, explain: bool) -> str:
    """Checks that the owner did not name are only suggested, since they run code that an agent wrote."""
    examples = _EXAMPLES | ({"checks": checks} if (checks := suggested_checks(workspace.path)) else {})
    chosen = {"path": workspace.path, **keys}
    return "\n".join([header(workspace.name), *_entries(WorkspaceSettings, chosen, examples, explain=explain)])


def checks_advice(workspace: Workspace) -> str | None:
    """How to turn on the checks that its project seems to have, unless it has some."""
    if workspace.checks or not (checks := suggested_checks(workspace.path)):
        return None
    return f"To have turnlog check each turn, put this under {header(workspace.name)}: checks = {toml(checks)}"


def render(settings: Settings, keys: Mapping[str, object]) -> str:
    """The file's text. It sets what differs from the defaults, and has a table for each `--workspace` folder."""
    chosen = {
        key: getattr(settings, key) for key in KEYS if getattr(settings, key) != Settings.model_fields[key].default
    }
    parts = [_HEAD.rstrip(), *_entries(Settings, chosen), "# Tables come last: a key below a [header] belongs to it."]
    named = workspaces_of(settings.model_copy(update={"workspace_roots": ()}))
    parts += (_table(each, keys, explain=number == 0) for number, each in enumerate(named.values()))
    if not named:
        parts.append("\n".join(["# [workspaces.shop]", *_entries(WorkspaceSettings, {})]))
    parts.append("\n".join(["# [providers.claude]", *_entries(ProviderSettings, {})]))
    parts.append("\n".join(["# [prices.o3]", *_entries(PriceSettings, {})]))
    return "\n\n".join(parts) + "\n"


def add_workspaces(settings: Settings, keys: Mapping[str, object]) -> list[Workspace]:
    """Append a table for each `--workspace` folder that has none, and give those. No other byte of the file changes.

    A folder below one of the `workspace_roots` keeps its name, and no other takes that.
    """
    path, added = settings.homes.config_file, []
    workspaces_of(settings)  # refuses what is no folder
    known = workspaces_of(settings.model_copy(update={"workspace_flags": ()}))
    for folder in dict.fromkeys(settings.workspace_flags):
        name = next((each.name for each in known.values() if each.path == folder), None) or free_name(folder, known)
        if name not in settings.workspaces:
            added.append(known.setdefault(name, Workspace(name=name, path=folder)))
        elif checks := keys.get("checks"):
            message = f"{path} has {name} already, so nothing was changed. Put this under {header(name)}: "
            raise TurnlogError(Code.CONFLICT, f"{message}checks = {toml(checks)}")
    if not added:
        return []
    old = path.read_bytes()
    try:
        text, newline = old.decode(), "\r\n" if b"\r\n" in old else "\n"
        tables = "".join(f"\n{_table(each, keys, explain=False)}\n" for each in added)
        text += (tables if text.endswith("\n") else f"\n{tables}").replace("\n", newline)
        tomllib.loads(text.removeprefix("\ufeff"))
    except ValueError:
        entries = ", ".join(f"{_key(each.name)} = {toml({'path': each.path, **keys})}" for each in added)
        message = (
            f"Nothing was added: {path} has its workspaces in one `workspaces = {{ ... }}`, which turnlog does not "
            f"edit. Put this inside those braces by hand, with a comma between entries: {entries}"
        )
        raise TurnlogError(Code.CONFLICT, message) from None
    _write(path, text, replace=True)
    return added


def refuse_to_overwrite(path: Path) -> None:
    if path.exists() or path.is_symlink():
        message = f"{path} exists already. Edit it, add to it with --workspace alone, or replace it with --force."
        raise TurnlogError(Code.CONFLICT, message)


def save(path: Path, text: str, *, force: bool) -> Path | None:
    """Write the file. If that replaces one, returns the path of its backup."""
    kept = path.with_name(f"{path.name}.bak") if force and path.exists() else None
    _write(path, text, replace=force, backup=kept)
    return kept


def _write(path: Path, text: str, *, replace: bool, backup: Path | None = None) -> None:
    try:
        data = text.encode()
        if backup:
            write_synced(backup, path.read_bytes())
        write_synced(path.resolve(), data, replace=replace)  # through a link, as to a folder of dotfiles
    except UnicodeEncodeError:
        raise TurnlogError(Code.INVALID_REQUEST, "A folder's name is not UTF-8, so TOML cannot hold it.") from None
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}. Fix that, or set TURNLOG_HOME to another folder."
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=False) from None
