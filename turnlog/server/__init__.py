"""MCP tools, the plugin, the relay, the HTTP app, the console, settings and composition.

Start at `wiring/runtime`, which puts a process together from `settings`. `mcp` gives it tools, and `http` serves them.
"""
