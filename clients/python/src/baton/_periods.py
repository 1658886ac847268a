"""Checks periods and times."""

import math
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

Period = float | timedelta


def duration(name: str, period: object) -> timedelta:
    seconds = period.total_seconds() if isinstance(period, timedelta) else period
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"{name} must be seconds or a timedelta, not {type(period).__name__}")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{name} must be finite and not negative, and is {seconds} seconds")
    return timedelta(seconds=seconds)


def moment(name: str, at: object) -> datetime:
    if not isinstance(at, datetime):
        raise TypeError(f"{name} must be a datetime, not {type(at).__name__}")
    if at.utcoffset() is None:
        raise ValueError(f"{name} has no time zone: give {at} a tzinfo, such as datetime.UTC")
    return at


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
