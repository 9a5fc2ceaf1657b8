"""Reading and copying Pi's session files, with blocking I/O."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from turnlog.capabilities.subagents.processes.survivors import UNREADABLE, run_of
from turnlog.model.dialects.fields import as_text, dig, object_in
from turnlog.model.ids import Prefix
from turnlog.model.records import Json, Native

from ..base import ContextLost, Resume
from ..cli_files import Tail


def session_arguments(resume: Resume, folder: Path, scratch: Path) -> list[str]:
    """The file is checked first: if it is missing, Pi silently starts an empty session."""
    path = Path(resume.native.path or "")
    try:
        with path.open("rb") as file:
            header = object_in(file.readline())
        if header.get("id") != resume.native.session_id:
            raise ContextLost(f"{path} no longer holds that session")
        if resume.fork:
            return ["--fork", str(_copy_up_to(resume.native.checkpoint, path, scratch / path.name))]
        # A session works in the folder that its header names, wherever Pi is started.
        here = Path(as_text(header.get("cwd"))).resolve() == folder.resolve()
    except (OSError, ValueError) as error:
        raise ContextLost(f"its session file cannot be read: {error}") from error
    return ["--session" if here else "--fork", str(path)]


def _copy_up_to(checkpoint: str | None, path: Path, copy: Path) -> Path:
    """Pi forks at a file's last entry. Its other way to fork would open the original as a second writer."""
    if checkpoint:
        with path.open("rb") as source, copy.open("wb") as target:
            for line in source:
                target.write(line)
                if checkpoint.encode() in line and object_in(line).get("id") == checkpoint:
                    return copy
    raise ContextLost("that turn's place in the session is not known")


def may_be_open(native: Native) -> bool:
    """Pi takes no lock, and blanks its command line. So any Pi of the user's own in the session's folder counts."""
    folder = as_text(next(Tail(Path(native.path or ""), whole=True).rows(), {}).get("cwd"))
    for pid in psutil.pids() if folder else ():
        with suppress(*UNREADABLE):
            process = psutil.Process(pid)
            is_pi = process.cmdline()[:1] in (["pi"], ["pi-rpc"])
            if is_pi and not _is_ours(process) and Path(process.cwd()).samefile(folder):
                return True
    return False


def _is_ours(process: psutil.Process) -> bool:
    return (run_of(process) or "").startswith(Prefix.RUN)


def with_entry_ids(native: Native, new_rows: Iterable[Json]) -> Native:
    """Add the ids of the turn's prompt and of its last entry, which only the session file has."""
    for row in new_rows:
        entry = as_text(row.get("id"))
        if not native.turn_id and dig(row, "message", "role") == "user":
            native = replace(native, turn_id=entry or None)
        if native.turn_id and entry:
            native = replace(native, checkpoint=entry)
    return native
