"""The table of the CLIs that turnlog knows."""

from collections.abc import Mapping

from .claude import CLAUDE
from .codex import CODEX
from .copilot import COPILOT
from .cursor import CURSOR
from .declaration import Provider
from .gemini import GEMINI
from .opencode import OPENCODE
from .pi import PI

_KNOWN: tuple[Provider, ...] = (CLAUDE, CODEX, OPENCODE, PI, COPILOT, GEMINI, CURSOR)

PROVIDERS: Mapping[str, Provider] = {provider.name: provider for provider in _KNOWN}
