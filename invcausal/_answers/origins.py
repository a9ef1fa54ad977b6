"""How much a variable's rows look like the origin of a change, however few they are.

The shift model's probability was measured on experiments with many rows, and it saturates. It can
neither rank gross faults nor see one in a single row, or in a column that used to be constant. So
under each of its graphs, and under the empty one, every mechanism is fitted to the baseline alone
and then applied to each other environment. Its residual there has a level and a spread. If the
mechanism is unchanged, both depart by Student's law; if not, by a wide one of Cauchy's.
The graphs that need the fewest changes weigh the most.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.moments import SEPARATE, compute_moments
from invcausal._data.problem import Problem
from invcausal._data.subsets import distinct_rows
from invcausal._shifts.bulk import two_valued

_GRAPHS = 24
_TAILS = 6  # Student's degrees of freedom for drift, misfit, a spread and a single row
_WIDTH = 4.0  # of a change, in standard errors
# Of a column's standard deviation, so much is no change, however many rows show it. Some batches
# hardly drift, and the runs of a machine do. The columns that stayed put tell which it is.
_DRIFTS = np.array([[0.02], [0.08]])
_MISFIT = 0.2  # of the move that the parents pass on: so much is no change either


class Design(NamedTuple):
    """What the user says of how the rows were taken."""

    independent: bool  # their order means nothing
    arms: bool  # they were put into environments at random, so there is no drift


class Standardised(NamedTuple):
    """The environments' moments, in units of the baseline's standard deviations."""

    shifts: Floats  # (environments, columns): the means, less the baseline's
    covariances: Floats  # (environments, columns, columns)
    worth: Floats  # (environments, columns): in independent rows
    kurtosis: Floats  # by column, in the baseline
    parts: float  # how many independent ones tell how the rows depend on each other
    has_spread: Bools  # by environment: it has more than one row
    baseline: int


class Origins(NamedTuple):
    """By environment and variable."""

    log_odds: Floats  # of a change, if there is about one in each environment
    worth: Floats  # in independent rows: of the environment or the baseline, whichever has fewer


def weigh_origins(
    data: Problem, means: Floats, baseline: int, graphs: Bools, known: Bools, design: Design
) -> Origins:
    """The evidence that each variable's mechanism differs from the baseline's.

    `means` are those of the observed cells. `graphs` are sampled, and all have the `known` edges.
    """
    moments, size = _standardise(data, means, baseline, design.independent), len(known)
    drifts = np.zeros((1, 1)) if design.arms else _DRIFTS
    graphs = np.concatenate([graphs[:: -(-len(graphs) // _GRAPHS)], known[None]])
    densities = np.zeros((size, len(graphs), 2, len(drifts), len(data.sizes)))
    for column, j in enumerate(data.owners.tolist()):
        parent_sets, which = distinct_rows(graphs[:, data.owners, j])
        by_set = [
            _log_densities(moments, np.flatnonzero(held), column, drifts) for held in parent_sets
        ]
        densities[j] += np.array(by_set)[which]
    densities[..., baseline] = 0
    kept, changed = densities[:, :, 0], densities[:, :, 1] - math.log(size)
    either = np.logaddexp(kept, changed)  # (variables, graphs, drifts, environments)
    # Each environment weighs the graphs for itself, but all share the drift.
    by_drift = logsumexp(either.sum(axis=0), axis=0)
    rest = either.sum(axis=0) - either + by_drift.sum(axis=1, keepdims=True) - by_drift
    log_odds = logsumexp(rest + changed, axis=(1, 2)) - logsumexp(rest + kept, axis=(1, 2))
    worth = np.minimum(moments.worth, moments.worth[baseline])
    return Origins(log_odds.T, np.maximum.reduceat(worth, data.starts[:-1], axis=1))


def _standardise(data: Problem, means: Floats, baseline: int, independent: bool) -> Standardised:
    moments, inside = compute_moments(data), slice(*data.edges[baseline : baseline + 2])
    covariances = moments.grams[SEPARATE:] / data.totals[:, None, None]
    centred = data.centred(moments.standardise(data, range(len(data.values))))
    seen = np.add.reduceat(~data.gaps_by_column(), data.edges[:-1], axis=1).T
    worth = _independent_rows(data, centred, seen, baseline, independent)
    unseen = _unseen_variances(
        data.values * moments.scale[:, None], seen[baseline], worth[baseline]
    )
    units = np.sqrt(covariances[baseline].diagonal() + unseen) + 1e-100
    covariances = covariances / units / units[:, None]
    kurtosis = np.mean((centred[:, inside] / units[:, None]) ** 4, axis=1).clip(3)
    shifts = (means - means[baseline]) * moments.scale / units
    parts = data.rows if data.dependence is None else data.dependence.freedom
    has_spread = data.sizes > 1
    return Standardised(shifts, covariances, worth, kurtosis, parts, has_spread, baseline)


def _unseen_variances(values: Floats, seen: Ints, worth: Floats) -> Floats:
    """What each column may do that the baseline's n rows did not show.

    A yes/no column may take its other value once in n + 1 rows, by the rule of succession. Any
    other may stray by that share of its range, and of its size if it sat still or crept.
    """
    share, ranges = 1 / (seen + 1), np.ptp(values, axis=1)
    strays = ranges**2 + (np.abs(values).max(axis=1) / worth.clip(1)) ** 2
    return np.where(two_valued(values) & (ranges > 0), share * ranges**2, 0) + share**2 * strays


def _independent_rows(
    data: Problem, centred: Floats, seen: Ints, baseline: int, independent: bool
) -> Floats:
    """By environment and column: what the observed cells are worth for a mean.

    The design effect is the largest of three: that of a first-order autoregression along the
    baseline's rows, the same along the others', and that of the problem's own dependence. A column
    that is constant in the baseline is worth one row.
    """
    starts, steps = data.edges[:-1], np.diff(centred, prepend=0)
    steps[:, starts] = 0
    steps, squares = (np.add.reduceat(values**2, starts, axis=1).T for values in (steps, centred))
    squares += 1e-300
    alike, others = 1 - steps / squares / 2, (data.sizes > 2) & (np.arange(len(seen)) != baseline)
    alike = np.maximum(alike[baseline], others @ alike / max(others.sum(), 1))
    alike = alike.clip(0, 0.9999) * (not independent)
    sums = independent_sums(data.dependence, centred * (data.codes == baseline))
    worth = seen / np.maximum((1 + alike) / (1 - alike), np.vecdot(sums, sums) / squares[baseline])
    if data.weights is not None:  # Kish's effective size
        worth *= (data.totals**2 / np.add.reduceat(data.weights**2, starts) / data.sizes)[:, None]
    return np.maximum(worth * (squares[baseline] > 1e-20), np.where(seen > 0, 1, 1e-9))


def _log_densities(
    moments: Standardised, parents: Ints, column: int, drifts: Floats
) -> tuple[Floats, Floats]:
    """By drift and environment: of a column's residual if its mechanism is kept, and if not."""
    columns, baseline = np.append(parents, column), moments.baseline
    covariances, worth = moments.covariances[:, columns[:, None], columns], moments.worth[:, column]
    # Correlations are shrunk where the rows are worth little beside the cost of choosing k parents
    # from p columns, which is k log p (Foster and George 1994).
    cost = len(parents) * math.log(len(moments.kurtosis))
    trusted = 0.9999 / np.sqrt(1 + (cost / moments.worth[baseline, columns]) ** 2)
    correlation = covariances[baseline] * trusted * trusted[:, None]
    np.fill_diagonal(correlation, 1.0)
    precision = np.linalg.inv(correlation[:-1, :-1])
    weights = np.append(-precision @ correlation[-1, :-1], 1.0)
    weights /= np.sqrt(weights @ correlation[-1])  # for a residual of unit variance
    shifts, gain = moments.shifts[:, columns], weights[-1]
    levels, spreads = shifts @ weights, np.sqrt((covariances @ weights @ weights).clip(0))
    chance = 1 / worth + 1 / worth[baseline]

    # A mean of many rows is nearly normal. Satterthwaite's formula joins its tails to the others.
    leverage = np.vecdot(shifts[:, :-1] @ precision, shifts[:, :-1])
    sampling = chance + leverage / worth[baseline].clip(1)
    allowed = (drifts * gain) ** 2 + (_MISFIT * (gain * shifts[:, -1] - levels)) ** 2
    freedom = _TAILS + np.minimum(worth, min(worth[baseline], moments.parts))
    freedom = (sampling + allowed) ** 2 / (sampling**2 / freedom + allowed**2 / _TAILS)
    same_level, new_level = _kept_or_not(levels, sampling + allowed, freedom, gain)

    variances = covariances[:, -1, -1]
    passed_on = (gain * np.sqrt(variances) - spreads).clip(0) * (variances > 1)
    errors = (moments.kurtosis[column] - 1) / 2 * chance + drifts**2 + (_MISFIT * passed_on) ** 2
    same_spread, new_spread = _kept_or_not(spreads - spreads[baseline], errors, _TAILS, gain) * (
        moments.has_spread & moments.has_spread[baseline]
    )
    return same_level + same_spread, new_level + new_spread


def _kept_or_not(departures: Floats, errors: Floats, freedom: Floats | int, gain: float) -> Floats:
    """Student's and Cauchy's log density. The `gain` takes them to the column's own units, so that
    graphs can be compared."""
    squares = departures**2 / errors
    student = -betaln(freedom / 2, 0.5) - np.log(freedom) / 2
    student = student - (freedom + 1) / 2 * np.log1p(squares / freedom)
    cauchy = -math.log(np.pi * _WIDTH) - np.log1p(squares / _WIDTH**2)
    return np.array([student, cauchy]) + math.log(gain) - np.log(errors) / 2
