"""How another program, a host or a service manager, starts this very turnlog as the user's shell would."""

import os
import sys
from pathlib import Path

from ..settings import Settings


def turnlog_command() -> list[str]:
    script = Path(sys.executable).with_name("turnlog")
    # Without -P, Python would import from the folder in which a host starts it: somebody's repository.
    return [str(script)] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "turnlog"]


def home_variables(settings: Settings) -> dict[str, str]:
    """The variables that another turnlog process needs to find the same settings and state."""
    given = settings.environment
    if given.get("TURNLOG_HOME"):
        return {"TURNLOG_HOME": str(settings.homes.config)}
    return {name: given[name] for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME") if given.get(name)}


def lasting_path(settings: Settings) -> str:
    """The shell's PATH, without what means something else once that shell has gone."""
    folders = [Path(each) for each in settings.environment.get("PATH", os.defpath).split(os.pathsep)]
    # fnm links each shell to its Node through a folder that it removes again.
    lasting = (each.resolve() if "fnm_multishells" in each.parts else each for each in folders if each.is_absolute())
    return os.pathsep.join(dict.fromkeys(map(str, lasting)))


def workspace_arguments(settings: Settings) -> list[str]:
    return [word for folder in settings.workspace_flags for word in ("--workspace", str(folder))]
