"""Whether a conversation is open outside turnlog, as after its `resumeCommand`."""

from contextlib import suppress

import psutil

from turnlog.model.records import Native

from .providers.base import Provider


def named_by_a_process(native: Native, provider: Provider) -> bool:
    """Whether any process has what resumes it on its command line. It blocks."""
    if provider.resume_arguments is None:
        return False
    wanted = provider.resume_arguments(native)[-1]
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if any(word == wanted or word.endswith(f"={native.session_id}") for word in psutil.Process(pid).cmdline()):
                return True
    return False
