"""Checks of single arguments, with errors that name the argument."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from invcausal._data.messages import listing

_MOST_PENALTY = 1e12  # beyond it, rounding in the penalty outweighs the loss


class ArgumentError(ValueError, TypeError):
    """An argument has the wrong type or value. Either kind of handler catches it."""


def require(name: str, value: Any, valid: bool, expected: str) -> None:
    """Refuse a value that is not valid, saying what was expected."""
    if not valid:
        raise ArgumentError(f"{name} must be {expected}; got {value!r}.")


def is_auto(value: Any) -> bool:
    """Whether the value is the word "auto". An array compared with it would give an array."""
    return isinstance(value, str) and value == "auto"


def read_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    infinite: bool = False,
) -> float:
    """A number from `low` to `high`, and finite unless it may be `infinite`."""
    require(name, value, isinstance(value, Real) and not isinstance(value, bool), "a number")
    require(name, value, math.isfinite(value) or (infinite and math.isinf(value)), "finite")
    require(name, value, value >= low, f"at least {low:g}")
    require(name, value, value <= high, f"at most {high:g}")
    return float(value)


def read_count(name: str, value: Any, low: float = 1) -> int:
    """A whole number of at least `low`."""
    require(name, value, read_number(name, value, low).is_integer(), "an integer")
    return int(value)


def read_alpha(alpha: Any) -> float:
    """The level of a test."""
    require("alpha", alpha, 0 < read_number("alpha", alpha) < 1, "between 0 and 1")
    return float(alpha)


def read_penalty(name: str, value: Any) -> float:
    """The weight of a penalty."""
    return read_number(name, value, 0, _MOST_PENALTY)


def read_jobs(n_jobs: Any) -> int | None:
    """A number of workers, as joblib takes it."""
    if n_jobs is None:
        return None
    require("n_jobs", n_jobs, read_count("n_jobs", n_jobs, -math.inf) != 0, "other than 0")
    return int(n_jobs)


def read_flag(name: str, value: Any) -> bool:
    """True or False."""
    require(name, value, isinstance(value, bool | np.bool_), "True or False")
    return bool(value)


def read_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of a few words."""
    valid = isinstance(value, str) and value in choices
    require(name, value, valid, f"one of {listing(choices, len(choices))}")
    return str(value)
