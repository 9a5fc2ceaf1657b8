"""Talking to a workspace's remote with the user's own credentials, and never with a prompt."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.errors import Code, TurnlogError

from .runner import Git

_ONE_REPOSITORY = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"),
    *("GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX", "GIT_CONFIG", "GIT_CONFIG_PARAMETERS"),
)
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_EDITOR": ":",
}
_ASKING_SECONDS = 60
_FETCHING_SECONDS = 600
_FIXES = {
    "Host key verification failed": "Connect once with ssh in a terminal on that machine, to trust the host's key.",
    r"Permission denied \(": (
        "Nobody can type a passphrase there, and turnlog's service has no SSH_AUTH_SOCK. In ~/.ssh/config, give that "
        "host an `IdentityAgent`, or an `IdentityFile` that needs no passphrase."
    ),
    "could not read (Username|Password)|Authentication failed": (
        "Nobody can type a password there. Store the login in a credential helper, as `gh auth setup-git` does."
    ),
}


def users_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """For git that acts as the user, in whichever repository it is started."""
    return {name: value for name, value in environment.items() if name not in _ONE_REPOSITORY} | _NO_PROMPTS


def login_fix(said: str) -> str | None:
    return next((fix for cause, fix in _FIXES.items() if re.search(cause, said)), None)


@dataclass(frozen=True, slots=True)
class Branches:
    tips: dict[str, str]
    default: str | None
    """`None` if the remote's HEAD names no branch that exists."""
    aliases: dict[str, str]
    """Branches that are only another name for one, as `master` may be for `main`. A push to them moves that."""


@dataclass(frozen=True, slots=True)
class Remote:
    name: str
    """A remote of the repository, or an address."""
    git: Git
    checkout: Path | None = None
    """The top of the user's own checkout, if `git` works in another. A relative address starts there."""

    def settings(self) -> tuple[str, ...]:
        """Options that make git find it from any worktree. It keeps its name, for hooks and remote-tracking refs."""
        if self.checkout is None:
            return ()
        address = os.fsdecode(self.git.attempt("remote", "get-url", "--push", "--", self.name).output).rstrip("\n")
        address = address or self.name
        folder = os.path.realpath(self.checkout / address)
        if address.startswith("/") or not any(os.path.lexists(folder + ending) for ending in ("", ".git")):
            return ()
        return "-c", f"url.{Path(folder).as_uri()}.insteadOf={address}"

    def _run(self, *arguments: str, seconds: float = _ASKING_SECONDS) -> str:
        try:
            reply = self.git.attempt(*self.settings(), *arguments, seconds=seconds)
        except TurnlogError as error:
            raise TurnlogError(error.code, f"The remote {self.name} did not answer. {error.message}") from error
        if reply.code:
            fix = login_fix(reply.errors)
            advice = fix or "Check the network, and the workspace's `remote`."
            message = f"The remote {self.name} cannot be used. git said: {reply.errors} {advice}"
            raise TurnlogError(Code.FORBIDDEN if fix else Code.PROVIDER_UNAVAILABLE, message)
        return os.fsdecode(reply.output)

    def _pushed_to(self) -> str:
        """A remote may be read at one address and written at another."""
        asked = (("remote", "get-url", *how, "--", self.name) for how in ((), ("--push", "--all")))
        read, written = (os.fsdecode(self.git.attempt(*each).output).splitlines() for each in asked)
        if len(written) > 1:
            message = f"The remote {self.name} pushes to several addresses. Set the workspace's `remote` to one."
            raise TurnlogError(Code.UNSUPPORTED, message)
        return self.name if written == read else written[0]

    def branches(self) -> Branches:
        asked = ("-c", "protocol.version=2", "ls-remote", "--symref")  # earlier versions tell only where HEAD leads
        listed = self._run(*asked, "--", self._pushed_to(), "HEAD", "refs/heads/*")
        default = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listed, re.MULTILINE)
        tips = re.findall(r"^([0-9a-f]+)\trefs/heads/(.+)$", listed, re.MULTILINE)
        aliases = re.findall(r"^ref: refs/heads/(.+)\trefs/heads/(.+)$", listed, re.MULTILINE)
        return Branches(
            {name: commit for commit, name in tips},
            default[1] if default else None,
            {name: target for target, name in aliases},
        )

    def fetch(self, branches: Branches, *names: str | None) -> None:
        """Get the commits of those of these branches that it has. No ref changes."""
        there = {name: branches.tips[name] for name in names if name and name in branches.tips}
        if missing := [f"refs/heads/{name}" for name, tip in there.items() if not self.git.commit_of(f"{tip}^0")]:
            quiet = ("--refmap=", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
            self._run("fetch", "-q", *quiet, "--", self._pushed_to(), *missing, seconds=_FETCHING_SECONDS)

    def push_arguments(self, commit: str, branch: str) -> tuple[str, ...]:
        """One commit to one branch, whatever git's settings would add."""
        alone = ("--no-follow-tags", "--recurse-submodules=no", "--no-force")
        return "push", *alone, "--", self.name, f"{commit}:refs/heads/{branch}"

    def rehearse(self) -> None:
        """Raise unless a push would be let in. Nothing is sent."""
        self._pushed_to()
        push, *rest = self.push_arguments("HEAD", "turnlog-doctor")
        self._run(push, "--dry-run", "--no-verify", *rest)
