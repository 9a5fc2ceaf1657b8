"""turnlog over HTTP: the app, which is closed by default, and running it."""
