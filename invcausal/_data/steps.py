"""Lasting changes in the level of a series, told apart from its slow wandering.

A step makes a series look persistent. If the tests allowed for that, the very change that they look
for would blind them.
"""

import math

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import Dependence, independent_sums

_MOST_STEPS = 8
_MOST_MOVES = 20
_SHORTEST_SHARE = 1 / 24  # of the series, between two steps
_MEMORIES = (1, 4, 16, 64)


def remove_steps(columns: Floats, times: Ints) -> int:
    """Take each column's level at each time from it, in place. Returns the most levels in one."""
    sizes, most = np.bincount(times), 1
    for column in columns:
        levels = _levels(np.bincount(times, column) / sizes)
        column -= levels[times]
        most = max(most, int(np.count_nonzero(np.diff(levels))) + 1)
    return most


def steadiest_residuals(columns: Floats, variables: int, times: Ints) -> Floats:
    """For each column after the `variables`, its residual on those that leave it the steadiest.

    A slow drift in the noise can pass for steps, and be removed with them. But the true set's
    residual has no real steps, so it needs none removed.
    """
    size = int(times.max()) + 1
    sums = independent_sums(Dependence(times, size, round(size * _SHORTEST_SHARE)), columns)
    gram, slow = columns @ columns.T, sums @ sums.T
    weights = [_steadiest(gram, slow, variables, own) for own in range(variables, len(columns))]
    return np.array(weights) @ columns


def _steadiest(gram: Floats, slow: Floats, variables: int, target: int) -> Floats:
    """The residual's weights. One column at a time enters or leaves, while that helps."""

    def fit(chosen: frozenset[int]) -> tuple[float, Floats]:
        own, weights = sorted(chosen), np.eye(1, len(gram), target)[0]
        weights[own] = -np.linalg.lstsq(gram[np.ix_(own, own)], gram[own, target], 1e-10)[0]
        return float(weights @ slow @ weights / (weights @ gram @ weights + 1e-12)), weights

    chosen = frozenset[int]()
    least, best = fit(chosen)
    for _ in range(_MOST_MOVES if variables else 0):
        fits = [fit(chosen ^ {j}) for j in range(variables)]
        j = int(np.argmin([share for share, _ in fits]))
        if fits[j][0] >= least:
            break
        chosen, (least, best) = chosen ^ {j}, fits[j]
    return best


def _levels(series: Floats) -> Floats:
    """The level at each time. A step counts if it makes the next value much easier to predict."""
    length, cuts = len(series), [0, len(series)]
    shortest = max(round(length * _SHORTEST_SHARE), 4)
    best, least = series, math.inf
    for steps in range(_MOST_STEPS + 1):
        sizes = np.diff(cuts)
        levels = np.repeat(np.add.reduceat(series, cuts[:-1]) / sizes, sizes)
        # Schwarz's criterion: a step has a place and a size.
        cost = length * math.log(_surprise(series - levels)) + 2 * steps * math.log(length)
        if cost < least:
            best, least = levels, cost
        if (cut := _best_cut(series - levels, cuts, shortest)) is None:
            break
        cuts = sorted([*cuts, cut])
    return best


def _best_cut(left: Floats, cuts: list[int], shortest: int) -> int | None:
    """Where one more step explains most of what the others left; None if there is no room."""
    sizes = np.diff(cuts)
    before = np.arange(1, len(left) + 1) - np.repeat(cuts[:-1], sizes)
    after = np.repeat(sizes, sizes) - before
    gains = np.cumsum(left) ** 2 * (before + after) / np.maximum(before * after, 1)
    gains[np.minimum(before, after) < shortest] = 0.0
    return int(gains.argmax()) + 1 if gains.any() else None


def _surprise(series: Floats) -> float:
    """The squared error in predicting each value from means of the last few, and of many."""
    running = np.cumsum(np.append(0, series[:-1]))
    past = np.array([running - np.append(np.zeros(n), running)[: len(series)] for n in _MEMORIES])
    slopes = np.linalg.lstsq(past @ past.T, past @ series)[0]
    return float(np.sum((series - slopes @ past) ** 2)) + 1e-300
