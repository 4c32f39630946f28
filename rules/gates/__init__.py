"""The gates: each takes facts and returns a decision with its reason."""
