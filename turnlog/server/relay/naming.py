"""What a recorded server is called, and what tells it from every other."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from .frames import Options

_LAUNCHER = re.compile(r"npx|bunx|pnpm|dlx|uvx?|pipx|run|node|bun|deno|python[\d.]*|docker|podman|env")


def default_name(command: Sequence[str]) -> str:
    """The package or script that a command starts, as in `npx -y @scope/NAME@1.2`."""
    names = (PurePath(word).name for word in command if not word.startswith("-") and "=" not in word)
    found = next((name for name in names if not _LAUNCHER.fullmatch(name)), PurePath(command[0]).name)
    return re.sub(r"[^\w-]+", "-", re.split(r"[@:]|\.(?:[cm]?js|ts|py)$", found)[0]).strip("-") or "server"


def server_id(options: Options) -> str:
    """It comes from the user alone. The name that a server gives itself may be anyone's, or an SDK's default."""
    identity = options.name or (options.command, str(Path.cwd()))
    return hashlib.blake2b(ascii(identity).encode(), digest_size=12).hexdigest()
