"""The work that workflows ask for: deciding, forge I/O and runs."""
