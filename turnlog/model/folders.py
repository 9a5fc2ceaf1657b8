"""What can be asked of a machine about its folders, and what it answers."""

import re
from dataclasses import dataclass

FOLDER = "inode/directory"
ENV_FILE = re.compile(r"(?i)\.env(?!\.example$)(?:\..*)?")
"""The names of the files in which projects keep their secrets."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FileRequest:
    path: str
    offset: int = 0
    room: int
    """How many characters the page's text may take in JSON."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FilePage:
    """A redacted part of a file or of a folder's listing, or a whole image."""

    text: str = ""
    image: str | None = None
    """In base64."""
    mime_type: str | None = None
    """Of an image or a folder."""
    end: int
    total: int
    version: str = ""
    """It differs once the file has changed."""
    left_out: int = 0
    """How many of a folder's entries are not shown."""


@dataclass(frozen=True, slots=True)
class GitStatus:
    branch: str | None
    """Absent while HEAD is detached."""
    dirty: bool | None
    """Absent if git did not say in time."""
