"""One Task's state machine. Start at `decide`."""
