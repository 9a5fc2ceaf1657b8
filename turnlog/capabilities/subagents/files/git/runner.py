"""Running git: bounded in time and output, without the caller's GIT_* variables, and with hooks and monitors off."""

import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO

from turnlog.model.errors import Code, TurnlogError

OLDEST_GIT = (2, 32)
"""The first to read `GIT_CONFIG_GLOBAL`, which keeps the user's settings and filters out of snapshots."""

_SETTINGS = (
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.quotePath=false",
    "advice.sparseIndexExpanded=false",  # it would be mistaken for an error in the snapshot
    "worktree.useRelativePaths=false",  # adding a worktree would write an extension into the user's config
)
_SAFE = tuple(word for setting in _SETTINGS for word in ("-c", setting))
_SECONDS = 120
_ERROR_BYTES = 2000


@dataclass(frozen=True, slots=True)
class Reply:
    code: int
    output: bytes
    errors: str
    cut: bool
    """Whether git was stopped because it had more output than was wanted."""

    def checked(self) -> bytes:
        if self.code and not self.cut:
            raise TurnlogError(Code.INTERNAL_ERROR, f"git failed: {self.errors or f'exit code {self.code}'}")
        return self.output


@dataclass(frozen=True, slots=True)
class Running:
    _process: subprocess.Popen[bytes]
    _errors: IO[bytes]
    _late: threading.Event
    output: IO[bytes]

    def reply(self, most: int | None = None) -> Reply:
        output = self.output.read(-1 if most is None else most + 1)
        if cut := most is not None and len(output) > most:
            self._process.kill()
        code = self._process.wait()
        if self._late.is_set():
            raise TurnlogError(Code.TIMEOUT, "git took too long.")
        self._errors.seek(0)
        errors = " ".join(self._errors.read(_ERROR_BYTES).decode(errors="replace").split())
        return Reply(code, output[:most], errors, cut)


@dataclass(frozen=True, slots=True)
class Git:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    inherited: Mapping[str, str] | None = None
    """In place of this process's environment, with its GIT_* variables, for git that acts as the user."""

    @contextmanager
    def start(self, *arguments: str, stdin: bytes = b"", seconds: float = _SECONDS) -> Iterator[Running]:
        """Start git without waiting for it, so that several can work at once. It is killed when the block ends."""
        own = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "TURNLOG_"))}
        environment = own if self.inherited is None else dict(self.inherited)
        environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **self.variables}
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
            given.write(stdin)
            given.seek(0)
            command = ["git", "-C", str(self.folder), *_SAFE, *arguments]
            try:
                process = subprocess.Popen(
                    command,
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env=environment,
                    start_new_session=True,  # a Ctrl-C in our terminal must not cost a run its receipt
                )
            except (FileNotFoundError, PermissionError) as error:
                raise TurnlogError(Code.UNSUPPORTED, "git is not installed, or is not on PATH.") from error
            late = threading.Event()

            def give_up() -> None:
                late.set()
                process.kill()

            timer = threading.Timer(seconds, give_up)
            timer.daemon = True
            with process:
                try:
                    timer.start()
                    assert process.stdout
                    yield Running(process, errors, late, process.stdout)
                finally:
                    timer.cancel()
                    process.kill()

    def attempt(self, *arguments: str, stdin: bytes = b"", seconds: float = _SECONDS) -> Reply:
        with self.start(*arguments, stdin=stdin, seconds=seconds) as running:
            return running.reply()

    def run(self, *arguments: str, stdin: bytes = b"", seconds: float = _SECONDS) -> bytes:
        return self.attempt(*arguments, stdin=stdin, seconds=seconds).checked()

    def without_hooks(self) -> "Git":
        """For a command that writes. git 2.54 has hooks in its configuration, which `core.hooksPath` leaves on."""
        events = fields(self.attempt("config", "-z", "--name-only", "--get-regexp", r"^hook\..*\.event$").output)
        disabled = {f"{name.removesuffix('.event')}.enabled": "false" for name in events}
        return replace(self, variables={**self.variables, **as_variables(disabled)}) if disabled else self

    def is_ancestor(self, earlier: str, later: str) -> bool:
        return self.attempt("merge-base", "--is-ancestor", earlier, later).code == 0

    def commit_of(self, name: str) -> str | None:
        return self.attempt("rev-parse", "-q", "--verify", name).output.decode().strip() or None


def check_version() -> None:
    """Raise if git is missing or too old."""
    _check_version(os.environ.get("PATH"))


@cache
def _check_version(search_path: str | None) -> None:
    """Once for each search path. A refusal is not remembered, so a newer git needs no restart."""
    said = Git(Path("/")).attempt("version").output.decode(errors="replace")
    if (found := re.search(r"(\d+)\.(\d+)[.\d]*", said)) and (int(found[1]), int(found[2])) < OLDEST_GIT:
        oldest = ".".join(map(str, OLDEST_GIT))
        raise TurnlogError(Code.UNSUPPORTED, f"git {found[0]} is too old. Install git {oldest} or later.")


def as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Settings as the environment gives them to git. Unlike `-c`, this takes any name."""
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (name, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def private_git(directory: Path, folder: Path, **variables: str) -> Git:
    """git on a repository of our own. It reads nobody's settings, so it knows no filter or driver to run."""
    silent = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    return Git(folder, {"GIT_DIR": str(directory), **silent, **variables})


def make_private_git(directory: Path, object_format: str = "sha1") -> None:
    for name in ("objects", "refs", "info"):
        (directory / name).mkdir(mode=0o700, exist_ok=True)
    (directory / "info/attributes").write_text("* -text -ident !eol !filter !diff !working-tree-encoding\n")
    (directory / "config").write_text(
        f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"
    )
    (directory / "HEAD").write_text("ref: refs/heads/none\n")


def fields(output: bytes) -> list[str]:
    """The NUL-terminated fields of a `-z` output."""
    return os.fsdecode(output).split("\0")[:-1]


def joined(paths: list[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
