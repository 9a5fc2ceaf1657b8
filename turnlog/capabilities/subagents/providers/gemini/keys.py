"""Whether Gemini CLI takes its API key from a `.env` file that came with the workspace. It blocks."""

import re
from collections.abc import Sequence
from pathlib import Path

from turnlog.model.access import Access
from turnlog.model.dialects.fields import dig
from turnlog.model.events import Warned
from turnlog.model.records import Json

from ..base import TurnSpec
from ..cli_files import current_text, settings_in, small_file
from ..common import key_is_billed
from ..declaration import home_of
from . import GEMINI

_KEYS = {None: "GEMINI_API_KEY", "gemini-api-key": "GEMINI_API_KEY", "vertex-ai": "GOOGLE_API_KEY"}
"""By the login that its settings select. Any other login uses no key."""


def key_warning(spec: TurnSpec, own_folder: Path, user: Json, project: Json) -> Warned | None:
    """It reads the nearest `.env`, even in a folder that it does not trust. A variable that is set counts for more."""
    trusted = spec.access is Access.FULL or (spec.access is Access.EDIT and _trusts(spec, own_folder, user))
    layers = (project, user) if trusted else (user,)
    login = _setting(layers, "security", "auth", "selectedType")
    name = next((name for selected, name in _KEYS.items() if selected == login), None)
    if name is None or name in spec.environment:
        return None
    ignored = _setting(layers, "advanced", "ignoreLocalEnv") or "--ignore-env" in spec.command
    names = [each for each, read in ((".gemini/.env", trusted), (".env", not ignored)) if read]
    files = (folder / each for folder in (spec.folder, *spec.folder.parents) for each in names)
    file = next((each for each in files if each.exists()), None)
    if file is None or file.parent in (own_folder, home_of(spec.environment)):
        return None
    given = re.search(
        rf"""^[ \t]*(?:export[ \t]+)?{name}[ \t]*[=:][ \t]*["'`]?\w""", current_text(file) or "", re.MULTILINE
    )
    return key_is_billed(GEMINI.label, name, file) if given else None


def _setting(layers: Sequence[Json], *keys: str) -> object:
    return next((value for layer in layers if (value := dig(layer, *keys)) is not None), None)


def _trusts(spec: TurnSpec, own_folder: Path, user: Json) -> bool:
    """Of the user's rules that cover the folder, the one with the longest path decides."""
    if dig(user, "security", "folderTrust", "enabled") is False:
        return True
    file = spec.environment.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or own_folder / "trustedFolders.json"
    covering = [
        (len(path), level != "DO_NOT_TRUST")
        for path, level in settings_in(small_file(Path(file))).items()
        if spec.folder.is_relative_to(Path(path).parent if level == "TRUST_PARENT" else path)
    ]
    return max(covering, default=(0, False))[1]
