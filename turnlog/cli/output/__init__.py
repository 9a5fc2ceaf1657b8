"""Printing for people: `tables` for listings and `details` for one thing, both built on `terminal`."""
