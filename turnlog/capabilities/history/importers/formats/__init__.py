"""One `LogParser` for each CLI's log, and the table of them. Start at `base`."""

from collections.abc import Mapping

from .base import LogParser
from .claude.parser import ClaudeLogParser
from .codex import CodexLogParser
from .copilot import CopilotLogParser
from .gemini import GeminiLogParser
from .opencode import OpenCodeLogParser
from .pi import PiLogParser

PARSERS: Mapping[str, type[LogParser]] = {
    parser.provider: parser
    for parser in (ClaudeLogParser, CodexLogParser, CopilotLogParser, GeminiLogParser, OpenCodeLogParser, PiLogParser)
}
