"""Settings: a flag beats `TURNLOG_*`, which beats `config.toml`. Each error names where it is and what to change."""

import os
import re
import shlex
import socket
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from turnlog.capabilities.history.query.times import find_zone
from turnlog.model import limits
from turnlog.model.access import Access
from turnlog.model.addresses import LOOPBACK, host_name, normal_url
from turnlog.model.errors import Code, TurnlogError, quoted, unknown
from turnlog.model.spending.prices import Price, Prices
from turnlog.model.text import decoded
from turnlog.storage.folders import StateFolder, expanded, real_path

_PREFIX = "TURNLOG_"
_NAME = re.compile(r"[^\s@/\\][^@/\\]{0,99}")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""")
_AUTHORITY = re.compile(r"([\w.-]+|\[[\da-f:.]+\])(:\d+)?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Homes:
    config: Path
    state: Path

    @staticmethod
    def find(environment: Mapping[str, str]) -> "Homes":
        if home := environment.get("TURNLOG_HOME"):
            return Homes(*[real_path(expanded(home))] * 2)
        import platformdirs

        return Homes(platformdirs.user_config_path("turnlog"), real_path(platformdirs.user_state_path("turnlog")))

    @property
    def config_file(self) -> Path:
        return self.config / "config.toml"

    @property
    def profiles(self) -> Path:
        return self.config / "agents"


def _folder(path: Path, info: ValidationInfo) -> Path:
    """Relative to the settings' own folder, since turnlog may be started from anywhere."""
    base: Path = info.context or Path()
    return real_path(base / expanded(path))


def _filled(path: object) -> object:
    if not isinstance(path, str | Path) or not str(path).strip():
        raise ValueError('give a folder, such as "~/src/shop"')
    return path


def _name(name: str) -> str:
    if not (_NAME.fullmatch(name) and name.isprintable()):
        raise ValueError(f"{quoted(name)} cannot be a name: use up to 100 characters, without @ or slashes")
    return name


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _command(value: object) -> object:
    words = shlex.split(value) if isinstance(value, str) else value
    if isinstance(words, list) and words and isinstance(words[0], str):
        return [expanded(words[0]), *words[1:]]
    return words


def _check(value: object) -> object:
    """A shell's operator would become an argument, and the check might then pass without doing its work."""
    words = _command(value)
    if not words:
        raise ValueError('give a command, such as "pytest -q"')
    if isinstance(value, str) and (operator := re.search(r"[&|;<>]+", _QUOTED.sub("", value))):
        advice = 'give each command a check of its own, or write ["sh", "-c", "..."]'
        raise ValueError(f"checks run with no shell, so {quoted(operator[0])} would not work: {advice}")
    return words


def _remote(name: str) -> str:
    if not name.strip() or name.startswith("-") or not name.isprintable():
        raise ValueError('give the name of a git remote, such as "origin", or its address')
    return name


def _pattern(pattern: str) -> str:
    try:
        shlex.split(pattern)
    except ValueError as error:
        raise ValueError(f"{quoted(pattern)} is no command pattern: {error}") from None
    return pattern


def _inside(path: str) -> str:
    parts = Path(path).parts
    if not parts or path.startswith(("/", "~")) or ".." in parts or ".git" in parts:
        raise ValueError(f'{quoted(path)} is no file of the workspace: give a path from its folder, such as ".env"')
    return path


def _is_host(authority: str) -> bool:
    return bool(_AUTHORITY.fullmatch(authority) and host_name(authority))


