"""Thin Temporal shells around the rules."""
