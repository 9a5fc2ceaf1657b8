"""The user's git hooks, and which of them a session has changed."""

import hashlib
import os
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..git.repository import Repository
from ..git.runner import Git, fields
from ..snapshots.folder import SnapshotFolder, load, save
from ..worktrees.record import WorktreeRecord

_SETTINGS = r"^(core\.hookspath|hook\..*)$"
# The hooks that these programs install take their commands from the folder in which git runs.
_MANAGERS_FILES = (
    *(".pre-commit-config.yaml", "prek.toml", ".overcommit.yml", ".lintstagedrc", ".huskyrc"),
    *(
        f"{name}.{kind}"
        for name in ("lefthook", ".lefthook", "lefthook-local", ".lefthook-local", ".config/lefthook")
        for kind in ("yml", "yaml", "toml", "json")
    ),
    *(
        f"{name}.{kind}"
        for name in (".lintstagedrc", "lint-staged.config", ".huskyrc", "husky.config")
        for kind in ("json", "yml", "yaml", "js", "cjs", "mjs", "ts")
    ),
)

Fingerprints = dict[str, str]
"""By the path of a file, or the name of a setting."""


@dataclass(frozen=True, slots=True, kw_only=True)
class HookFolders:
    top: str
    """The top of the work tree in which the session works."""
    users_top: str
    """That of the user's own checkout, in which a relative `core.hooksPath` is looked up."""
    common: str

    @staticmethod
    def of(repository: Repository, worktree: WorktreeRecord | None) -> "HookFolders":
        users = Path(worktree.workspace, *[".."] * worktree.prefix.count("/")) if worktree else Path(repository.top)
        return HookFolders(top=repository.top, users_top=os.path.realpath(users), common=repository.common)


@dataclass(frozen=True, slots=True)
class Hooks:
    folder: Path
    fingerprints: Fingerprints
    installed: bool


def _fingerprint(path: Path) -> str:
    """Through links, as git follows them. Empty if no file is there."""
    with suppress(OSError):
        if stat.S_ISREG(mode := path.stat().st_mode):
            with path.open("rb") as file:
                return f"{bool(mode & stat.S_IXUSR)} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    return ""


def find_hooks(place: HookFolders, environment: Mapping[str, str] | None) -> Hooks:
    asked = ("config", "-z", "--show-scope", "--type=path", "--get-regexp", _SETTINGS)
    rows = fields(Git(Path(place.top), inherited=environment).attempt(*asked).output)
    own = (row.partition("\n") for scope, row in zip(rows[::2], rows[1::2], strict=True) if scope != "command")
    settings = {name: value for name, _, value in own}
    folder = Path(place.users_top, settings.get("core.hookspath") or Path(place.common, "hooks"))
    files = [path for pattern in ("*", "*.d/*") for path in folder.glob(pattern) if path.suffix != ".sample"]
    installed = bool(files) or any(name.startswith("hook.") for name in settings)
    if folder.name == "_":  # husky's, whose hooks run the scripts one folder up
        files += folder.parent.glob("*")
    files += (Path(place.top, name) for name in _MANAGERS_FILES)
    found = {str(path): mark for path in files if (mark := _fingerprint(path))}
    named = {name: hashlib.sha256(os.fsencode(value)).hexdigest() for name, value in settings.items()}
    return Hooks(folder, found | named, installed)


@dataclass(frozen=True, slots=True)
class _Watch:
    place: HookFolders
    before: Fingerprints
    after: Fingerprints | None = None


@dataclass(frozen=True, slots=True)
class HookChanges:
    """Finds the hooks that a session has changed.

    Hooks lie where no snapshot looks, so they are compared before and after each turn that may write. They are also
    compared around an `apply`, which may bring the session's own into the user's checkout.
    """

    snapshots: SnapshotFolder
    environment: Mapping[str, str] | None

    @property
    def _folder(self) -> Path:
        return self.snapshots.root / "hooks"

    def begin(self, run_id: str, place: HookFolders) -> None:
        if not (path := self._folder / run_id).exists():  # a job may be begun again after a kill
            save(path, _Watch(place, find_hooks(place, self.environment).fingerprints))

    def end(self, run_id: str) -> None:
        if (watch := load(_Watch, path := self._folder / run_id)) and watch.after is None:
            after = find_hooks(watch.place, self.environment).fingerprints
            path.unlink() if after == watch.before else save(path, replace(watch, after=after))

    def still_changed(self, place: HookFolders, hooks: Hooks, changed_files: Collection[str]) -> set[str]:
        """The hooks that the session changed, and that are still as it left them.

        `changed_files` are its worktree's, which may have been applied.
        """
        now, found = hooks.fingerprints, set()
        users: dict[str, str | None] = {}  # each as it was before the session first changed it
        for watch in filter(None, (load(_Watch, path) for path in sorted(self._folder.glob("[!.]*")))):
            after = now if watch.after is None else watch.after
            changed = [name for name in {*watch.before, *after} if watch.before.get(name) != after.get(name)]
            users = {name: watch.before.get(name) for name in changed} | users
            found |= {name for name in changed if users[name] != after.get(name) == now.get(name)}
        for name, mark in now.items():
            for top in (place.top, place.users_top):
                path = os.path.relpath(os.path.realpath(name), top)
                if name.startswith("/") and path in changed_files and _fingerprint(Path(place.top, path)) == mark:
                    found.add(name)
        unused = () if hooks.installed else (str(Path(place.top, name)) for name in _MANAGERS_FILES)
        return found.difference(unused)
