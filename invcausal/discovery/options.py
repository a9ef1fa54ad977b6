"""Checking options."""

from numbers import Integral, Real
from typing import Any, overload

import numpy as np

from invcausal.data.messages import listing
from invcausal.search.budget import Options

_MOST_PENALTY = 1e12  # beyond it, rounding in the penalty outweighs the loss


def read_options(
    alpha: Any,
    test: Any,
    max_size: Any,
    max_nodes: Any,
    timeout: Any,
    n_jobs: Any,
    progress: Any,
    count_name: str = "max_nodes",
) -> Options:
    """Refuse what cannot be meant, naming the option."""
    if n_jobs is None and not isinstance(test, str):
        n_jobs = 1  # a user's own code may not be safe in threads
    if max_size is not None:
        _require("max_size", max_size, _is_whole(max_size, 0), "None or a whole number from 0")
        max_size = int(max_size)
    if max_nodes not in (None, "auto"):
        _require(count_name, max_nodes, _is_whole(max_nodes, 1), "'auto', None or a count from 1")
        max_nodes = int(max_nodes)
    valid = timeout is None or (_is(Real, timeout) and timeout > 0)
    _require("timeout", timeout, valid, "None or a positive number of seconds")
    _require("progress", progress, progress in (True, False, "auto"), "True, False or 'auto'")
    return Options(read_alpha(alpha), max_size, max_nodes, timeout, read_jobs(n_jobs), progress)


def read_jobs(n_jobs: Any) -> int | None:
    """A number of workers, as joblib takes it."""
    valid = n_jobs is None or (_is(Integral, n_jobs) and n_jobs != 0)
    _require("n_jobs", n_jobs, valid, "None or a whole number other than 0")
    return n_jobs


def read_count(name: str, value: Any) -> int:
    """A whole number from 1."""
    _require(name, value, _is_whole(value, 1), "a whole number from 1")
    return int(value)


@overload
def read_penalty(name: str, value: Any, *, infinite: bool = False) -> float: ...
@overload
def read_penalty(name: str, value: Any, *, auto: bool, infinite: bool = False) -> float | None: ...
def read_penalty(
    name: str, value: Any, *, auto: bool = False, infinite: bool = False
) -> float | None:
    """A number from 0, or None for "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return None
    valid = _is(Real, value) and value >= 0 and (infinite or value <= _MOST_PENALTY)
    _require(
        name, value, valid, "'auto' or " * auto + "a number from 0" + " to 1e12" * (not infinite)
    )
    return float(value)


def read_flag(name: str, value: Any) -> bool:
    """True or False."""
    _require(name, value, isinstance(value, bool | np.bool_), "True or False")
    return bool(value)


def read_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """One of a few words."""
    _require(name, value, isinstance(value, str) and value in choices, f"one of {listing(choices)}")
    return str(value)


def read_alpha(alpha: Any) -> float:
    """A level."""
    _require("alpha", alpha, _is(Real, alpha) and 0 < alpha < 1, "a number between 0 and 1")
    return float(alpha)


def _is(kind: type, value: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _is_whole(value: Any, least: int) -> bool:
    return _is(Real, value) and value >= least and value % 1 == 0


def _require(name: str, value: Any, valid: bool, expected: str) -> None:
    if not valid:
        raise ValueError(f"{name} must be {expected}; got {value!r}.")
