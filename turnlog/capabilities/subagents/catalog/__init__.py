"""What is on offer: workspaces, installed CLIs and profiles. `targets` resolves a request's names."""
