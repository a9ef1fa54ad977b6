"""Choosing the set of variables that a subset estimator predicts from.

The search gives the accepted set that least squares ranks first. Here are the steps around it:
setting outliers aside, correcting that set, and falling back on the errors in environments left
out when no set is accepted.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import chdtri

from invcausal._budget import Options
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.gram import RANK_TOLERANCE, regress, whitening
from invcausal._data.messages import count, listing, warn
from invcausal._data.moments import POOLED, SEPARATE, WITHIN, compute_moments
from invcausal._data.problem import Problem, offsets
from invcausal._data.subsets import Subset, best_by, climb, flips
from invcausal._icp.search.predictive import Predictive, most_predictive
from invcausal._icp.search.ranking import Ranker
from invcausal._models.choice import choose_model
from invcausal._models.protocol import Model
from invcausal._shifts.target import explain_target
from invcausal.estimators._anchor_solvers import Objective

# --------------------------------------------------------------------------------------------------
# The rows that a set is chosen on: without gross outliers.
# --------------------------------------------------------------------------------------------------

# An outlier is so many times as far from its environment's median as all but this share of rows.
_OUTLYING, _FURTHEST = 10.0, 0.02


def without_outliers(data: Problem) -> Problem:
    """One outlier can hold nearly all of a column's variance, and so hide what it goes with."""
    outlying, names = np.zeros(data.rows, bool), []
    for name, column in zip([*data.owners, None], data.values, strict=True):
        medians = [np.median(values) for values in np.split(column, data.edges[1:-1])]
        distances = np.abs(column - np.repeat(medians, data.sizes))
        if (apart := distances[distances > 0]).size > 2:
            far = distances / _OUTLYING > np.quantile(apart, 1 - _FURTHEST, method="lower")
            outlying |= far
            names += [data.target if name is None else data.names[name]] * bool(far.any())
    # No environment is emptied.
    outlying &= np.logical_or.reduceat(~outlying, data.edges[:-1])[data.codes]
    if not outlying.any():
        return data
    warn(
        f"Set aside {count(int(outlying.sum()), 'row')} with wild values of {listing(names)}, "
        f"at the positions {listing(np.sort(data.source_rows[outlying]).tolist())}."
    )
    return data.take(np.flatnonzero(~outlying))


# --------------------------------------------------------------------------------------------------
# The error of a set of variables in environments that its fit has not seen.
# --------------------------------------------------------------------------------------------------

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
        by_fold = []
        for k, mean in enumerate(moments.means):
            pool = Objective(moments).pool(without=k)
            shift = mean - pool.mean
            seen = moments.grams[SEPARATE + k] / moments.totals[k] + np.outer(shift, shift)
            by_fold.append((pool.total, seen * unit))
        parts.append(by_fold)

    def error(columns: list[int], fitted: Floats, left_out: Floats) -> float:
        residual = regress(fitted, columns)[0]
        return float(residual @ left_out @ residual)

    def errors(subset: Subset) -> Floats:
        columns = data.columns(sorted(subset))
        return np.sum([[error(columns, *fold) for fold in by_fold] for by_fold in parts], axis=0)

    return errors


# --------------------------------------------------------------------------------------------------
# Corrections to the accepted set that least squares ranks first.
# --------------------------------------------------------------------------------------------------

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
    data, grams = targets[0], np.array([compute_moments(target).grams for target in targets])
    grams /= grams[:, POOLED, -1, -1, None, None, None]
    worth = data.rows / max(_design_effect(target, subset) for target in targets)

    @cache
    def squares(variables: Subset) -> tuple[float, Floats]:
        """What a pooled fit leaves, and the two misfits in that."""
        columns = [*data.columns(sorted(variables)), -1]
        left = np.sum([[_left(gram, columns) for gram in fits] for fits in grams], axis=0)
        return left[POOLED], left[POOLED] - [left[WITHIN], left[SEPARATE:].sum()]

    def worth_adding(smaller: Subset, larger: Subset) -> bool:
        (before, misfits), (after, more) = squares(smaller), squares(larger)
        if after >= before * data.rows ** (-len(data.columns(larger - smaller)) / data.rows):
            return False  # of no use, by Schwarz's criterion
        freedom = (len(data.sizes) - 1) * np.array([1, len(data.columns(larger)) + 1])
        limits = chdtri(freedom * len(targets), options.alpha / len(data.names)) / len(targets)
        return bool(((more - misfits) * worth < limits * before).all())

    candidates = frozenset(range(len(data.names))) - barred
    while len(subset) < options.largest(len(data.names)) and squares(subset)[0] > RANK_TOLERANCE:
        larger = [subset | {j} for j in sorted(candidates - subset)]
        if not (larger := [candidate for candidate in larger if worth_adding(subset, candidate)]):
            break
        subset = min(larger, key=lambda candidate: squares(candidate)[0])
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
        [column - data.environment_means(column) for column in data.select(sorted(subset)).values]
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


# --------------------------------------------------------------------------------------------------
# The set to predict from when none is invariant.
# --------------------------------------------------------------------------------------------------

# Environments are few, so the best of several sets on them is partly lucky. Dropping variables must
# cut the error in the worst one by this share.
_LEAST_GAIN = 0.25
_MOST_LOSS = 0.05


def fallback(model: Model, options: Options, quick: Errors, fitted: Errors) -> Subset:
    """The full set, unless another does clearly better in the worst environment left out.

    The others are the shift model's parents of y, alone and with whichever other variables help.
    `quick` gives the errors of least squares, which propose sets. `fitted` gives those of the
    model that will be fitted, which decide.
    """
    full = _full_set(model, options)
    shifts = explain_target(model.data, model.moments, options, options.budget())
    parents = frozenset(j for j in full if shifts.probabilities[j] > 0.5)
    candidates = [full, _pruned(full, shifts.considered - parents, quick), parents]

    def cost(subset: Subset) -> float:
        return fitted(subset).max() * (1 - _LEAST_GAIN if subset == full else 1)

    return min(dict.fromkeys(candidates), key=cost)


def always_loses(model: Model, options: Options, subset: Subset, errors: Errors) -> bool:
    """Whether the full set is clearly better, and better in every environment left out."""
    if subset == (full := _full_set(model, options)):
        return False
    of_subset, others = errors(subset), errors(full)
    return bool((of_subset > others).all() and of_subset.mean() > (1 + _MOST_LOSS) * others.mean())


def _full_set(model: Model, options: Options) -> Subset:
    """All the variables, or as many of the most important as `max_size` allows."""
    count = len(model.data.names)
    if (largest := options.largest(count)) >= count:
        return frozenset(range(count))
    return frozenset(Ranker(model.data, model.moments).rank().order[:largest])


def _pruned(subset: Subset, doubtful: Subset, errors: Errors) -> Subset:
    """Drop doubtful variables one at a time, while that lowers the error by more than rounding."""
    merit = best_by(lambda kept: -errors(kept).mean() * (1 - 1e-9 * len(kept)))
    return climb(subset, lambda kept: flips(kept, sorted(kept & doubtful)), merit)[1]
