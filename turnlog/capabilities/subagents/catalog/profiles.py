"""Profiles: Markdown files with YAML front matter. They are read at each use, so an edit needs no restart."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from turnlog.model import limits
from turnlog.model.access import Access
from turnlog.model.errors import quoted, unknown
from turnlog.model.machines import ProfileInfo
from turnlog.model.text import decoded

from ..admission.arguments import is_plain_setting
from .config import AgentsConfig

WORKSPACE_FOLDER = Path(".turnlog/agents")
_KEYS = (
    "name",
    "description",
    "provider",
    "model",
    "thinking",
    "effort",
    "access",
    "on_limit",
    "fix_rounds",
    "disabled",
)
_AS_THE_TOOL_SPELLS = {key.replace("_", ""): key for key in _KEYS}
_NAME = re.compile(r"\w[\w .-]{0,63}")
_FILE_BYTES = 64 * limits.KIB
_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n)(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True, slots=True)
class Profile:
    info: ProfileInfo
    instructions: str


@dataclass(slots=True)
class Profiles:
    profiles: list[Profile] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be used, with its name and line."""
    warnings: list[str] = field(default_factory=list)


class ProfileError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


Value = str | list[str] | None
"""A key's text or list of texts, or `None` for anything else."""


def _front_matter(text: str) -> tuple[dict[str, tuple[int, Value]], str]:
    """Each key with its line and its value, and the body."""
    import yaml  # only those who have profiles pay for it

    if "\0" in text:
        raise ProfileError(text.partition("\0")[0].count("\n") + 1, "It holds a NUL character. Save it as plain UTF-8.")
    match = _FRONT_MATTER.fullmatch(text)
    if match is None:
        raise ProfileError(1, "A profile starts with YAML front matter between two `---` lines.")
    first = match[1].count("\n") + 1
    try:
        # Nodes, not values: they know their lines, and `model: 5.10` stays as it was typed.
        root = yaml.compose(match[2].replace("\xa0", " "), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it cannot be read"
        raise ProfileError(first + (mark.line if mark else 0), f"Not valid YAML: {problem}.") from None
    if not isinstance(root, yaml.MappingNode):
        raise ProfileError(first, "The front matter must be `key: value` lines, with at least `provider`.")

    def value_of(node: yaml.Node) -> Value:
        if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
            return [item.value.strip() for item in node.value]
        return node.value.strip() if isinstance(node, yaml.ScalarNode) else None

    fields: dict[str, tuple[int, Value]] = {}
    for key, value in root.value:
        name, line = str(key.value).strip().casefold(), first + key.start_mark.line
        name = _AS_THE_TOOL_SPELLS.get(name, name)
        if name in fields:
            raise ProfileError(line, f"The key {quoted(name)} is given twice.")
        if not value.tag.endswith(":null"):
            fields[name] = (line, value_of(value))
    return fields, match[3].strip()


def parse_profile(
    text: str, stem: str, providers: Collection[str], workspace: str | None = None
) -> tuple[Profile | None, list[tuple[int, str]]]:
    """The profile, unless it is disabled, and warnings by line. Raises `ProfileError`."""
    fields, body = _front_matter(text)
    warnings = [
        (line, f"{unknown('key', key, _KEYS)} It is ignored.") for key, (line, _) in fields.items() if key not in _KEYS
    ]

    def value(key: str) -> str | None:
        line, given = fields.get(key, (1, ""))
        if not isinstance(given, str):
            raise ProfileError(line, f"`{key}` takes one value, not a list or a table.")
        return given or None

    def choice(key: str, choices: Iterable[str]) -> str | None:
        known = {name.casefold(): name for name in choices}
        if (given := value(key)) and given.casefold() not in known:
            raise ProfileError(fields[key][0], unknown(f"`{key}` value", given, known.values()))
        return given and known[given.casefold()]

    if _BOOLEANS[choice("disabled", _BOOLEANS) or "no"]:
        return None, []
    name, name_line = value("name") or stem, fields.get("name", (1,))[0]
    if not _NAME.fullmatch(name):
        raise ProfileError(name_line, f"The name {quoted(name)} must be up to 64 letters, digits, spaces, . _ or -.")
    if name.casefold() in {provider.casefold() for provider in providers}:
        raise ProfileError(name_line, f"{quoted(name)} is a provider's name. Give the profile another `name`.")
    if not (provider := choice("provider", providers)):
        raise ProfileError(1, f"`provider` is missing. Choose from: {', '.join(sorted(providers))}.")
    thinking, effort = value("thinking"), value("effort")
    if thinking and effort and thinking != effort:
        raise ProfileError(fields["effort"][0], "`thinking` and `effort` are one setting. Keep one of them.")
    for key in ("model", "thinking", "effort"):
        if not is_plain_setting(value(key) or ""):
            raise ProfileError(fields[key][0], f"`{key}` must be a name on one line that does not start with `-`.")
    access = choice("access", Access)
    fix_rounds = choice("fix_rounds", map(str, range(limits.FIX_ROUNDS + 1)))
    info = ProfileInfo(
        name=name,
        provider=provider,
        description=value("description"),
        model=value("model"),
        thinking=thinking or effort,
        access=Access(access) if access else None,
        on_limit=_names("on_limit", *fields["on_limit"]) if "on_limit" in fields else None,
        fix_rounds=int(fix_rounds) if fix_rounds else None,
        workspace=workspace,
    )
    return Profile(info, body), warnings


def _names(key: str, line: int, given: Value) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if names is None or not all(map(_NAME.fullmatch, names)):
        raise ProfileError(line, f"`{key}` takes a list of names, such as [codex, wait].")
    return tuple(names)


def _read(path: Path, within: Path | None) -> str:
    try:
        if within and not path.resolve().is_relative_to(within.resolve()):
            raise ProfileError(1, "It is a link to a file outside the workspace.")
        if not path.is_file() or path.stat().st_size > _FILE_BYTES:
            raise ProfileError(1, f"A profile is a file of at most {_FILE_BYTES // limits.KIB} KiB.")
        return decoded(path.read_bytes())
    except (OSError, RuntimeError) as error:
        raise ProfileError(1, f"It cannot be read: {getattr(error, 'strerror', error)}.") from None
    except UnicodeError as error:
        line = error.object[: error.start].count(b"\n") + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise ProfileError(line, "It is not UTF-8. Save it as UTF-8.") from None


def _files(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".md" and path.name[0] != ".")
    except OSError:
        return []


def load_profiles(config: AgentsConfig) -> Profiles:
    """The owner's profiles, then each repository's, which cannot take the name of one of the owner's."""
    found = Profiles()
    taken: dict[tuple[str | None, str], Path] = {}
    for workspace in (None, *config.workspaces.values()):
        place = workspace.name if workspace else None
        for path in _files(workspace.path / WORKSPACE_FOLDER if workspace else config.profiles_folder):
            try:
                text = _read(path, workspace.path if workspace else None)
                profile, warnings = parse_profile(text, path.stem, config.providers, place)
                if profile is None:
                    continue
                name = profile.info.name.casefold()
                if other := taken.get((None, name)) or taken.get((place, name)):
                    raise ProfileError(1, f"The name {quoted(name)} is taken by {other}.")
            except ProfileError as error:
                found.errors.append(f"{path}:{error.line}: {error}")
                continue
            taken[place, name] = path
            found.profiles.append(profile)
            found.warnings += [f"{path}:{line}: {warning}" for line, warning in warnings]
    return found
