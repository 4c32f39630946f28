"""Cron expressions, checked when they are read so that a bad one never reaches Temporal."""

import re
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

WORDS = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")
# All that Temporal reads as cron does. It refuses `L`, and takes `FRI#2` for every Friday and a comment.
_VALUE = r"(\d{1,2}|[a-z]{3})"
_TERM = re.compile(rf"(\*|{_VALUE}(-{_VALUE})?)(/\d{{1,2}})?", re.I)


def checked_cron(expression: str) -> str:
    if expression in WORDS:
        return expression
    fields = expression.split()
    if len(fields) != 5:
        raise ValueError(f"expected five cron fields, or one of {', '.join(WORDS)}")
    try:
        CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC))
    except CronSimError as error:
        raise ValueError(f"not a cron expression: {error}") from None
    if odd := next((term for term in ",".join(fields).split(",") if not _TERM.fullmatch(term)), None):
        raise ValueError(f"`{odd}` is not supported. Use numbers, names, `*`, lists, ranges and steps below 100")
    if not (fields[2].startswith("*") or fields[4].startswith("*")):
        raise ValueError("give days of the month or days of the week: with both, cron and Temporal pick different days")
    return expression
