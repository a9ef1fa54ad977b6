"""Checks of single numbers, with errors that name the argument."""

import math
from numbers import Integral, Real


def check_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a finite float between `low` and `high`."""
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}.")
    if number < low:
        raise ValueError(f"{name} must be at least {low}, not {value}.")
    if number > high:
        raise ValueError(f"{name} must be at most {high}, not {value}.")
    return number


def check_count(name: str, value: object, low: int) -> int:
    """Return `value` as an int of at least `low`."""
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    return int(check_number(name, value, low))
