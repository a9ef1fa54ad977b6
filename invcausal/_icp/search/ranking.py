"""Which variables matter for predicting the target, within environments."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import RANK_TOLERANCE, WITHIN, Moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, mask_of
from invcausal._icp.search.backward_elimination import eliminate_backward
from invcausal._linalg.sweep import new_sweep

BLANKET_EVIDENCE = 6.6  # chi-squared on one df, at 1%
# In a dense graph, children often cancel most of a parent's effect, so the level is 10% instead.
_DENSE_BLANKET, _DENSE_EVIDENCE = 8, 2.7
MOST_SHORTLISTED = 150
_PATIENCE = 3  # more steps past the signal add noise columns, which cost power
_RIDGE = 1e-9
_TWIN = 0.01  # of its variance, at most, is a twin's own


class Ranking(NamedTuple):
    """Variables from the most important down. The first `size` are the Markov blanket."""

    order: list[int]
    size: int


class Ranker:
    """Backward elimination, from any subset of the variables."""

    def __init__(self, data: Problem, moments: Moments) -> None:
        self._data, self._df = data, float(moments.freedom[WITHIN])
        correlation, factor = moments.correlation(WITHIN)
        # The ridge gives a redundant column no evidence, instead of an error.
        self._precision: np.ndarray = np.linalg.inv(correlation + _RIDGE * np.eye(len(factor)))

    def rank(self, barred: Iterable[int] = ()) -> Ranking:
        """Rank the variables that are not barred."""
        order, evidence = self._eliminate(frozenset(barred))
        order = order[evidence[order] >= 0][::-1]
        # A variable is in if it, or a less important one, had the evidence when it went.
        passed = np.maximum.accumulate(evidence[order][::-1])
        size = int((passed > BLANKET_EVIDENCE).sum())
        if size > _DENSE_BLANKET:
            size = int((passed > _DENSE_EVIDENCE).sum())
        return Ranking(order.tolist(), size)

    def _eliminate(self, barred: Subset) -> tuple[Ints, Floats]:
        starts, p = self._data.starts, len(self._data.names)
        order, evidence = np.empty(p, np.int64), np.empty(p)
        sweep = new_sweep(self._precision[None], np.array([starts[-1]]), starts, 0.0)
        eliminate_backward(sweep, self._df - starts[-1], mask_of(barred, p), order, evidence)
        return order, evidence


def shortlist(data: Problem) -> list[int]:
    """A few variables out of too many for a regression on all, by forward selection on the rows.

    It goes a few steps past the last column that beats the best of as many columns of noise, and
    then takes in the close twins of those chosen, and columns that vary only between environments.
    """
    firsts = data.values[:, data.edges[:-1]]
    centred = data.values - firsts[:, data.codes]
    for start, stop in zip(data.edges, data.edges[1:], strict=False):
        centred[:, start:stop] -= centred[:, start:stop].mean(axis=1, keepdims=True)
    centred /= np.abs(centred).max(axis=1, keepdims=True) + 1e-300
    left = np.einsum("ji,ji->j", centred, centred)
    floor, squares = RANK_TOLERANCE * left, left.copy()
    cross = centred @ centred[-1]
    df = data.rows - len(data.sizes)
    rows = np.empty((max(min(MOST_SHORTLISTED, df // 4, len(left) - 1), 1), len(left)))
    chosen: list[int] = []
    patience = _PATIENCE
    while len(chosen) < len(rows) and patience and left[-1] > floor[-1]:
        gain = np.divide(cross**2, left, out=np.zeros_like(left), where=left > floor)[:-1]
        column, step = int(gain.argmax()), len(chosen)
        if not gain[column] > 0:
            break
        beats_noise = gain[column] * (df - step) / left[-1] > 2 * math.log(len(gain)) + 2
        patience = _PATIENCE if beats_noise else patience - 1
        row = centred @ centred[column] - rows[:step, column] @ rows[:step]
        rows[step] = row = row / math.sqrt(left[column])
        left, cross = left - row**2, cross - row * row[-1]
        chosen.append(column)
    twins = np.flatnonzero(left[:-1] < _TWIN * squares[:-1])[:MOST_SHORTLISTED]
    between = np.flatnonzero((squares == 0)[:-1] & (np.ptp(firsts[:-1], axis=1) > 0))[
        :MOST_SHORTLISTED
    ]
    return sorted(set(data.owners[[*chosen, *twins, *between]].tolist()))