def _origin(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not _is_host(parts.netloc) or parts.query or parts.fragment:
        raise ValueError("give the address at which hosts reach turnlog, in ASCII, such as https://turnlog.example.com")
    if parts.path.rstrip("/") not in ("", "/mcp"):
        raise ValueError("turnlog must be at the root of its host name, so leave the path out")
    if parts.scheme == "http" and parts.hostname not in LOOPBACK:
        raise ValueError("OAuth needs https for any host but loopback")
    return normal_url(f"{parts.scheme}://{parts.netloc}") or url


def _host(entry: str) -> str:
    """A pasted URL stands for its host. An app's own scheme is a part of the name."""
    scheme, _, rest = entry.strip().lower().rpartition("://")
    authority = rest.partition("/")[0]
    if not _is_host(authority) or not re.fullmatch(r"([a-z][a-z\d+.-]*)?", scheme):
        raise ValueError(f"{quoted(entry)} is no host name: give each one in full, such as app.example.com")
    return authority if scheme in ("", "http", "https") else f"{scheme}://{authority}"


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{quoted(name)} is no time zone: use a name such as Europe/Berlin or UTC") from None
    return name


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Name = Annotated[str, AfterValidator(_name)]
Folder = Annotated[Path, BeforeValidator(_filled), AfterValidator(_folder)]
Words = Annotated[tuple[Word, ...], BeforeValidator(_listed)]
Hosts = Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], BeforeValidator(_listed)]
Command = Annotated[tuple[Word, ...], BeforeValidator(_command)]
Checks = dict[Name, Annotated[tuple[Word, ...], BeforeValidator(_check)]]
Dollars = Annotated[float, Field(ge=0, le=1_000_000, strict=True)]
CheckSeconds = Annotated[float, Field(gt=0, le=86400)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class WorkspaceSettings(_Table):
    path: Folder = Field(description="The folder in which agents are started.")
    max_access: Annotated[Access, BeforeValidator(_folded)] = Field(
        Access.EDIT, description="The most that any client can ask for: `read`, `edit` or `full`."
    )
    allow: Annotated[tuple[Annotated[str, AfterValidator(_pattern)], ...], BeforeValidator(_listed)] = Field(
        (), description="Commands that need no approval at `edit`, such as `pytest *`. Each matches one simple command."
    )
    copy_files: Annotated[tuple[Annotated[Word, AfterValidator(_inside)], ...], BeforeValidator(_listed)] = Field(
        (), alias="copy", description="Files, or globs, that each new worktree gets a copy of, such as `.env`."
    )
    setup: Command = Field((), description="A command that is run once in each new worktree.")
    on_limit: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = Field(
        (), description="What to try, in order, when a turn meets a usage limit: targets, and `wait`."
    )
    checks: Checks = Field({}, description="Commands, by name, that turnlog runs after a turn to give its `verdict`.")
    check_timeout: CheckSeconds | None = Field(None, description="Overrides the top-level `check_timeout`.")
    fix_rounds: int = Field(
        0, ge=0, le=limits.FIX_ROUNDS, description="How often a failed check is sent back to the agent."
    )
    remote: Annotated[Word, AfterValidator(_remote)] | None = Field(
        None, description="The git remote, or the address, to which `publish` pushes. Without it, `publish` is off."
    )
    pull_request: Command = Field((), description="A command that opens a pull request after a session's first push.")


class ProviderSettings(_Table):
    protocol: Annotated[Literal["acp"], BeforeValidator(_folded)] | None = Field(
        None, description="`acp` adds any other ACP agent, whose `command` is used as it stands."
    )
    command: Command = Field((), description="The program and your own arguments. Default: found on PATH.")
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Word] = Field({}, description="Variables to set for it.")
    pass_env: Words = Field((), description="API keys to pass on to it. Their values are redacted from history.")


class PriceSettings(_Table):
    input: Dollars = Field(description="US dollars for a million input tokens.")
    cached: Dollars | None = Field(None, description="The same for cached input tokens. Default: `input`.")
    output: Dollars = Field(description="The same for output tokens.")


