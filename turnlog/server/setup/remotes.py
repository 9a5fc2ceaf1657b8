"""Whether `publish` would work in each workspace that has a `remote`."""

import shutil
from collections.abc import Iterator, Mapping

from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.capabilities.subagents.catalog.config import Workspace
from turnlog.capabilities.subagents.files.git.remotes import Remote, users_environment
from turnlog.capabilities.subagents.files.git.runner import Git
from turnlog.model.errors import TurnlogError

from .checks import Diagnosis, Status


def check_remote(workspace: Workspace, environment: Mapping[str, str], redactor: Redactor) -> Iterator[Diagnosis]:
    """`environment` is the service's, which lacks this shell's ssh agent and tokens."""
    name, where = workspace.name, f"under [workspaces.{workspace.name}] in config.toml"
    if not workspace.remote:
        if workspace.pull_request:
            yield Diagnosis(Status.WARN, "remote", f"{name}: `pull_request` is never run.", f"Set `remote` {where}.")
        return
    git = Git(workspace.path, inherited=users_environment(environment)).without_hooks()
    try:
        Remote(workspace.remote, git).rehearse()
    except TurnlogError as error:
        yield Diagnosis(Status.FAIL, "remote", redactor.text(f"{name}, as the service would try it: {error.message}"))
    else:
        yield Diagnosis(Status.OK, "remote", redactor.text(f"{name}: the service can push to {workspace.remote}."))
    if git.attempt("var", "GIT_COMMITTER_IDENT").code:
        fix = "Set `user.name` and `user.email` with `git config --global`."
        yield Diagnosis(Status.FAIL, "remote", f"{name}: git does not know who commits.", fix)
    if workspace.pull_request:
        program = workspace.pull_request[0]
        if not shutil.which(workspace.path / program if "/" in program else program, path=environment.get("PATH")):
            fix = f"Install it, or correct `pull_request` {where}."
            yield Diagnosis(Status.FAIL, "remote", f"{name}: {program} cannot be run.", fix)
