"""A conversation outside turnlog: the command that opens it, and whether it is open."""

import shlex
from contextlib import suppress

from turnlog.model.records import Native

from ..catalog.config import ProviderSetup
from .declaration import Provider


def resume_command(setup: ProviderSetup, native: Native, folder: str) -> str | None:
    """The shell command that opens that conversation in a terminal."""
    provider = setup.provider
    if provider.resume_arguments is None:
        return None
    words = [*(setup.command or provider.programs[:1]), *provider.resume_arguments(native)]
    return f"cd {shlex.quote(folder)} && {shlex.join(words)}"


def named_by_a_process(native: Native, provider: Provider) -> bool:
    """Whether the command line of any process resumes this conversation. It scans every process."""
    import psutil

    from ..processes.survivors import UNREADABLE

    if provider.resume_arguments is None:
        return False
    wanted = provider.resume_arguments(native)[-1]
    for pid in psutil.pids():
        with suppress(*UNREADABLE):
            if any(word == wanted or word.endswith(f"={native.session_id}") for word in psutil.Process(pid).cmdline()):
                return True
    return False
