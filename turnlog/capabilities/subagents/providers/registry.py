"""The table of the CLIs that turnlog knows."""

from collections.abc import Mapping

from .acp.copilot import COPILOT
from .acp.cursor import CURSOR
from .acp.gemini import GEMINI
from .acp.opencode import OPENCODE
from .base import Provider
from .claude import CLAUDE
from .codex import CODEX
from .pi import PI

_KNOWN: tuple[Provider, ...] = (CLAUDE, CODEX, OPENCODE, PI, COPILOT, GEMINI, CURSOR)

PROVIDERS: Mapping[str, Provider] = {provider.name: provider for provider in _KNOWN}
