"""Questions to the user's repository. None of them changes it or runs its code."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from turnlog.storage.folders import same_folder

from .runner import Git, check_version, fields

# `rev-parse` echoes an option that it does not know, which parts its answers even if a path holds a newline.
_NEXT = "--next-answer"
_PLACES = ("--show-toplevel", "--show-prefix", "--absolute-git-dir", "--git-common-dir", "--show-object-format")
_SETTINGS = r"^core\.(excludesfile|ignorecase|precomposeunicode|autocrlf)$"
_FILTERS = "!filter !ident !working-tree-encoding"
_UNWATCHED = re.compile(rb"\0[a-zS] ([^\0]+)")  # assume-unchanged, or skip-worktree
_FEW = 500
_REFLOG = "logs/HEAD"
_REFTABLE = "ref: refs/heads/.invalid"  # all that the file HEAD says where refs are not kept in files


@dataclass(frozen=True, slots=True)
class Head:
    commit: str | None
    branch: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Repository:
    top: str
    prefix: str
    """From `top` to the folder that was asked about: empty, or ending in a slash."""
    directory: str
    common: str
    object_format: str
    head: Head
    settings: dict[str, str]
    """The few git settings that decide which files git sees."""
    reflog_bytes: int | None = None
    """How long the file with HEAD's reflog was, if there is one."""

    @property
    def git(self) -> Git:
        return Git(Path(self.top))

    def current_head(self) -> Head:
        return _head(self.directory, Git(Path(self.directory), {"GIT_DIR": self.directory}).commit_of("HEAD") or "")

    def is_dirty(self, hidden: Path, *, seconds: float = 120) -> bool:
        """Whether the folder that was asked about has uncommitted changes, outside `hidden`."""
        # With no filter to run, a filtered file that was only touched counts as changed.
        filters = self.git.attempt("config", "--name-only", "--get-regexp", r"^filter\.").output
        unfiltered = [word for name in os.fsdecode(filters).splitlines() for word in ("-c", f"{name}=")]
        where = ["."]
        if hidden.is_relative_to(self.top):
            where.append(f":(top,exclude,literal){hidden.relative_to(self.top)}")
        status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty", "--no-renames")
        with Git(Path(self.top, self.prefix)).start(*unfiltered, *status, "--", *where, seconds=seconds) as running:
            return bool(running.reply(1).checked())

    def moves_of_head(self) -> int | None:
        """How many entries its reflog has gained, where that can be told."""
        with suppress(OSError), Path(self.directory, _REFLOG).open("rb") as reflog:
            if self.reflog_bytes is not None and os.fstat(reflog.fileno()).st_size >= self.reflog_bytes:
                reflog.seek(self.reflog_bytes)
                return sum(1 for _ in reflog)
        return None

    def paths_to_read(self) -> list[str]:
        """Tracked files that git calls clean though their bytes may differ from its copy. A snapshot reads them.

        Where line endings alone would make that a great many, `git_copies` restores the line endings instead.
        """
        with self.git.start("ls-files", "-z", "-v") as tagged:
            everything = self.settings.get("core.autocrlf", "false").lower() not in ("false", "no", "off", "0")
            converted = self._tracked_without(None if everything else f"{_FILTERS} !text !eol !crlf")
            if len(converted) > _FEW:
                converted = self._tracked_without(_FILTERS)
            unwatched = self._inside(map(os.fsdecode, _UNWATCHED.findall(b"\0" + tagged.reply().checked())))
        # Many unwatched files are a sparse checkout, and are not on disk.
        return converted + unwatched if len(unwatched) <= _FEW else converted

    def _tracked_without(self, attributes: str | None) -> list[str]:
        # Asked at the top: below it, older versions of git look attributes up under the wrong path.
        listed = self.git.run("ls-files", "-z", "--", *([f":(exclude,attr:{attributes})"] if attributes else []))
        return self._inside(fields(listed))

    def _inside(self, paths: Iterable[str]) -> list[str]:
        return [path.removeprefix(self.prefix) for path in paths if path.startswith(self.prefix)]


def _head(directory: str, commit: str) -> Head:
    try:
        pointer = Path(directory, "HEAD").read_text(errors="replace").strip()
    except OSError:
        pointer = ""
    if pointer == _REFTABLE:
        named = Git(Path(directory), {"GIT_DIR": directory}).attempt("symbolic-ref", "-q", "HEAD").output
        pointer = f"ref: {named.decode(errors='replace')}".strip()
    branch = pointer.removeprefix("ref: refs/heads/") if pointer.startswith("ref: ") else None
    return Head(commit.strip() or None, branch)


def _reflog_bytes(directory: str) -> int | None:
    with suppress(OSError):
        return Path(directory, _REFLOG).stat().st_size
    return None


def find_repository(folder: Path) -> Repository | None:
    """The repository whose work tree holds `folder`, unless it ignores that folder. It raises if git is too old."""
    check_version()
    git = Git(folder)
    questions = [word for place in _PLACES for word in (place, _NEXT)]
    with git.start("config", "-z", "--get-regexp", _SETTINGS) as configured:
        answers = os.fsdecode(git.attempt("rev-parse", *questions, "-q", "--verify", "HEAD").output)
        settings = [setting.partition("\n") for setting in fields(configured.reply().output)]
    if answers.count(f"\n{_NEXT}\n") != len(_PLACES):
        return None
    top, prefix, directory, common, object_format, commit = answers.split(f"\n{_NEXT}\n")
    if not same_folder(Path(top, prefix), folder):
        return None
    # Asked at the top: inside the folder, a rule for its contents would count as one for itself.
    if prefix and Git(Path(top)).attempt("check-ignore", "-q", "--no-index", f"./{prefix[:-1]}").code == 0:
        return None
    return Repository(
        top=top,
        prefix=prefix,
        directory=directory,
        common=str((folder / common).resolve()),
        object_format=object_format,
        head=_head(directory, commit),
        reflog_bytes=_reflog_bytes(directory),
        settings={name: value if has_value else "true" for name, has_value, value in settings},
    )
