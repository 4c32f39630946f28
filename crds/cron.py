"""Cron expressions, checked when they are read so that a bad one never reaches Temporal."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

WORDS = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")


def checked_cron(expression: str) -> str:
    if expression in WORDS:
        return expression
    if len(expression.split()) != 5:
        raise ValueError(f"expected five cron fields, or one of {', '.join(WORDS)}")
    try:
        CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC))
    except CronSimError as error:
        raise ValueError(f"not a cron expression: {error}") from None
    return expression
