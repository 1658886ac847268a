"""Checks counts of tokens and money."""

import operator
from typing import SupportsIndex


def count(name: str, value: object, unit: str = "tokens") -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an int of {unit}, not {type(value).__name__}")
    if (number := operator.index(value)) < 0:
        raise ValueError(f"{name} must not be negative")
    return number


def money(name: str, value: object) -> int:
    return count(name, value, "millionths (0.25 is 250_000)")
