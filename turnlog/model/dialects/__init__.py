"""What each CLI's words mean. Drivers and importers share them, so live and imported turns read the same."""
