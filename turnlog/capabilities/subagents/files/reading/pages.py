"""Answers about this machine's folders: a page of a file or of a listing, and git's status. It all blocks.

Each is redacted before it leaves this machine.
"""

import base64
import hashlib
import json
import os
import re
import stat
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from turnlog.capabilities.history.query.texts.cutting import CHARACTER_BYTES, MARGIN, cut_page
from turnlog.capabilities.history.redaction.redactor import Redactor, storable
from turnlog.model import limits
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.folders import FOLDER, FilePage, FileRequest, GitStatus
from turnlog.model.text import size
from turnlog.storage.folders import StateFolder, real_path

from ..git.repository import find_repository
from ..snapshots.disk import Disk
from .visibility import Visibility

_HEAD_BYTES = 8000  # as far as git looks for a NUL
_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}
_NOT_UTF8 = dict.fromkeys(range(0xDC80, 0xDD00), "?")
_STATUS_SECONDS = 2
_AT_ONCE = 8


def _read_page(visibility: Visibility, request: FileRequest, redactor: Redactor) -> FilePage:
    """What was found is opened without following any link, so one that is made meanwhile leads nowhere."""
    found, name = visibility.locate(request.path), quoted(request.path)
    try:
        with Disk(visibility.top).opened(found.relative_to(visibility.top).as_posix()) as descriptor:
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                return _listing(visibility, found, descriptor, request, redactor)
            if not stat.S_ISREG(status.st_mode):
                raise TurnlogError(Code.UNSUPPORTED, f"{name} is neither a file nor a folder.")
            with os.fdopen(descriptor, "rb", closefd=False) as file:
                if b"\0" in (head := file.read(_HEAD_BYTES)):
                    return _image(name, head, file, status.st_size)
                page = _text(file, status.st_size, request, redactor)
            return replace(page, version=_digest(f"{status.st_size} {status.st_mtime_ns}".encode()))
    except (FileNotFoundError, NotADirectoryError):
        raise TurnlogError(Code.NOT_FOUND, f"There is no file {name}. Ask for `.` to list the folder.") from None
    except OSError as error:
        raise TurnlogError(Code.INVALID_REQUEST, f"{name} cannot be read: {error.strerror}.") from None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _text(file: IO[bytes], total: int, request: FileRequest, redactor: Redactor) -> FilePage:
    offset = min(request.offset, total)
    base = file.seek(max(0, offset - MARGIN))
    data = file.read(min(total - base, offset - base + request.room + MARGIN + CHARACTER_BYTES))
    # A rule would stop at a byte that is no UTF-8, in the middle of a secret. One `?` for each keeps all offsets.
    searched = data.decode(errors="surrogateescape").translate(_NOT_UTF8).encode()
    text, end = cut_page(data, redactor.spans(searched), offset - base, request.room)
    return FilePage(text=storable(text), end=base + end, total=total)


def _image(name: str, head: bytes, file: IO[bytes], total: int) -> FilePage:
    mime_type = next((kind for kind, magic in _IMAGES.items() if re.match(magic, head)), None)
    if mime_type is None:
        message = f"{name} is binary ({size(total)}). Only text and PNG, JPEG, GIF and WebP images are shown."
        raise TurnlogError(Code.UNSUPPORTED, message)
    if total > limits.ATTACHMENT_BYTES:
        message = f"The image {name} is over the limit of {limits.ATTACHMENT_BYTES // limits.MIB} MiB."
        raise TurnlogError(Code.LIMIT_EXCEEDED, message)
    data = head + file.read(max(0, total - len(head)))
    return FilePage(image=base64.b64encode(data).decode(), mime_type=mime_type, end=len(data), total=len(data))


def _quoted_name(name: str) -> str:
    return name if name.isprintable() and not name.startswith('"') else json.dumps(name)


def _listing(
    visibility: Visibility, folder: Path, descriptor: int, request: FileRequest, redactor: Redactor
) -> FilePage:
    """A name on each line. A folder's ends in a slash, and one that could pass for two is quoted as in JSON."""
    with os.scandir(descriptor) as found:
        entries = {each.name: "/" if each.is_dir(follow_symlinks=False) else "" for each in found}
    shown = sorted(visibility.shown(folder, entries))
    lines = (f"{_quoted_name(name)}{entries[name]}\n" for name in shown)
    data = "".join(map(redactor.text, lines)).encode()
    offset = min(request.offset, len(data))
    text, end = cut_page(data, (), offset, request.room)
    if end < len(data) and "\n" in text:  # a page ends between two names
        text = text[: text.rindex("\n") + 1]
        end = offset + len(text.encode())
    page = FilePage(text=text, end=end, total=len(data))
    return replace(page, mime_type=FOLDER, version=_digest(data), left_out=len(entries) - len(shown))


def file_page(
    request: FileRequest,
    folder: Path,
    workspaces: Collection[Path],
    state: StateFolder,
    redactor: Redactor,
    private: Collection[Path],
) -> FilePage:
    """The folder must lie in one of the workspaces or in a worktree. An imported session's may be anywhere."""
    folder = real_path(folder)
    tops = [top for top in map(real_path, workspaces) if folder.is_relative_to(top)]
    if state.worktrees in folder.parents:
        tops = [state.worktrees / folder.relative_to(state.worktrees).parts[0]]
    if not tops:
        message = f"The folder {folder} lies in no workspace, so its files are not shown."
        raise TurnlogError(Code.FORBIDDEN, f"{message} Add a [workspaces.NAME] table with that `path` to config.toml.")
    if not folder.is_dir():
        message = f"The folder {folder} is gone. If it was moved, correct the workspace's `path` in config.toml."
        raise TurnlogError(Code.NOT_FOUND, message)
    top = max(tops, key=lambda top: len(top.parts))
    return _read_page(Visibility(top, folder, state.root, private), request, redactor)


def git_statuses(workspaces: Collection[Path], state: StateFolder, redactor: Redactor) -> dict[str, GitStatus]:
    """By path, of those that are in a repository."""

    def status(folder: Path) -> GitStatus | None:
        found = None
        with suppress(TurnlogError, OSError):
            if repository := find_repository(folder):
                branch = redactor.label(repository.head.branch)
                found = GitStatus(branch, None)
                found = GitStatus(branch, repository.is_dirty(state.root, seconds=_STATUS_SECONDS))
        return found

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        pairs = zip(workspaces, threads.map(status, workspaces), strict=True)
        return {str(folder): found for folder, found in pairs if found}
