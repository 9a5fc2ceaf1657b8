"""Which of an agent's requests turnlog answers itself, and which go to the user."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from turnlog.model.access import Access
from turnlog.model.records import Ask, AskKind, ToolKind

from .providers.base import Verdict

# Words, and quotes in which a shell expands nothing. Possessive, so that matching takes linear time.
_SIMPLE_COMMAND = re.compile(r"""(?:[^\\'"`$;&|<>(){}#!\x00-\x08\x0a-\x1f]|'[^']*+'|"[^"\\`$!]*+")++""")
_FILE_TOOLS = (ToolKind.EDIT, ToolKind.READ, ToolKind.SEARCH)
# An edit here would let an agent run code, or widen its own rights, without being asked.
_PROTECTED = frozenset(
    {".git", ".turnlog", ".claude", ".codex", ".copilot", ".cursor", ".gemini", ".opencode", ".pi"}
    | {".mcp.json", "opencode.json", "opencode.jsonc"}
)
_PROTECTED_PAIRS = frozenset({(".github", "hooks"), (".github", "copilot"), (".github", "extensions")})


def words_of(command: str) -> list[str] | None:
    """The words of one simple command. `None` for a list, a pipe, a substitution, a redirect or an escape."""
    return shlex.split(command) if _SIMPLE_COMMAND.fullmatch(command.strip(" \t\n")) else None


def covers(pattern: str, command: str) -> bool:
    """Word by word, as globs. A last `*` stands for any further arguments, or none."""
    words, wanted = words_of(command), shlex.split(pattern)
    if not words or not wanted:
        return False
    if wanted[-1] == "*":
        wanted = wanted[:-1]
        words = words[: len(wanted)]
    return len(words) == len(wanted) and all(map(fnmatchcase, words, wanted))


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
        """What an `allow_session` for this request would cover: that command, those files, or that very call."""
        if ask.kind is not AskKind.PERMISSION:
            return ()
        if ask.command:
            return (_digest("command", ask.command),)
        if ask.paths and ask.tool_kind in _FILE_TOOLS:
            use = "edit" if ask.tool_kind is ToolKind.EDIT else "read"
            return tuple(_digest(use, str(self._resolved(path) or path)) for path in ask.paths)
        return (_digest("call", repr((ask.tool, ask.title, ask.detail, ask.paths))),)

    def decide(self, ask: Ask) -> Verdict | None:
        """`None` puts it to the user."""
        if self._only_reads_attachments(ask):
            return Verdict(True)
        if self.access is Access.READ:
            return Verdict(False, "This turn has read-only access. Answer with what you can find by reading.")
        if ask.kind is AskKind.QUESTION:
            return None
        if self.access is Access.FULL or self._allowed(ask):
            return Verdict(True)
        return None

    def _allowed(self, ask: Ask) -> bool:
        grants = self.grants(ask)
        if not grants or self.granted.issuperset(grants):
            return bool(grants)
        if ask.command:
            return any(covers(pattern, ask.command) for pattern in self.allow)
        return bool(ask.paths) and ask.tool_kind in _FILE_TOOLS and all(self._ordinary(p, ask) for p in ask.paths)

    def _resolved(self, path: str) -> Path | None:
        """Through links. A path that a CLI may expand differently from us is unknown."""
        try:
            return None if path.startswith(("~", "@", "$")) or "://" in path else (self.folder / path).resolve()
        except (OSError, ValueError, RuntimeError):
            return None

    def _below(self, folder: Path, path: str) -> Sequence[str] | None:
        resolved, root = self._resolved(path), folder.resolve()
        return resolved.relative_to(root).parts if resolved and resolved.is_relative_to(root) else None

    def _ordinary(self, path: str, ask: Ask) -> bool:
        if (steps := self._below(self.folder, path)) is None:
            return False
        names = [step.casefold() for step in steps]
        protected = _PROTECTED.intersection(names) or _PROTECTED_PAIRS.intersection(pairwise(names))
        return not (protected and ask.tool_kind is ToolKind.EDIT)

    def _only_reads_attachments(self, ask: Ask) -> bool:
        reads = ask.kind is AskKind.PERMISSION and ask.tool_kind is ToolKind.READ and not ask.command
        return reads and bool(ask.paths) and all(self._below(self.attachments, p) is not None for p in ask.paths)
