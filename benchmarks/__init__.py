"""Measurements, each beside its baseline. `scripts/bench` runs them."""
