"""The tatara command."""
