"""Which of an agent's requests turnlog answers itself, and which go to the user."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor, storable
from turnlog.model import limits
from turnlog.model.access import Access
from turnlog.model.records import FILE_KINDS, Ask, AskKind, ToolKind

from ..providers.base import AskResponse
from ..providers.registry import PROVIDERS
from .patterns import Wildcards
from .shell import literal_parts, only_reads, words_of

_PROTECTED = (".git", ".turnlog")
_PRIVATE = re.compile(r"(?i)\.env(?!\.example$)(?:\..*)?")
# With one of these, a hidden text could be more than one plain word to a shell.
_MORE_THAN_A_WORD = re.compile(rb"""[\s$`;&|<>(){}'"\\]""")


def refusal_to_show(ask: Ask, redactor: Redactor) -> AskResponse | None:
    """The user sees a request as it is stored. One whose stored form would hide what it does is denied."""
    if ask.kind is not AskKind.PERMISSION:
        return None
    runs = (ask.command or "", (ask.detail or "") if ask.tool_kind is ToolKind.EXECUTE else "")
    if max(map(len, runs)) > limits.ASK_CHARS:
        return AskResponse(False, "It is too long to show to the user for approval. Put it in a script file.")
    for text in (*runs, ask.diff or "", *ask.paths):
        data = storable(text).encode()
        if any(_MORE_THAN_A_WORD.search(data, *span) for span in redactor.spans(data)):
            return AskResponse(
                False,
                "It cannot be shown to the user for approval: a part of it looks like a secret and would be hidden, "
                "but has spaces or shell syntax. Take that value from a file or a variable.",
            )
    return None


def _is_protected(steps: Sequence[str]) -> bool:
    """Whether an edit there could run code, or widen the rights of any CLI, not just the one that is running."""
    declared = (path for provider in PROVIDERS.values() for path in provider.protected_paths)
    return any(f"/{path}/".casefold() in f"/{'/'.join(steps)}/".casefold() for path in (*_PROTECTED, *declared))


def _digest(kind: str, subject: str) -> str:
    return hashlib.sha256(f"{kind}\0{subject}".encode(errors="surrogatepass")).hexdigest()


@dataclass(slots=True, kw_only=True)
class Policy:
    access: Access
    folder: Path
    attachments: Path
    allow: Sequence[str] = ()
    granted: set[str] = field(default_factory=set)
    """What `allow_session` has covered so far."""

    def grants(self, ask: Ask) -> tuple[str, ...]:
        """What `allow_session` would cover: that command there, those files, or that very call."""
        if ask.kind is not AskKind.PERMISSION:
            return ()
        if ask.command:
            place = self._below(self.folder, ask.folder or "")
            return (_digest("command", repr((ask.command, ask.folder if place is None else place))),)
        if ask.paths and ask.tool_kind in FILE_KINDS:
            use = "edit" if ask.tool_kind is ToolKind.EDIT else "read"
            return tuple(_digest(use, str(self._resolved(path) or path)) for path in ask.paths)
        return (_digest("call", repr((ask.tool, ask.title, ask.detail, ask.paths))),)

    def decide(self, ask: Ask) -> AskResponse | None:
        """turnlog's own answer, or `None` if the user must decide."""
        if self._only_reads_attachments(ask):
            return AskResponse(True)
        if self.access is Access.READ:
            return AskResponse(False, "This turn has read-only access. Answer with what you can find by reading.")
        if ask.kind is AskKind.QUESTION:
            return None
        if self.access is Access.FULL or self._allowed(ask):
            return AskResponse(True)
        return None

    def _allowed(self, ask: Ask) -> bool:
        grants = self.grants(ask)
        if not grants or self.granted.issuperset(grants):
            return bool(grants)
        if ask.command:
            if ask.folder is not None and self._below(self.folder, ask.folder) is None:
                return False
            wildcards, words = Wildcards(self.folder, self.folder / (ask.folder or "")), words_of(ask.command) or ()
            return any(wildcards.covers(pattern, words) for pattern in self.allow) or self._only_reads(ask)
        return bool(ask.paths) and ask.tool_kind in FILE_KINDS and all(self._ordinary(p, ask) for p in ask.paths)

    def _only_reads(self, ask: Ask) -> bool:
        """Whether a command only reads. Any argument may name a file, so each must be a path that may be read."""
        if ask.folder is None:
            return False
        here, parts = self.folder / ask.folder, literal_parts(ask.command or "")
        if parts and parts[0] in (["cd", str(here)], ["cd", str(here.resolve())]):
            parts = parts[1:]
        return (
            any(words[0] != "echo" for words in parts)
            and all(map(only_reads, parts))
            and all(self._readable(here / word) for words in parts for word in words[1:])
            and (all(words[0] != "git" for words in parts) or self._in_own_repository(here))
        )

    def _readable(self, path: Path) -> bool:
        inside = any(self._below(folder, str(path)) is not None for folder in (self.folder, self.attachments))
        return inside and not _PRIVATE.fullmatch(path.name)

    def _in_own_repository(self, here: Path) -> bool:
        """Git runs what its settings name, and an agent can make a bare repository, with a `HEAD`, of plain files."""
        root, steps = self.folder.resolve(), self._below(self.folder, str(here)) or ()
        for depth in range(len(steps), -1, -1):
            above = root.joinpath(*steps[:depth])
            if os.path.lexists(above / "HEAD"):
                return False
            if os.path.lexists(above / ".git"):
                return True
        return False

    def _resolved(self, path: str) -> Path | None:
        """The path with its symlinks resolved, or `None` if a CLI may expand it differently."""
        try:
            return None if path.startswith(("~", "@", "$")) or "://" in path else (self.folder / path).resolve()
        except (OSError, ValueError, RuntimeError):
            return None

    def _below(self, folder: Path, path: str) -> Sequence[str] | None:
        resolved, root = self._resolved(path), folder.resolve()
        return resolved.relative_to(root).parts if resolved and resolved.is_relative_to(root) else None

    def _ordinary(self, path: str, ask: Ask) -> bool:
        steps = self._below(self.folder, path)
        return steps is not None and not (ask.tool_kind is ToolKind.EDIT and _is_protected(steps))

    def _only_reads_attachments(self, ask: Ask) -> bool:
        reads = ask.kind is AskKind.PERMISSION and ask.tool_kind is ToolKind.READ and not ask.command
        return reads and bool(ask.paths) and all(self._below(self.attachments, p) is not None for p in ask.paths)
