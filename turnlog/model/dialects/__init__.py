"""What each CLI's words mean. Adapters and importers share them, so that a turn reads the same by either way."""
