"""Where the CLIs keep their logs, and which files lie there."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError, quoted

_LINES = ("*.jsonl", "*.jsonl.zst", "*.jsonl.gz")


@dataclass(frozen=True, slots=True)
class LogLocation:
    folder: Path
    names: tuple[str, ...]
    """Patterns for the paths below it. Only one with a slash, or a leading star, reaches into folders."""


@dataclass(frozen=True, slots=True)
class File:
    path: str
    size: int
    modified_ns: int

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.modified_ns}"


def places(environments: Mapping[str, Mapping[str, str]]) -> list[LogLocation]:
    """The stores of these providers, each by the environment that it runs in."""
    return [place for provider, variables in environments.items() for place in _places(provider, variables)]


def _places(provider: str, variables: Mapping[str, str]) -> Iterator[LogLocation]:
    home = Path(variables.get("HOME") or Path.home())

    def folder(variable: str, default: Path) -> Path:
        value = variables.get(variable, "")
        return home / value[2:] if value[:2] in ("~", "~/") else Path(value).absolute() if value else default

    match provider:
        case "claude":
            shared = folder("XDG_CONFIG_HOME", home / ".config") / "claude"  # some versions of 1.0
            for root in {folder("CLAUDE_CONFIG_DIR", default) for default in (home / ".claude", shared)}:
                yield LogLocation(root / "projects", _LINES)
        case "codex":
            for name in ("sessions", "archived_sessions"):
                yield LogLocation(folder("CODEX_HOME", home / ".codex") / name, _LINES)
        case "pi":
            sessions = folder("PI_CODING_AGENT_DIR", home / ".pi/agent") / "sessions"
            yield LogLocation(folder("PI_CODING_AGENT_SESSION_DIR", sessions), _LINES)
        case "gemini":
            yield LogLocation(folder("GEMINI_CLI_HOME", home) / ".gemini/tmp", ("*/chats/*.json", "*/chats/*.jsonl"))
        case "copilot":
            yield LogLocation(folder("COPILOT_HOME", home / ".copilot") / "session-state", _LINES)
        case "opencode":
            data = folder("XDG_DATA_HOME", home / ".local/share") / "opencode"
            database = data / (variables.get("OPENCODE_DB") or "opencode*.db")
            yield LogLocation(database.parent, (database.name,))
            yield LogLocation(data / "storage/session", ("*.json",))


def files_in(stores: Iterable[LogLocation], unreadable: list[OSError]) -> list[File]:
    found: list[File] = []
    for place in stores:
        root = os.path.realpath(place.folder)
        deep = any(name.startswith("*") for name in place.names)
        paths = _walk(root, unreadable, deep=deep)
        found += _files(path for path in paths if _matches(path[len(root) + 1 :], place.names))
    return found


def files_at(paths: Iterable[Path], unreadable: list[OSError]) -> list[File]:
    """These files, and all files in these folders."""
    found: list[File] = []
    for path in paths:
        real = os.path.realpath(path)
        if os.path.isdir(real):  # noqa: PTH112 - it is False where the Path's method raises
            found += _files(_walk(real, unreadable, deep=True))
        elif named := list(_files([real])):
            found += named
        else:
            raise TurnlogError(
                Code.INVALID_REQUEST,
                f"There is no file or folder at {quoted(str(path), 500)}. Check the path, or leave it out to "
                "import from the CLIs' own stores.",
            )
    return found


def _matches(path: str, patterns: Collection[str]) -> bool:
    return any(fnmatch(path, pattern) for pattern in patterns)


def _walk(root: str, unreadable: list[OSError], *, deep: bool) -> Iterator[str]:
    def report(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            unreadable.append(error)

    seen: set[str] = set()
    for folder, folders, names in os.walk(root, onerror=report, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if not deep:
            folders.clear()
        elif {"session", "message", "part"} <= set(folders):
            folders[:] = ["session"]  # OpenCode's earlier store: the other files are read with their session
        yield from (f"{folder}{os.sep}{name}" for name in names if not name.endswith(("-wal", "-shm")))


def _files(paths: Iterable[str]) -> Iterator[File]:
    for path in paths:
        with suppress(OSError):  # it has just been removed, or is a link to nothing
            status = os.stat(path)  # noqa: PTH116 - a Path for each file would double the cost of a repeat
            if stat.S_ISREG(status.st_mode):
                yield File(path, status.st_size, max(status.st_mtime_ns, _journal_time(path)))


def _journal_time(path: str) -> int:
    """A database in use changes in its write-ahead log alone."""
    with suppress(OSError):
        return Path(f"{path}-wal").stat().st_mtime_ns if path.endswith(".db") else 0
    return 0
