"""A run's or a session's patch, a page at a time, as files with numbered lines."""

import codecs
import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from turnlog.model.access import Caller
from turnlog.model.ids import Prefix
from turnlog.model.limits import KIB
from turnlog.model.records import Change, Part

from ...redaction.redactor import masked
from ..sources import Sources
from .cutting import MARGIN
from .session_diffs import DiffFinder, Read

PAGE_FILES = 20
PAGE_LINES = 600
_PAGE_BYTES = 48 * KIB
_READ_BYTES = 128 * KIB
_LINE_CHARS = 2000
_LISTED_FILES = 200
_SYMLINK = "120000"

_FILE = b"diff --git "
_HEADER = re.compile(rb"^diff --git .*\n(?:(?!@@ |diff --git |\[turnlog).*\n)*", re.MULTILINE)
_REMARK = re.compile(rb"^\[turnlog", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")

Kind = Literal["added", "removed", "same", "hunk", "note"]
_KINDS: dict[str, Kind] = {"+": "added", "-": "removed", " ": "same"}


@dataclass(frozen=True, slots=True)
class DiffLine:
    kind: Kind
    text: str
    old: int | None = None
    new: int | None = None
    cut: bool = False


@dataclass(slots=True)
class FileDiff:
    path: str = ""
    """Empty for remarks that belong to no file."""
    change: Change = Change.MODIFIED
    old_path: str | None = None
    continued: bool = False
    """Whether it began on an earlier page."""
    lines: list[DiffLine] = field(default_factory=list)
    binary: bool = False
    mode: str | None = None
    """As git writes it, such as `100755`."""
    old_mode: str | None = None
    """Set if the mode changed."""

    @property
    def is_symlink(self) -> bool:
        return self.mode == _SYMLINK


@dataclass(frozen=True, slots=True)
class ListedFile:
    """A file of a patch, without its lines."""

    file: FileDiff
    start: int
    added: int
    removed: int


@dataclass(frozen=True, slots=True)
class Outline:
    """A whole patch's first files, and its totals."""

    files: list[ListedFile]
    count: int
    added: int
    removed: int
    whole: bool
    """False if the patch was cut, or names changes that it does not show."""


@dataclass(frozen=True, slots=True)
class DiffPage:
    """The bytes from `start` to `end` of a patch that has `total`."""

    files: list[FileDiff]
    start: int
    end: int
    total: int
    diff_id: str | None = None
    """Of a session's diff. Later pages are asked for with it."""
    note: str | None = None
    last_known: bool = False
    outline: Outline | None = None


def diff_page(
    sources: Sources,
    diffs: DiffFinder,
    caller: Caller,
    subject_id: str,
    start: int,
    path: str | None,
    diff_id: str | None,
    recent: bool,
    outline: bool,
) -> DiffPage | None:
    """From the line at byte `start`, or from the file `path`. A file that the patch lacks gives an empty page."""
    if not subject_id.startswith(Prefix.SESSION):
        run = sources.run(caller, subject_id)
        return _page(sources, partial(sources.rows.read_part, caller.owner, run.id, Part.DIFF), start, path, outline)
    diff = diffs.open(caller.owner, sources.session(caller, subject_id), diff_id, recent=recent)
    if diff is None or (page := _page(sources, diff.read, start, path, outline)) is None:
        return None
    return replace(page, diff_id=diff.id, note=diff.note, last_known=bool(diff.why_last_known))


def _page(sources: Sources, read: Read, start: int, path: str | None, outline: bool) -> DiffPage | None:
    if not (chunk := read(0, start + _READ_BYTES)):
        return None
    if len(chunk.data) < chunk.size and (path or outline or chunk.data.find(b"\n", start) < 0):
        chunk = read(0, chunk.size) or chunk
    data = chunk.data
    if len(data) < chunk.size:
        data = data[: data.rfind(b"\n") + 1]
    start = _offset_of(data, path) if path else data.rfind(b"\n", 0, start) + 1
    end = _page_end(data, start)
    base = max(0, start - MARGIN)
    around = data[base : end + MARGIN]
    text = masked(around, sources.redactor.spans(around), start - base, end - base).decode(errors="replace")
    parser = _Parser()
    if text and not data.startswith(_FILE, start):
        parser.catch_up(data[:start])
    parser.feed(text)
    return DiffPage(parser.files, start, end, chunk.size, outline=outline_of(sources, data) if outline else None)


def outline_of(sources: Sources, data: bytes) -> Outline:
    headers = list(_HEADER.finditer(data))
    ends = [*(header.start() for header in headers[1:]), len(data)]
    counts = [
        (data.count(b"\n+", header.end() - 1, end), data.count(b"\n-", header.end() - 1, end))
        for header, end in zip(headers, ends, strict=False)
    ]
    listed = []
    for header, (added, removed) in zip(headers[:_LISTED_FILES], counts, strict=False):
        parser = _Parser()
        parser.feed(sources.redactor.text(header[0].decode(errors="replace")))
        listed += [ListedFile(file, header.start(), added, removed) for file in parser.files[:1]]
    added, removed = sum(added for added, _ in counts), sum(removed for _, removed in counts)
    return Outline(listed, len(headers), added, removed, whole=not _REMARK.search(data))


def parsed(patch: str) -> list[FileDiff]:
    parser = _Parser()
    parser.feed(patch)
    return parser.files


def _offset_of(data: bytes, path: str) -> int:
    plain = path.encode(errors="replace")
    for header in _HEADER.finditer(data):
        if (plain in header[0] or b'"' in header[0]) and parsed(header[0].decode(errors="replace"))[0].path == path:
            return header.start()
    return len(data)


def _page_end(data: bytes, start: int) -> int:
    """Between two lines, and never inside a file's header."""
    end, files, lines = start, 0, 0
    while end < len(data) and lines < PAGE_LINES and end - start < _PAGE_BYTES:
        header = _HEADER.match(data, end)
        if header and files == PAGE_FILES:
            break
        files, lines = files + bool(header), lines + 1
        end = header.end() if header else data.find(b"\n", end) + 1 or len(data)
    return end


def _unquoted(name: str) -> str:
    """git quotes an unusual name as C does, and ends one that holds a space with a tab."""
    name = name.removesuffix("\t")
    if not name.startswith('"'):
        return name
    try:
        return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="backslashreplace")
    except UnicodeError:
        return name


