"""Wiring: the Temporal worker, its schedules and the embedded server."""
