"""Several machines on one database: announcing this one, locating a run, and giving one up."""
