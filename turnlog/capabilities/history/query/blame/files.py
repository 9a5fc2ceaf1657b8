"""Finding a file in this machine's workspaces, and reading it."""

import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from turnlog.model.advice import Argument
from turnlog.model.errors import Code, TurnlogError, quoted, unknown
from turnlog.model.limits import MIB
from turnlog.storage.folders import real_path

_MOST_MIB = 8


@dataclass(frozen=True, slots=True)
class BlamedFile:
    path: Path
    """Absolute, with no link in it."""
    lines: list[str]


def read_file(workspaces: Mapping[str, Path], chosen: Sequence[str], path: str) -> BlamedFile:
    """`path` is absolute, or relative to the one of the `chosen` workspaces that has it. With none, any may."""
    if stray := next((name for name in chosen if name not in workspaces), None):
        raise TurnlogError(Code.NOT_FOUND, f"{unknown('workspace', stray, workspaces)} Blame reads this machine's.")
    if not workspaces:
        raise TurnlogError(Code.UNSUPPORTED, "Blame works only inside a workspace, and this machine has none.")
    inside: dict[Path, str] = {}
    for name in chosen or workspaces:
        if "\0" not in path and (found := real_path(workspaces[name] / path)).is_relative_to(workspaces[name]):
            inside.setdefault(found, name)
    names = ", ".join(sorted(chosen or workspaces)[:30])
    if not inside:
        raise TurnlogError(
            Code.FORBIDDEN, f"Blame works only inside a workspace, and {quoted(path)} is not in: {names}."
        )
    present = {each: name for each, name in inside.items() if os.path.lexists(each)}
    if not present:
        relative = "" if Path(path).is_absolute() else " The path is relative to the workspace."
        raise TurnlogError(Code.NOT_FOUND, f"There is no file {quoted(path)} in: {names}.{relative}")
    if len(present) > 1:
        message = f"Several workspaces have {quoted(path)}: {', '.join(sorted(present.values()))}. Choose with "
        raise TurnlogError(Code.INVALID_REQUEST, message, Argument("workspace"), ".")
    (file,) = present
    text = _read(file, quoted(path)).decode("utf-8-sig", "backslashreplace")
    return BlamedFile(file, text.removesuffix("\n").split("\n") if text else [])


def _read(file: Path, name: str) -> bytes:
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)  # a named pipe must not hold it up
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise TurnlogError(Code.INVALID_REQUEST, f"{name} is not a file. Blame takes one file.")
            with open(descriptor, "rb", closefd=False) as opened:
                data = opened.read(_MOST_MIB * MIB + 1)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise TurnlogError(Code.INVALID_REQUEST, f"{name} cannot be read: {error.strerror}.") from None
    if len(data) > _MOST_MIB * MIB:
        raise TurnlogError(Code.LIMIT_EXCEEDED, f"{name} is larger than {_MOST_MIB} MiB, which is too large for blame.")
    if b"\0" in data:
        raise TurnlogError(Code.INVALID_REQUEST, f"{name} is binary, so it has no lines.")
    return data
