"""One parser for each CLI's log."""

from collections.abc import Mapping

from .base import Parser
from .claude import ClaudeParser
from .codex import CodexParser
from .copilot import CopilotParser
from .gemini import GeminiParser
from .opencode import OpenCodeParser
from .pi import PiParser

PARSERS: Mapping[str, type[Parser]] = {
    parser.provider: parser
    for parser in (ClaudeParser, CodexParser, CopilotParser, GeminiParser, OpenCodeParser, PiParser)
}
