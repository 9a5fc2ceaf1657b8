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
from turnlog.model.folders import ENV_FILE
from turnlog.model.records import FILE_KINDS, PATTERN_GRANT, Ask, AskKind, ToolKind

from ..providers.base import AskResponse
from ..providers.registry import PROVIDERS
from .patterns import Wildcards
from .shell import SimpleCommand, first_cd, parse_strictly

_PROTECTED = (".git", ".turnlog")
_LONGEST_LINE = 20_000
"""Policy runs on the event loop, so a longer command goes to the user unread."""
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
    declared = (path.strip("/") for provider in PROVIDERS.values() for path in provider.protected_paths)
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
            return (self._grant(ask.command, ask.folder or ""),)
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
            return self._allows_line(ask.command, ask.folder)
        return bool(ask.paths) and ask.tool_kind in FILE_KINDS and all(self._ordinary(p, ask) for p in ask.paths)

    def _grant(self, command: str, folder: str) -> str:
        place = self._below(self.folder, folder)
        return _digest("command", repr((command, folder if place is None else place)))

    def _allows_line(self, line: str, folder: str | None) -> bool:
        """Whether each of its commands is allowed or only reads, and all that follows a pipe only reads."""
        if len(line) > _LONGEST_LINE or self._below(self.folder, folder or "") is None:
            return False
        moved, commands = first_cd(parse_strictly(line))
        here = self.folder / (folder or "")
        if moved is not None:
            if not self._can_enter(here, moved):
                return False
            here /= moved
        is_known = folder is not None or (moved is not None and Path(moved).is_absolute())
        given = (grant.removeprefix(PATTERN_GRANT) for grant in self.granted if grant.startswith(PATTERN_GRANT))
        patterns = [*self.allow, *sorted(given)]
        wildcards, has_written = Wildcards(self.folder, here), False
        for command in commands:
            is_piped = command.follows == "|"
            if (is_known or (is_piped and command.words[0] != "git")) and self._only_reads(command, here):
                continue
            if is_piped or (command.changes_folder and len(commands) > 1):
                return False
            covered = (wildcards.covers(pattern, command.words, after_writes=has_written) for pattern in patterns)
            if self._grant(command.text, str(here)) not in self.granted and not any(covered):
                return False
            has_written = True
        return has_written or any(command.words[0] != "echo" for command in commands)

    def _can_enter(self, here: Path, folder: str) -> bool:
        """Whether `cd` is sure to arrive, inside the workspace. It takes `..` by name, and may search `CDPATH`."""
        if self._below(self.folder, str(here / folder)) is None:
            return False
        target, by_name = (here / folder).resolve(), Path(os.path.normpath(here / folder)).resolve()
        is_searched = "CDPATH" in os.environ and not folder.startswith(("/", "./", "../"))
        return target == by_name and not is_searched and os.access(f"{target}/.", os.X_OK)

    def _only_reads(self, command: SimpleCommand, here: Path) -> bool:
        """Any argument may name a file, so each must be a path that may be read."""
        return (
            command.only_reads
            and all(self._readable(here / word) for word in command.words[1:])
            and (command.words[0] != "git" or self._in_own_repository(here))
        )

    def _readable(self, path: Path) -> bool:
        inside = any(self._below(folder, str(path)) is not None for folder in (self.folder, self.attachments))
        return inside and not ENV_FILE.fullmatch(path.name)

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
