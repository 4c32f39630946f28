"""Writes that must not reach the forge at all."""

from datetime import UTC, datetime

from activities import writing
from rules.task.effects import Merge
from tests.rules.forge import MR


async def test_a_merge_that_was_held_up_is_not_sent():
    no_forge = None
    result = await writing.merge(no_forge, Merge(ref=MR, sha="0" * 40, send_by=datetime.now(UTC)))
    assert result.outcome == "try-later"
