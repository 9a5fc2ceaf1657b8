"""Who may use turnlog over HTTP: OAuth for hosts, tokens for scripts, and the owner's password.

Start at `oauth` for the endpoints, `tokens` for the check of each request, and `owner` for the password.

Authlib, argon2 and Jinja are imported on first use, since a server that only checks tokens needs none of them.
"""
