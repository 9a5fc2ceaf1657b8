"""turnlog: delegate to coding CLIs over MCP, and keep a history of every run and tool call."""

__version__ = "0.1.0"
