"""The `pattern` of `allow_session`: whether one covers a waiting command, and the obvious one to offer.

Any machine may ask, so these judge from the run's folder. That only checks the answer: policy judges each later
command on the run's own machine.
"""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from .patterns import Wildcards
from .shell import SimpleCommand, first_cd, parse_strictly

_PLAIN_WORD = re.compile(r"[\w./:@+][\w./:@+-]*|-m")
_TAKES_A_COMMAND = re.compile(
    r"git|gh|npm|pnpm|yarn|bunx?|npx|deno|uvx?|pip3?|pipx|poetry|cargo|go|make|just|docker|compose|kubectl|dotnet"
    r"|mvnw?|gradlew?|bundle|python[\d.]*|node|ruby|perl|php|(?:ba|z)?sh|source|run|exec|-m"
)
"""After one of these, the next word says what is run."""
_NEVER_OFFERED = frozenset({"rm", "sudo", "doas", "env", "xargs", "eval", "timeout", "time", "nohup", "ssh", "find"})
"""With any arguments, each of these destroys, or runs any other program."""


def covers_line(pattern: str, line: str, folder: str) -> bool:
    """Whether it covers each of the line's commands that does more than read, and so would have allowed it."""
    moved, commands = first_cd(parse_strictly(line))
    wildcards = Wildcards(Path(folder), Path(folder, moved or ""))
    return bool(commands) and all(
        command.follows != "|" and wildcards.covers(pattern, command.words) for command in _acting(commands)
    )


def obvious_pattern(line: str, folder: str) -> str | None:
    """The program, with its subcommand or script, and any arguments. `None` unless that covers the line."""
    commands = first_cd(parse_strictly(line))[1]
    kept = []
    for word in _acting(commands)[0].words if commands else ():
        name = Path(word).name
        if not _PLAIN_WORD.fullmatch(word) or name in _NEVER_OFFERED:
            return None
        kept.append(word)
        if not _TAKES_A_COMMAND.fullmatch(name):
            pattern = f"{shlex.join(kept)} *"
            return pattern if covers_line(pattern, line, folder) else None
    return None


def _acting(commands: Sequence[SimpleCommand]) -> Sequence[SimpleCommand]:
    """The commands that do more than read. If all only read, the first: the request is about what it reads."""
    return [command for command in commands if not command.only_reads] or commands[:1]
