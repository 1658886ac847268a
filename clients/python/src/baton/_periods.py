"""Reads how long a provider wants to be left alone."""

import math
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime


def seconds_in(period: float | timedelta | str) -> float:
    """Text is a `Retry-After` header, which holds seconds or a date."""
    if isinstance(period, timedelta):
        return max(0.0, period.total_seconds())
    try:
        seconds = float(period)
    except ValueError:
        seconds = _until(str(period))
    if not math.isfinite(seconds):
        raise ValueError(f"retry_after must be seconds or an HTTP date, and is {period!r}")
    return max(0.0, seconds)


def _until(date: str) -> float:
    try:
        end = parsedate_to_datetime(date)
    except ValueError:
        return math.nan
    return (end.replace(tzinfo=end.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
