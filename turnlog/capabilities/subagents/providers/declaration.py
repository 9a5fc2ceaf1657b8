"""`Provider`: all that the rest of turnlog knows about a coding CLI."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from turnlog.capabilities.history.importers.locations import LogLocation
from turnlog.model.machines import Supports
from turnlog.model.records import Native

Environment = Mapping[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    """The declaration of one coding CLI. Its functions may block."""

    name: str
    """As a `target` names it."""
    label: str
    """As its makers spell it."""
    driver: str
    """Its `Driver`, as `module:Class`. It is imported for the first turn, so other commands do not wait for it."""
    supports: Supports
    """Offer `read` access only if the driver enforces it, which a plain `AcpDriver` does not."""
    programs: tuple[str, ...] = ()
    """Its names on PATH, best first."""
    install: str = ""
    """The command that installs it."""
    login: str = ""
    """The command that logs in."""
    tested_version: str | None = None
    """The one that the tests pin."""
    oldest_version: str | None = None
    """The oldest that has passed the provider suite."""
    version_arguments: tuple[str, ...] | None = ("--version",)
    """`None` if it cannot be asked for its version."""
    help_arguments: tuple[str, ...] = ("--help",)
    """These make it print the help that has its `switches`."""
    switches: tuple[str, ...] = ()
    """The options that its driver relies on. `doctor` looks for them in its help."""
    protected_paths: tuple[str, ...] = ()
    """Its settings files and folders in a project. At `edit`, no CLI may change one, at any depth, unasked."""
    settings_variables: tuple[str, ...] = ()
    """Variables that move its settings or logs. The service keeps them."""
    login_variables: tuple[str, ...] = ()
    """Variables that hold its login. The service leaves them out, and warns."""
    key_variables: tuple[str, ...] = ()
    """API keys that would silently replace its subscription. Only `pass_env` lets them through."""
    nesting_variables: tuple[str, ...] = ()
    """Variables that it sets for its children, and that would make it think itself nested. They are dropped."""
    log_locations: Callable[[Environment], Iterable[LogLocation]] = lambda _environment: ()
    """Where `turnlog import` finds its logs."""
    logged_in: Callable[[Sequence[str], Environment], bool | None] | None = None
    """Asks the given command, without calling a model. `None` means that it cannot tell."""
    resume_arguments: Callable[[Native], Sequence[str]] | None = None
    """The arguments that open a conversation in a terminal."""
    is_open: Callable[[Native, Environment], bool] | None = None
    """Whether a terminal has a conversation open, where its command line would not show it."""


def home_of(environment: Environment) -> Path:
    return Path(environment.get("HOME") or Path.home())


def folder_in(environment: Environment, variable: str, default: str | Path) -> Path:
    """The folder that a variable names, with `~` expanded. A relative `default` lies in the home folder."""
    home, value = home_of(environment), environment.get(variable, "")
    return home / value[2:] if value[:2] in ("~", "~/") else Path(value).absolute() if value else home / default
