"""What the commands do: `init` (`first_settings`), `connect` (`connecting`), `doctor` and `service`."""
