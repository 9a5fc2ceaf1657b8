"""The table of the CLIs that turnlog knows."""

from collections.abc import Mapping

from .acp.copilot import COPILOT
from .acp.cursor import CURSOR
from .acp.gemini import GEMINI
from .acp.opencode import OPENCODE
from .base import Provider

_KNOWN: tuple[Provider, ...] = (OPENCODE, COPILOT, GEMINI, CURSOR)

PROVIDERS: Mapping[str, Provider] = {provider.name: provider for provider in _KNOWN}
