"""Reading a CLI's own settings and logs, with blocking I/O. A file that cannot be read counts as empty."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from turnlog.model import limits
from turnlog.model.dialects.fields import object_in
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Json

_SHOWN_FILE_BYTES = 4 * limits.MIB
_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])", re.DOTALL)


def project_folders(folder: Path) -> list[Path]:
    """The folders from the repository's root down to `folder`."""
    folders = [folder, *folder.parents]
    root = next((index for index, above in enumerate(folders) if (above / ".git").exists()), len(folders))
    return folders[: root + 1][::-1]


def would_run(label: str, path: Path) -> TurnlogError:
    """The error for `read` access in a repository with code that the CLI cannot be kept from running."""
    return TurnlogError(
        Code.UNSUPPORTED,
        f"{label} cannot be held to `read` here, since it would run what {path} holds or names. "
        "Use another provider, or `edit` if you trust that code.",
    )


def small_file(path: Path, limit: int = limits.MIB) -> bytes | None:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= limit:
            return path.read_bytes()
    return None


def current_text(path: Path) -> str | None:
    """What a file holds before an edit, or `None` if there is no such file to be read."""
    data = small_file(path, _SHOWN_FILE_BYTES)
    return None if data is None else data.decode(errors="replace")


def settings_in(data: bytes | str | None) -> Json:
    """Parse JSON that may have comments and trailing commas."""
    text = data.decode("utf-8-sig", "replace") if isinstance(data, bytes) else data or ""
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: found[1] or " ", text)
    return object_in(text.encode(errors="replace"))


class Tail:
    """Follows a file of JSON lines from its present end, or with `whole` from its start. It need not exist yet."""

    def __init__(self, path: Path, *, whole: bool = False) -> None:
        self.path = path
        self._offset = 0
        with suppress(OSError):
            self._offset = 0 if whole else path.stat().st_size

    def rows(self) -> Iterator[Json]:
        """The whole lines that were added since the last call. One that is overlong or damaged is passed over."""
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline(limits.LINE_BYTES)).endswith(b"\n") or len(line) == limits.LINE_BYTES:
                self._offset += len(line)
                if row := object_in(line):
                    yield row
