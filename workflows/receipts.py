"""Tells a new message from the copy that a timed-out attempt can still deliver, after newer ones."""

from collections import deque
from collections.abc import Iterable

KEPT = 1000
"""A copy is seconds late, and this covers a minute of the busiest Project."""


class Receipts:
    def __init__(self, carried: Iterable[str]) -> None:
        self.kept = deque(carried, KEPT)

    def is_new(self, message_id: str) -> bool:
        """Each id is new once."""
        if new := message_id not in self.kept:
            self.kept.append(message_id)
        return new
