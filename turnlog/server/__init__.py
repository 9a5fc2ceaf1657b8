"""MCP tools, the plugin, the HTTP app, the console, settings and composition."""
