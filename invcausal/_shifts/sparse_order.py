"""A first graph for dense systems: the order in which the fewest regression slopes are needed.

In a dense system a variable has more neighbours than can be candidates, and a search among the
wrong ten stays wrong. So each column is regressed on all that come before it, within environments.
Every order then fits equally well, and the causal ones need the fewest slopes that are not zero.

All these regressions are the rows of the inverse of a Cholesky factor. To swap two neighbours in
the order is to rotate two of its rows, which is cheap enough to anneal.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._budget import Budget
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import unit_diagonal
from invcausal._linalg.jit import inlined, kernel
from invcausal._shifts.score import Evidence

_NEEDED = 12.0  # the squared t statistic from which a slope counts in full
_MOST_SWEEPS, _COLDEST = 150, 0.5
_MOST_SEARCHES = 4
_MOST_DISPUTED = 3  # of a variable's neighbours, between two searches
_SWEEP_WORK = 14.0  # times the cube of the columns


class Regressions(NamedTuple):
    """Each column on those before it. Rows are places in the order, and columns keep their own."""

    order: Ints
    weights: Floats  # of the residual, scaled to unit variance
    precisions: Floats  # the sums of the squared weights in earlier rows
    rows: float


def sparsest_graph(evidence: Evidence, budget: Budget) -> tuple[Bools, Bools]:
    """Edges by (cause, effect), which are right up to those that dependence alone cannot direct.

    Also returns the tangled variables: those on whose neighbours no second search agrees. Searches
    that are stuck are stuck in different places.
    """
    work = _SWEEP_WORK * len(evidence.pooled) ** 3
    sweeps = int(np.clip(budget.work / 2 / _MOST_SEARCHES / work, 1, _MOST_SWEEPS))
    graphs = [_anneal(evidence, sweeps, 0, budget)]
    for seed in range(1, _MOST_SEARCHES):
        graphs = sorted([*graphs, _anneal(evidence, sweeps, seed, budget)], key=np.sum)
        best, *others = (edges | edges.T for edges in graphs)
        disputed = min(((best != other).sum(axis=0) for other in others), key=np.sum)
        if disputed.max() <= _MOST_DISPUTED:
            break
    return graphs[0], disputed > _MOST_DISPUTED


def _anneal(evidence: Evidence, sweeps: int, seed: int, budget: Budget) -> Bools:
    columns, rng = len(evidence.pooled), np.random.default_rng(seed)
    fits = regress_in_order(evidence, rng.permutation(columns))
    for temperature in np.geomspace(_COLDEST, _NEEDED, sweeps)[::-1]:
        if budget.late:
            break
        _move_each(fits, temperature * rng.gumbel(size=(columns, columns)), np.empty(columns))
        budget.spend(_SWEEP_WORK * columns**3, 0)
    needed = squared_statistics(regress_in_order(evidence, fits.order)) > _NEEDED
    firsts = evidence.starts[:-1]
    edges = np.logical_or.reduceat(np.logical_or.reduceat(needed, firsts), firsts, axis=1)
    return edges & ~np.eye(len(edges), dtype=bool)


def regress_in_order(evidence: Evidence, order: Ints) -> Regressions:
    """A slight ridge keeps constant and redundant columns harmless."""
    rows = float((evidence.sizes - 1).sum())
    ridge = 1e-6 + (len(order) / rows) ** 2
    correlation = unit_diagonal(evidence.pooled)[0][np.ix_(order, order)]
    inverse = np.tril(np.linalg.inv(np.linalg.cholesky(correlation + ridge * np.eye(len(order)))))
    weights, precisions = np.zeros((2, *inverse.shape))
    weights[:, order] = inverse
    precisions[1:] = np.cumsum(weights[:-1] ** 2, axis=0)
    return Regressions(order, weights, precisions, rows)


def squared_statistics(fits: Regressions) -> Floats:
    """Of each slope's t-test, by (cause, effect); zero where the cause does not come first."""
    by_place = fits.rows * fits.weights**2 / np.where(fits.precisions > 0, fits.precisions, np.inf)
    return by_place[np.argsort(fits.order)].T


@inlined
def _cost(weight: float, precision: float, rows: float) -> float:
    return min(rows * weight * weight / (precision + 1e-30), _NEEDED)


@kernel
def swap(fits: Regressions, place: int) -> float:
    """Swap this place with the next, and return what that adds to the cost of the slopes."""
    order, rows = fits.order, fits.rows
    upper, lower = fits.weights[place], fits.weights[place + 1]
    before, between = fits.precisions[place], fits.precisions[place + 1]
    moved = order[place]
    length = math.sqrt(upper[moved] ** 2 + lower[moved] ** 2)
    cos, sin, added = upper[moved] / length, lower[moved] / length, 0.0
    for i in range(len(upper)):
        added -= _cost(upper[i], before[i], rows) + _cost(lower[i], between[i], rows)
        first = 0.0 if i == moved else cos * lower[i] - sin * upper[i]
        upper[i], lower[i] = first, cos * upper[i] + sin * lower[i]
        between[i] = before[i] + first * first
        added += _cost(upper[i], before[i], rows) + _cost(lower[i], between[i], rows)
    order[place], order[place + 1] = order[place + 1], moved
    return added


@kernel
def _move_each(fits: Regressions, noise: Floats, costs: Floats) -> None:
    """Put each column in the place where the cost, less its noise, is least. `costs` is scratch."""
    last = len(fits.order) - 1
    for column in range(last + 1):
        passed = False
        for place in range(last, 0, -1):  # take it to the front
            passed |= fits.order[place] == column
            if passed:
                swap(fits, place - 1)
        costs[0], best = 0.0, 0
        for place in range(1, last + 1):
            costs[place] = costs[place - 1] + swap(fits, place - 1)
            if costs[place] - noise[column, place] < costs[best] - noise[column, best]:
                best = place
        for place in range(last, best, -1):
            swap(fits, place - 1)
