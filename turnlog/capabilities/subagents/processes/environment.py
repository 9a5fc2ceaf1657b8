"""The environment of turnlog's children. Variables are dropped by exact name, since a CLI's login must pass."""

from ..catalog.config import AgentsConfig, ProviderSetup
from ..providers.declaration import folder_in
from .survivors import RUN_VARIABLE

_OWN = frozenset({"TURNLOG_OWNER_PASSWORD", "TURNLOG_DATABASE_URL", RUN_VARIABLE})


def child_environment(config: AgentsConfig, setup: ProviderSetup | None = None) -> dict[str, str]:
    """The user's ordinary environment. A CLI may use another's API key, so every provider's is dropped."""
    providers = [each.provider for each in config.providers.values()]
    dropped = {name for provider in providers for name in (*provider.key_variables, *provider.nesting_variables)}
    dropped = dropped.difference(setup.pass_env if setup else ()) | _OWN
    kept = {name: value for name, value in config.environment.items() if name not in dropped}
    environment = {**kept, **setup.env} if setup else kept
    # No shell expands a `~` in a settings file, and most CLIs would take it for a folder in the workspace.
    for name in (name for provider in providers for name in provider.settings_variables):
        if environment.get(name, "").startswith("~/"):
            environment[name] = str(folder_in(environment, name, ""))
    return environment
