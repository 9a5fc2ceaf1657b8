"""Getting set up: the first settings, the steps for each host, the checks, and the service."""
