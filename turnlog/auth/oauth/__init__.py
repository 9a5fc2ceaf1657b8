"""The OAuth authorization server. Start at `endpoints`."""
