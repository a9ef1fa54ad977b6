"""Moments that count weighted or dependent rows for what they are worth."""

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.dependence import Dependence, independent_sums
from invcausal._data.moments import Moments, compute_moments, counted_as
from invcausal._data.noise import find_noise
from invcausal._data.problem import Problem


def independent_moments(data: Problem, moments: Moments | None = None) -> Moments:
    """The weighted moments, as if from as many independent rows as these are worth.

    Their `rows` has those numbers. `moments` are the data's own, if already known.
    """
    moments = compute_moments(data) if moments is None else moments
    if data.weights is None and data.dependence is None and data.absorbed is None:
        return moments
    worth = data.sizes / design_effects(data).max(initial=1)
    if data.weights is not None:  # Kish's effective size
        worth *= data.totals**2 / np.add.reduceat(data.weights**2, data.edges[:-1]) / data.sizes
    return counted_as(moments, np.minimum(np.maximum(worth.round(), 2), moments.rows).astype(int))


def design_effects(data: Problem) -> Floats:
    """How many times dependence multiplies a variance: for the target, or else for each column.

    It is the most for an environment's mean of the column, that of its residual, and a slope.
    With few groups it is raised, to do the work of Student's t.
    """
    if data.dependence is None:
        return np.ones(len(data.values) - data.starts[-1] or len(data.values))
    dependence, (residuals, targets) = data.dependence, find_noise(data)
    weights = np.ones(data.rows) if data.weights is None else data.weights
    cells, lost = _split_by_environment(data, dependence, weights)
    if lost > 0.9:  # no environment has two groups to compare
        return np.full(len(targets), float(cells.span))

    def ratios(scores: Floats, groups: Dependence) -> Floats:
        scores = scores * weights
        grouped = (independent_sums(groups, scores) ** 2).sum(axis=1)
        return grouped / ((scores**2).sum(axis=1) + 1e-300)

    def centred(columns: Floats) -> Floats:
        return columns - np.array([data.environment_means(own) for own in columns])

    levels = np.maximum(ratios(centred(residuals), cells), ratios(centred(targets), cells))
    slopes = ratios(centred(residuals * (targets - residuals)), dependence)
    student = (1 + 2 / max(min(dependence.freedom, cells.freedom * (1 - lost)), 1)) ** 2
    return np.maximum(np.maximum(levels, slopes) / (1 - lost) * student, 1.0)


def _split_by_environment(
    data: Problem, dependence: Dependence, weights: Floats
) -> tuple[Dependence, float]:
    """The groups, a cluster's part in each environment as one; and the share of their variance
    that goes with the environments' means."""
    stretches = dependence.groups // (dependence.lags + 1)
    pairs, of_row = np.unique(data.codes * dependence.size + stretches, return_inverse=True)
    sizes = np.bincount(of_row, weights)
    lost = float((sizes**2 / data.totals[pairs // dependence.size]).sum() / data.rows)
    cells = dependence if dependence.lags else dependence._replace(groups=of_row, size=len(pairs))
    return cells, lost