class _Parser:
    def __init__(self) -> None:
        self.files: list[FileDiff] = []
        self._in_header = False
        self._old = self._new = 0

    def catch_up(self, before: bytes) -> None:
        """Learn the file and the line numbers at which `before` ends."""
        if not (header := _HEADER.match(before, before.rfind(b"\n" + _FILE) + 1)):
            return
        self.feed(header[0].decode(errors="replace"))
        if hunk := before.rfind(b"\n@@ ", header.start()) + 1:
            self.feed(before[hunk : before.index(b"\n", hunk)].decode(errors="replace"))
            same = before.count(b"\n ", hunk)
            self._old += same + before.count(b"\n-", hunk)
            self._new += same + before.count(b"\n+", hunk)
        self.files[0].lines.clear()
        self.files[0].continued = True

    def feed(self, text: str) -> None:
        for line in text.removesuffix("\n").split("\n") if text else ():
            if line.startswith("diff --git "):
                names = line.removeprefix("diff --git ")  # the same name twice, unless a rename follows
                self.files.append(FileDiff(_unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")))
                self._in_header = True
            elif hunk := _HUNK.match(line):
                self._old, self._new, self._in_header = int(hunk[1]), int(hunk[2]), False
                self._add("hunk", line)
            elif self._in_header:
                self._header(self.files[-1], line)
            elif kind := _KINDS.get(line[:1]):
                old, new = kind != "added", kind != "removed"
                self._add(kind, line[1:], self._old if old else None, self._new if new else None)
                self._old, self._new = self._old + old, self._new + new
            else:
                self._add("note", line.removeprefix("\\ "))

    def _header(self, file: FileDiff, line: str) -> None:
        last_word = line.rpartition(" ")[2]
        if line.startswith("new file "):
            file.change, file.mode = Change.ADDED, last_word
        elif line.startswith("deleted file "):
            file.change, file.mode = Change.DELETED, last_word
        elif line.startswith("old mode "):
            file.old_mode = last_word
        elif line.startswith("new mode ") or (line.startswith("index ") and last_word.isdigit()):
            file.mode = last_word
        elif line.startswith("rename from "):
            file.change, file.old_path = Change.RENAMED, _unquoted(line.removeprefix("rename from "))
        elif line.startswith("rename to "):
            file.path = _unquoted(line.removeprefix("rename to "))
        elif line.startswith("Binary files "):
            file.binary = True
            self._add("note", "Binary file")
        elif not line.startswith(("index ", "--- ", "+++ ", "similarity ")):
            self._add("note", line)

    def _add(self, kind: Kind, text: str, old: int | None = None, new: int | None = None) -> None:
        if not self.files:
            self.files.append(FileDiff())
        self.files[-1].lines.append(DiffLine(kind, text[:_LINE_CHARS], old, new, len(text) > _LINE_CHARS))
