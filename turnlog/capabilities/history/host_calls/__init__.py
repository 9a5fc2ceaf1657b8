"""The rules that turn a call of an MCP server's tool into a run, for the plugin and for `turnlog record` alike.

They take messages as they are on the wire, whatever their shape, and import neither the MCP SDK nor a database.
Start at `calls`. `messages` reads requests and results, and `paused` joins the rounds of one call.
"""