class Settings(_Table):
    database_url: str | None = Field(
        None,
        repr=False,
        description="`postgresql://...`, `sqlite:///PATH` or `memory://`. Default: SQLite in the state folder.",
    )
    machine: Name | None = Field(None, description="This machine's name. Default: the host name.")
    max_running: int = Field(4, ge=1, le=1024, description="Turns that run at once on this machine.")
    workspace_roots: Annotated[tuple[Folder, ...], BeforeValidator(_listed)] = Field(
        (), description="Each git repository directly below one of these is a workspace."
    )
    workspaces: dict[Name, WorkspaceSettings] = Field({}, description="One table for each workspace.")
    providers: dict[Name, ProviderSettings] = Field({}, description="One table for each provider that needs settings.")
    prices: dict[Word, PriceSettings] = Field({}, description="One table for each model whose cost is to be estimated.")
    notify: Command = Field((), description="A command that is run, with JSON on stdin, when a run waits or ends.")
    launch_timeout: float = Field(60, gt=0, le=3600, description="Seconds that a CLI may take to get ready.")
    dispatch_timeout: float = Field(60, gt=0, le=3600, description="Seconds that a CLI may take to accept a prompt.")
    check_timeout: CheckSeconds = Field(limits.CHECK_SECONDS, description="Seconds that each check may take.")
    host: str = Field("127.0.0.1", description="The address that `serve` listens on.")
    port: int = Field(7878, ge=0, le=65535, description="The port that `serve` listens on. 0 picks a free one.")
    public_url: Annotated[str, AfterValidator(_origin)] | None = Field(
        None, description="The address at which hosts reach turnlog. Default: `http://127.0.0.1:PORT`."
    )
    allowed_hosts: Hosts = Field((), description="More names that a request's `Host` may have.")
    allowed_redirect_hosts: Hosts = Field((), description="More hosts that OAuth clients may redirect to.")
    json_responses: bool = Field(False, description="Reply in plain JSON, without progress, for a proxy that buffers.")
    tool_names: Annotated[Literal["auto", "dotted", "plain"], BeforeValidator(_folded)] = Field(
        "auto", description="Whether `tools/list` shows `subagent.session` (`dotted`) or `subagent_session` (`plain`)."
    )
    card: bool = Field(True, description="Whether each run is shown as a card in the chat, in hosts that can show one.")
    owner_password: str | None = Field(
        None, repr=False, description="Only as `TURNLOG_OWNER_PASSWORD`, never in the file."
    )
    timezone: Annotated[str, AfterValidator(_zone)] | None = Field(
        None, description="Where days begin, such as `Europe/Berlin`. Default: the machine's."
    )
    redact: Words = Field((), description="Your own patterns (RE2) for secrets.")
    retention: str | None = Field(None, description="What to keep, such as `90d`, `5GB` or `90d, 5GB`. Default: all.")
    auto_import: bool = Field(False, description="Whether `serve` imports terminal sessions as they grow.")
    import_exclude: Annotated[tuple[Folder, ...], BeforeValidator(_listed)] = Field(
        (), description="Folders whose terminal sessions are never imported."
    )

    homes: Homes = Field(exclude=True)
    workspace_flags: tuple[Path, ...] = Field((), exclude=True)
    environment: Mapping[str, str] = Field(exclude=True, repr=False)
    in_file: Mapping[str, Any] = Field({}, exclude=True, repr=False)

    @property
    def store_url(self) -> str:
        return self.database_url or f"sqlite:///{StateFolder(self.homes.state).database}"

    @property
    def machine_name(self) -> str:
        return self.machine or socket.gethostname().partition(".")[0]

    @property
    def base_url(self) -> str:
        return self.public_url or f"http://127.0.0.1:{self.port}".removesuffix(":80")

    @property
    def zone(self) -> tzinfo:
        return find_zone(self.timezone)

    @property
    def price_list(self) -> Prices:
        return Prices(
            {
                model: Price(each.input, each.input if each.cached is None else each.cached, each.output)
                for model, each in self.prices.items()
            }
        )

    def problem(self, key: str, message: str) -> TurnlogError:
        """For a value that is found to be wrong only when it is used."""
        variable = _PREFIX + key.upper()
        where = variable if self.environment.get(variable) else f"{self.homes.config_file}: `{key}`"
        return TurnlogError(Code.INVALID_REQUEST, f"{where}: {message}")


def keys_of(table: type[BaseModel]) -> dict[str, FieldInfo]:
    """As the file spells them. A field has another name where pydantic has taken its own."""
    return {field.alias or name: field for name, field in table.model_fields.items() if not field.exclude}


KEYS = tuple(keys_of(Settings))
_TABLES: dict[object, type[BaseModel]] = {
    "workspaces": WorkspaceSettings,
    "providers": ProviderSettings,
    "prices": PriceSettings,
}


def load_settings(
    *, workspaces: Iterable[str | Path] = (), environment: Mapping[str, str] | None = None, **flags: object
) -> Settings:
    """`workspaces` are the folders of `--workspace`. A flag that is `None` was not given."""
    environment = dict(os.environ if environment is None else environment)
    homes = Homes.find(environment)
    from_file = _read_file(homes.config_file)
    variables = {key: _variable(key, text) for key in KEYS if (text := environment.get(_PREFIX + key.upper()))}
    return _validated(homes, environment, workspaces, from_file, variables, flags)


def flag_settings(workspaces: Iterable[str | Path] = (), **flags: object) -> Settings:
    """From flags alone, whatever the file and the variables say."""
    return _validated(Homes.find(os.environ), {}, workspaces, {}, {}, flags)


