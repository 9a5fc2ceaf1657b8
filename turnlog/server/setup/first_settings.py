"""A first `config.toml`. Its comments are the settings' own descriptions, so the two cannot drift apart."""

import json
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from turnlog.model.access import Access
from turnlog.model.errors import Code, TurnlogError
from turnlog.storage.folders import write_synced

from ..settings import KEYS, ProviderSettings, Settings, WorkspaceSettings
from ..wiring.delegation import workspaces_of

_HEAD = """\
# turnlog's settings. A flag beats a TURNLOG_* variable, which beats this file.
# A line that starts with `# key =` shows a default or an example: remove the `# ` to use it.
# After a change, restart turnlog. `turnlog doctor` checks this file.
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
    "setup": ["uv", "sync"],
    "command": ["/opt/claude/bin/claude"],
    "env": {"NAME": "value"},
    "pass_env": ["ANTHROPIC_API_KEY"],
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


def _entries(table: type[BaseModel], chosen: Mapping[str, object], *, explain: bool = True) -> list[str]:
    entries = []
    for key, field in table.model_fields.items():
        value = chosen.get(key, _EXAMPLES.get(key, field.default))
        if not field.exclude and value not in (None, (), {}):
            about = textwrap.wrap(field.description or "", 100, initial_indent="# ", subsequent_indent="# ")
            entries.append(
                "\n".join([*(about if explain else ()), f"{'' if key in chosen else '# '}{key} = {toml(value)}"])
            )
    return entries


def render(settings: Settings, max_access: Access) -> str:
    """The file's text. It sets what differs from the defaults, and has a table for each `--workspace` folder."""
    chosen = {
        key: getattr(settings, key) for key in KEYS if getattr(settings, key) != Settings.model_fields[key].default
    }
    parts = [_HEAD.rstrip(), *_entries(Settings, chosen), "# Tables come last: each runs on to the next [header]."]
    named = workspaces_of(settings.model_copy(update={"workspace_roots": ()}))
    for number, workspace in enumerate(named.values()):
        entries = _entries(WorkspaceSettings, {"path": workspace.path, "max_access": max_access}, explain=number == 0)
        parts.append("\n".join([f"[workspaces.{_key(workspace.name)}]", *entries]))
    if not named:
        parts.append("\n".join(["# [workspaces.shop]", *_entries(WorkspaceSettings, {})]))
    parts.append("\n".join(["# [providers.claude]", *_entries(ProviderSettings, {})]))
    return "\n\n".join(parts) + "\n"


def refuse_to_overwrite(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise TurnlogError(Code.CONFLICT, f"{path} exists already. Edit it, or replace it with --force.")


def save(path: Path, text: str, *, force: bool) -> Path | None:
    """Write the file. If that replaces one, returns the path of its backup."""
    kept = None
    try:
        data = text.encode()
        if force and path.exists():
            kept = path.with_name(f"{path.name}.bak")
            write_synced(kept, path.read_bytes())
        write_synced(path.resolve(), data, replace=force)  # through a link, as to a folder of dotfiles
    except UnicodeEncodeError:
        raise TurnlogError(Code.INVALID_REQUEST, "A folder's name is not UTF-8, so TOML cannot hold it.") from None
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}. Fix that, or set TURNLOG_HOME to another folder."
        raise TurnlogError(Code.STORAGE_UNAVAILABLE, message, retryable=False) from None
    return kept
