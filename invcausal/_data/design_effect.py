"""Moments that count weighted or dependent rows for what they are worth."""

import numpy as np

from invcausal._data.dependence import independent_sums
from invcausal._data.moments import Moments, compute_moments, counted_as, within_blocks
from invcausal._data.problem import Problem


def independent_moments(data: Problem, moments: Moments | None = None) -> Moments:
    """The weighted moments, as if from as many independent rows as these are worth.

    `freedom[SEPARATE:] + 1` has those numbers. `moments` are the data's own, if already known.
    """
    moments = compute_moments(data) if moments is None else moments
    if data.weights is None and data.dependence is None and data.absorbed is None:
        return moments
    rows = np.minimum(data.sizes / design_effect(data, moments), moments.rows)
    return counted_as(moments, np.maximum(rows.round(), np.minimum(moments.rows, 2)).astype(int))


def design_effect(data: Problem, moments: Moments) -> float:
    """How many times the variance of a column's mean exceeds that in independent rows."""
    centred = np.hstack(list(within_blocks(data, moments)))
    weights = np.ones(data.rows) if data.weights is None else data.weights
    variances = (independent_sums(data.dependence, centred * weights) ** 2).sum(axis=1)
    return max(float((variances / (centred**2 @ weights + 1e-300)).max()), 1.0)
