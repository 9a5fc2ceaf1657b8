"""The MCP tools. Each is thin: the work is done in the capabilities.

`history` and `session` define them as `base.Tool`s, with `schemas`, and `extension` mounts them. `tasks` serves a turn
as an MCP task, `card` shows it in a chat, and `quirks` has what single hosts need.
"""
