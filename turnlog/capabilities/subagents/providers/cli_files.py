"""Reading a CLI's own settings. All of it blocks, and a file that cannot be read holds nothing."""

import re
from contextlib import suppress
from pathlib import Path

from turnlog.model import limits
from turnlog.model.dialects.fields import object_in
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.records import Json

_SETTINGS_BYTES = limits.MIB
_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])", re.DOTALL)


def project_folders(folder: Path) -> list[Path]:
    """From the repository's root down."""
    folders = [folder, *folder.parents]
    root = next((index for index, above in enumerate(folders) if (above / ".git").exists()), len(folders))
    return folders[: root + 1][::-1]


def would_run(label: str, path: Path) -> TurnlogError:
    """For a repository's code that no switch keeps a CLI from running."""
    return TurnlogError(
        Code.UNSUPPORTED,
        f"{label} cannot be held to `read` here, since it would run what {path} holds or names. "
        "Use another provider, or `edit` if you trust that code.",
    )


def small_file(path: Path) -> bytes | None:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _SETTINGS_BYTES:
            return path.read_bytes()
    return None


def settings_in(data: bytes | str | None) -> Json:
    """For JSON that may have comments and trailing commas."""
    text = data.decode("utf-8-sig", "replace") if isinstance(data, bytes) else data or ""
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: found[1] or " ", text)
    return object_in(text.encode(errors="replace"))
