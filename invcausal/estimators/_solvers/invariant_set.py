"""Corrections to the accepted set that least squares ranks first."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import chdtri

from invcausal._budget import Options
from invcausal._data.arrays import Floats
from invcausal._data.dependence import independent_sums
from invcausal._data.moments import POOLED, RANK_TOLERANCE, SEPARATE, WITHIN, compute_moments
from invcausal._data.problem import Problem, offsets
from invcausal._data.subsets import Subset
from invcausal._icp.search.predictive import Predictive, most_predictive
from invcausal._icp.search.ranking import Ranker
from invcausal._linalg.basis import whitening
from invcausal._models.choice import choose_model
from invcausal._models.protocol import Model

# With fewer errors than this to expect in an environment, a test of their mean sees nothing.
_LEAST_ERRORS = 10.0


def widened(model: Model, subset: Subset, options: Options, barred: Subset) -> Subset:
    """Add each variable with which the set stays accepted.

    Least squares sees no use in a variable that acts through a curve or a product, but another
    model may. It should lose only the variables that break invariance.
    """
    largest = options.largest(len(model.data.names))
    for j in Ranker(model.data, model.moments).rank(barred | subset).order:
        if len(subset) < largest and model.pvalue(sorted(subset | {j})) > options.alpha:
            subset |= {j}
    return subset


def restored(
    targets: Sequence[Problem], subset: Subset, options: Options, barred: Subset
) -> Subset:
    """Add each useful variable that is not what breaks invariance, the most useful first.

    A set can pass only because it predicts too badly for the test to see how the environments
    differ. A variable that lowers the noise then gets the blame for what it reveals. So it stays
    out only if the misfit that it adds would have shown in the noise of the set without it. The
    misfit is what least squares gains by an intercept for each environment, or by a whole fit.
    It is summed over the `targets`.
    """
    data, grams = targets[0], np.array([compute_moments(own).grams for own in targets])
    grams /= grams[:, POOLED, -1, -1, None, None, None]
    worth = data.rows / max(_design_effect(own, subset) for own in targets)

    @cache
    def squares(own: Subset) -> tuple[float, Floats]:
        """What a pooled fit leaves, and the two misfits in that."""
        columns = [*data.columns(sorted(own)), -1]
        left = np.sum([[_left(gram, columns) for gram in fits] for fits in grams], axis=0)
        return left[POOLED], left[POOLED] - [left[WITHIN], left[SEPARATE:].sum()]

    def welcome(smaller: Subset, larger: Subset) -> bool:
        (before, misfits), (after, more) = squares(smaller), squares(larger)
        if after >= before * data.rows ** (-len(data.columns(larger - smaller)) / data.rows):
            return False  # of no use, by Schwarz's criterion
        freedom = (len(data.sizes) - 1) * np.array([1, len(data.columns(larger)) + 1])
        limits = chdtri(freedom * len(targets), options.alpha / len(data.names)) / len(targets)
        return bool(((more - misfits) * worth < limits * before).all())

    candidates = frozenset(range(len(data.names))) - barred
    while len(subset) < options.largest(len(data.names)) and squares(subset)[0] > RANK_TOLERANCE:
        larger = [subset | {j} for j in sorted(candidates - subset)]
        if not (larger := [own for own in larger if welcome(subset, own)]):
            break
        subset = min(larger, key=lambda own: squares(own)[0])
    return subset


def _left(gram: Floats, columns: list[int]) -> float:
    """The sum of squares that the other columns leave of the last."""
    x = columns[:-1]
    fitted = gram[-1, x] @ whitening(gram[np.ix_(x, x)]) if x else np.zeros(1)
    return float(gram[-1, -1] - fitted @ fitted)


def _design_effect(data: Problem, subset: Subset) -> float:
    """How much weights and dependence multiply the variance of this set's mean residual by."""
    if data.dependence is None and data.weights is None:
        return 1.0
    weights = np.ones(data.rows) if data.weights is None else data.weights
    table = np.array(
        [own - data.environment_means(own) for own in data.select(sorted(subset)).values]
    )
    table *= np.sqrt(weights) / (np.abs(table).max(axis=1, keepdims=True) + 1e-300)
    left = table[-1] - np.linalg.lstsq(table[:-1].T, table[-1])[0] @ table[:-1]
    sums = independent_sums(data.dependence, (left * np.sqrt(weights))[None])
    return max(float((sums**2).sum() / (left @ left + 1e-300)), 1.0)


def untestable(model: Model, subset: Subset, alpha: float) -> Subset:
    """The variables to distrust, if this set separates two classes.

    Such a set passes whatever it holds. So a variable is distrusted if its law within a class
    differs between environments.
    """
    data = model.data
    errors = np.add.reduceat(model.residuals(sorted(subset))[1][: data.rows], data.edges[:-1])
    return frozenset() if errors.min() >= _LEAST_ERRORS else _unstable(data, alpha)


def without(model: Model, found: Predictive, options: Options, barred: Subset) -> Predictive:
    """The best set with none of the `barred` variables, if one of those is invariant."""
    if not barred & found.subset or len(barred) == len(model.data.names):
        return found
    other = most_predictive(model, options, barred)
    return other._replace(exact=False) if other.accepted and other.subset else found


def _unstable(data: Problem, alpha: float) -> Subset:
    def given_class(column: int) -> float:
        values = data.values[[-1, column]]
        reverse = replace(data, names=("class",), levels=((),), starts=offsets([1]), values=values)
        model = choose_model(reverse, "auto", "gaussian").model
        return model.pvalue([0]) if np.ptp(values[1]) else 1.0

    pvalues = np.array([given_class(column) for column in range(len(data.owners))])
    return frozenset(data.owners[pvalues <= alpha / len(pvalues)].tolist())
