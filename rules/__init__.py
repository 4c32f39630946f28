"""Every decision and rendering, as plain functions with no I/O and no clock."""
