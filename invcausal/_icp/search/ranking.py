"""Which variables matter for predicting the target, within environments.

They are ranked by backward elimination, or shortlisted by forward selection if they are too many.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.gram import RANK_TOLERANCE, precision_of
from invcausal._data.moments import WITHIN, Moments, gram_cells
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset, mask_of
from invcausal._models.choice import Choice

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
        # The ridge gives a redundant column no evidence, instead of an error.
        self._precision = precision_of(moments.correlation(WITHIN)[0], _RIDGE)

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
        """Drop the barred variables, then always the one that the regression misses least.

        Returns the variables in that order, and for each one the rise in RSS at its going, in
        residual variances. For several columns that is put on the scale of one by Fisher's
        square-root approximation. The Schur complement of a variable in the precision matrix of
        [X, y] is the precision matrix of the others.
        """
        data, precision, df = self._data, self._precision.copy(), self._df - self._data.starts[-1]
        left, offsets = np.arange(len(data.names)), np.sqrt(0.5) - np.sqrt(data.widths - 0.5)
        order, evidence, unwanted = left.copy(), np.empty(len(left)), mask_of(barred, len(left))
        for position in range(len(order)):
            firsts = data.starts[left]
            explained = precision[firsts, -1] ** 2 / precision[firsts, firsts]
            for place in np.flatnonzero(data.widths[left] > 1):
                block = precision[span := data.span(left[place])]
                explained[place] = block[:, -1] @ np.linalg.solve(block[:, span], block[:, -1])
            rise = (
                max(df, 1.0) * np.abs(explained) / (np.abs(precision[-1, -1] - explained) + 1e-100)
            )
            strength = np.where(unwanted[left], -1.0, (np.sqrt(rise) + offsets[left]).clip(0) ** 2)
            weakest = int(strength.argmin())
            order[position], evidence[left[weakest]] = left[weakest], strength[weakest]
            block = precision[span := data.span(left[weakest])]
            precision -= block.T @ np.linalg.solve(block[:, span], block)
            left, df = left[left != left[weakest]], df + len(block)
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


# --------------------------------------------------------------------------------------------------
# What to do with more columns than a search over all of them can take.
# --------------------------------------------------------------------------------------------------

MOST_COLUMNS = 500
_MOST_GRAM_CELLS = 20_000_000


def too_wide(data: Problem) -> bool:
    """Whether the columns are too many for a search over all of them."""
    columns = len(data.values) - 1
    return columns > MOST_COLUMNS or (
        columns > MOST_SHORTLISTED and gram_cells(data) > _MOST_GRAM_CELLS
    )


def narrowed(choice: Choice) -> tuple[Choice, list[int] | None]:
    """The same models on a shortlist of the variables, and that list, if a regression on them all
    is out of reach or too loose to rank them by."""
    data = choice.model.data
    loose = 2 * len(data.values) > data.rows > 2 * len(data.sizes) + 8
    if not (loose or too_wide(data)):
        return choice, None
    kept = shortlist(data)
    return choice.on(lambda data: data.select(kept)), kept
