"""HTTP in: authenticate, parse, forward."""
