"""A whole installation on loopback, with one issue to follow to its merge."""
