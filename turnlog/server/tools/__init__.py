"""The MCP tools. Each is thin: the work is done in the capabilities."""