def _validated(
    homes: Homes,
    environment: Mapping[str, str],
    workspaces: Iterable[str | Path],
    from_file: dict[str, Any],
    variables: dict[str, object],
    flags: dict[str, object],
) -> Settings:
    given = {key: value for key, value in flags.items() if value is not None}
    own = {
        "homes": homes,
        "environment": environment,
        "in_file": from_file,
        "workspace_flags": [real_path(expanded(folder)) for folder in workspaces],
    }
    try:
        return Settings.model_validate(from_file | variables | given | own, context=homes.config)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        where = f"{homes.config_file}: `{'.'.join(str(step) for step in problem['loc'] if step != '[key]')}`"
        if key in given or key in variables:
            where = f"--{key.replace('_', '-')}" if key in given else _PREFIX + key.upper()
        raise TurnlogError(Code.INVALID_REQUEST, f"{where}: {_explained(problem)}") from None


def _variable(key: str, text: str) -> object:
    """A list or a table is written as in the file."""
    if Settings.model_fields[key].default in ((), {}) and text.lstrip().startswith(("[", "{")):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            message = f'{_PREFIX}{key.upper()}: write a list as in TOML, such as ["a", "b"] ({error}).'
            raise TurnlogError(Code.INVALID_REQUEST, message) from None
    return text


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(text := decoded(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        problem = f"it cannot be read: {error.strerror}."
    except UnicodeDecodeError:
        problem = "it is not UTF-8. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        problem = f"it is not valid TOML: {error}.{_odd_character(text, str(error))}"
    else:
        if stray := next((key for key in values if key not in KEYS), None):
            problem = _unknown_key(stray, KEYS)
        elif "owner_password" in values:
            problem = "`owner_password` is never read from a file. Use `turnlog password` or TURNLOG_OWNER_PASSWORD."
        else:
            return _with_anchored_database(values, path.parent)
    raise TurnlogError(Code.INVALID_REQUEST, f"{path}: {problem}")


def _odd_character(text: str, error: str) -> str:
    """A paste from a web page brings spaces and quotes that only look like TOML's."""
    at = re.search(r"at line (\d+), column (\d+)", error)
    character = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1] if at else ""
    if character.isascii():
        return ""
    return f" There is a {unicodedata.name(character, 'stray character').lower()} there: type it again in plain ASCII."


def _with_anchored_database(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Like the file's other paths. Or each folder that turnlog is started in would get a history of its own."""
    url = values.get("database_url")
    if isinstance(url, str) and re.match(r"sqlite:///[^/:]", url):
        return values | {"database_url": f"sqlite:///{folder / expanded(url.removeprefix('sqlite:///'))}"}
    return values


def _unknown_key(key: str, keys: Sequence[str]) -> str:
    """A key that belongs elsewhere is the commonest slip in TOML, since a table runs on to the next header."""
    if keys is not KEYS and key in KEYS:
        return f"`{key}` belongs at the top of the file, above the first [table]."
    home = next((name for name, table in _TABLES.items() if key in keys_of(table)), None)
    return f"`{key}` belongs under a [{home}.NAME] header." if home else unknown("key", key, keys)


def _has_tables(problem: ErrorDetails) -> bool:
    given = problem["input"]
    return isinstance(given, dict) and (
        problem["type"] != "missing" or any(isinstance(each, dict) for each in given.values())
    )


def _explained(problem: ErrorDetails) -> str:
    context = problem.get("ctx", {})
    match problem["type"]:
        case "missing" | "extra_forbidden" if problem["loc"][0] == "prices" and _has_tables(problem):
            return 'a model\'s name that holds a dot needs quotes, as in [prices."gpt-5.1"].'
        case "extra_forbidden":
            return _unknown_key(str(problem["loc"][-1]), list(keys_of(_TABLES[problem["loc"][0]])))
        case "value_error":
            return f"{context['error']}."
        case "missing":
            return "this key is required."
        case "model_type":
            return f"this must be a table: write [{'.'.join(map(str, problem['loc']))}], with its keys below."
        case "dict_type":
            return 'this must be a table of names, such as { NAME = "value" } or a [table.NAME] header.'
        case "tuple_type":
            return 'this must be a list, such as ["a", "b"].'
    return f"{problem['msg'].replace('Input should', 'it must')}."
