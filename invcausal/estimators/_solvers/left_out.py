"""The error of a set of variables in environments that its fit has not seen."""

from collections.abc import Callable, Iterable

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, RANK_TOLERANCE, SEPARATE, compute_moments, unit_diagonal
from invcausal._data.problem import Problem
from invcausal._data.subsets import Subset
from invcausal.estimators._solvers.anchor import Objective

Errors = Callable[[Subset], Floats]  # a set's mean squared error in each fold left out
RowErrors = Callable[[Subset, Bools], Floats]  # fit on the rows marked; the others' squared errors

_MOST_FOLDS = 10


def fold_of_rows(data: Problem) -> Ints:
    """A fold for each environment. Many are dealt into folds by their mean y, not their labels."""
    ranks = np.lexsort([data.sizes, data.environment_means(data.y)[data.edges[:-1]]]).argsort()
    return (ranks % _MOST_FOLDS)[data.codes]


def refitting_errors(data: Problem, row_errors: RowErrors) -> Errors:
    """For any model, which is fitted anew for each fold."""
    folds = fold_of_rows(data)

    def error(subset: Subset, left_out: Bools) -> float:
        weights = None if data.weights is None else data.weights[left_out]
        return float(np.average(row_errors(subset, ~left_out), weights=weights))

    return lambda subset: np.array([error(subset, folds == k) for k in range(folds.max() + 1)])


def least_squares_errors(targets: Iterable[Problem], folds: Ints) -> Errors:
    """For least squares, from the moments. The errors of several targets are summed."""
    parts = []
    for data in targets:
        moments = compute_moments(data.regrouped(folds))
        unit = 1 / (moments.grams[POOLED, -1, -1] / data.rows)
        own = []
        for k, mean in enumerate(moments.means):
            pool = Objective(moments).pool(without=k)
            shift = mean - pool.mean
            seen = moments.grams[SEPARATE + k] / moments.totals[k] + np.outer(shift, shift)
            own.append((*unit_diagonal(pool.total), seen * unit))
        parts.append(own)

    def error(columns: list[int], correlation: Floats, factor: Floats, seen: Floats) -> float:
        inner, used = correlation[np.ix_(columns, columns)], [*columns, -1]
        slopes = np.linalg.lstsq(inner, correlation[columns, -1], RANK_TOLERANCE)[0]
        residual = np.append(-slopes * factor[columns] / (factor[-1] or 1.0), 1.0)
        return float(residual @ seen[np.ix_(used, used)] @ residual)

    def errors(subset: Subset) -> Floats:
        columns = data.columns(sorted(subset))
        return np.sum([[error(columns, *fold) for fold in own] for own in parts], axis=0)

    return errors
