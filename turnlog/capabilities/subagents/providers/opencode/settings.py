"""The agent that turnlog defines for one OpenCode turn, and the user's own settings files. Its I/O blocks."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.access import Access
from turnlog.model.dialects.fields import as_list, as_object, dig, first_text
from turnlog.model.records import Json

from ..base import TurnSpec
from ..cli_files import project_folders, settings_in, small_file
from ..common import instructions_file
from ..declaration import home_of
from . import SETTINGS_NAMES

_SCHEMA = b'{\n  "$schema": "https://opencode.ai/config.json",'
_READING: Json = {
    "read": {"*": "allow", "*.env": "ask", "*.env.*": "ask", "*.env.example": "allow"},
    "grep": "allow",
    "glob": "allow",
    "list": "allow",
}
_OUTSIDE = "external_directory"
_HARMLESS = {"todowrite": "allow", "skill": "allow", "lsp": "allow", "invalid": "allow"}
_UNANSWERABLE = ("task", "question", "plan_enter", "plan_exit")
"""Requests of these tools never reach an ACP client, so the turn would hang."""


@dataclass(frozen=True, slots=True)
class SettingsFile:
    path: Path
    data: bytes
    times: tuple[int, int]
    trusted: bool
    """Whether it is the user's own file, and not a repository's."""

    def restore(self) -> None:
        """OpenCode adds `$schema` to each file that it reads. Undo that edit, and no other."""
        edited = re.sub(rb"\A(?:\xef\xbb\xbf)?\s*\{", lambda _: _SCHEMA, self.data)
        if small_file(self.path) == edited:
            with suppress(OSError):
                self.path.write_bytes(self.data)
                os.utime(self.path, ns=self.times)


def future_marker(folder: Path) -> Path | None:
    """Where OpenCode will note its id for the project inside the repository, unless that is there already."""
    git = project_folders(folder)[0] / ".git"
    if link := small_file(git):  # a worktree or a submodule
        git = git.parent / os.fsdecode(link.removeprefix(b"gitdir:").strip())
        git /= os.fsdecode((small_file(git / "commondir") or b"").strip())
    return None if os.path.lexists(git / "opencode") else git / "opencode"


def project_plugin(folder: Path) -> Path | None:
    """A file of the repository that is a plugin, or names one."""
    for above in project_folders(folder):
        own = above / ".opencode"
        for path in (own / "plugin", own / "plugins"):
            if script := next((file for file in path.glob("*") if file.suffix in (".js", ".ts")), None):
                return script
        for path in (place / name for place in (above, own) for name in SETTINGS_NAMES):
            settings = settings_in(small_file(path))
            if settings.get("plugin") or settings.get("plugins"):
                return path
    return None


def _candidates(spec: TurnSpec) -> Iterator[tuple[Path, bool]]:
    environment, home = spec.environment, home_of(spec.environment)
    own = Path(environment.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
    yield from ((own / name, True) for name in ("config.json", *SETTINGS_NAMES))
    if custom := environment.get("OPENCODE_CONFIG"):
        yield Path(custom), True
    projects = [] if spec.access is Access.READ else project_folders(spec.folder)
    folders = [*projects, *(folder / ".opencode" for folder in projects if folder != home)]
    yield from ((folder / name, False) for folder in folders for name in SETTINGS_NAMES)
    for folder in filter(None, (str(home / ".opencode"), environment.get("OPENCODE_CONFIG_DIR"))):
        yield from ((Path(folder, name), True) for name in SETTINGS_NAMES)


def settings_files(spec: TurnSpec) -> list[SettingsFile]:
    """The settings files that OpenCode will read for this turn, in its order."""
    files = []
    for path, trusted in _candidates(spec):
        with suppress(OSError):
            if data := small_file(path):
                status = path.stat()
                files.append(SettingsFile(path, data, (status.st_atime_ns, status.st_mtime_ns), trusted))
    return files


def _by_pattern(rule: object) -> Json:
    return {"*": rule} if isinstance(rule, str) else as_object(rule)


def _then(earlier: Json, later: Mapping[str, object]) -> Json:
    """The last rule that matches wins, so order counts."""
    return {name: rule for name, rule in earlier.items() if name not in later} | dict(later)


def permissions(access: Access, layers: list[tuple[object, bool]]) -> Json:
    """Ask about everything but reading, unless the user's own rules decide. A repository's rules cannot allow more."""
    rules: Json = {"*": "deny"} if access is Access.READ else {"*": "ask", **_HARMLESS}
    rules = {name: _by_pattern(rule) for name, rule in (rules | _READING | {_OUTSIDE: "ask"}).items()}
    for layer, trusted in layers:
        for name, rule in _by_pattern(layer).items():
            patterns = {key: action for key, action in _by_pattern(rule).items() if action in ("allow", "ask", "deny")}
            if not trusted and set(patterns.values()) == {"allow"}:
                continue
            if not trusted and name not in _READING:
                patterns = {key: "ask" if action == "allow" else action for key, action in patterns.items()}
            if patterns and (access is not Access.READ or name in (*_READING, _OUTSIDE)):
                rules = _then(rules, {name: _then(rules.get(name, {}), patterns)})
    plain = {name: rule["*"] if list(rule) == ["*"] else rule for name, rule in rules.items()}  # some take no patterns
    return _then(plain, dict.fromkeys(_UNANSWERABLE, "deny"))


def configured_model(spec: TurnSpec, files: list[SettingsFile]) -> str:
    """The user's default model, where a setting names it outright."""
    texts = (spec.environment.get("OPENCODE_CONFIG_CONTENT"), *(file.data for file in reversed(files)))
    model = next(filter(None, (first_text(settings_in(text), "model") for text in texts)), "")
    return "" if "{" in model else model


def _switched_off(settings: Json) -> Json:
    """The rules that its older `tools` table stands for."""
    off = (name for name, on in as_object(settings.get("tools")).items() if on is False)
    return {"edit" if name in ("write", "patch") else name: "deny" for name in off}


def turn_settings(spec: TurnSpec, agent: str, files: list[SettingsFile]) -> Json:
    """The value for `OPENCODE_CONFIG_CONTENT`, on top of any that the user gave."""
    given = settings_in(spec.environment.get("OPENCODE_CONFIG_CONTENT"))
    layers = [*((settings_in(file.data), file.trusted) for file in files), (given, True)]
    rules: list[tuple[object, bool]] = [(_switched_off(layer), True) for layer, _ in layers]
    rules += [(layer.get("permission"), trusted) for layer, trusted in layers]
    rules.append((settings_in(spec.environment.get("OPENCODE_PERMISSION")), True))
    rules += [(dig(layer, "agent", "build", "permission"), trusted) for layer, trusted in layers]
    definition = {"mode": "primary", "permission": permissions(spec.access, rules)}
    instructions = list(as_list(given.get("instructions")))
    if file := instructions_file(spec):
        instructions.append(str(file))
    settings = given | {
        "agent": as_object(given.get("agent")) | {agent: definition},
        "default_agent": agent,
        "experimental": as_object(given.get("experimental")) | {"continue_loop_on_deny": True},
        "instructions": instructions,
    }
    if spec.access is Access.READ:
        # Without the project's settings it would miss these too. A language server runs the project's code.
        for name in ("AGENTS.md", "CLAUDE.md"):
            if found := [str(up / name) for up in project_folders(spec.folder) if (up / name).is_file()]:
                instructions += found
                break
        settings["lsp"] = False
    return settings
