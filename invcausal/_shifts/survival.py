"""A survival outcome as one column that the shift model can fit.

Under proportional hazards a rising function of the time is linear in its causes, plus noise. A
censored time is only a lower bound on it. Left as it is, it would make shorter follow-up look like
a change of mechanism, and a marker of the true time look like a cause. So it is drawn from its law
given the bound and the rest of its row, as in Tobit regression.
"""

from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from invcausal._data.arrays import Floats
from invcausal._data.outcome import Outcome, null_residuals
from invcausal._data.problem import Problem
from invcausal._shifts.bulk import Bulk, centred, inverse_gram

_STEPS = 50
_GOLDEN = (np.sqrt(5) - 1) / 2  # its multiples spread evenly over the unit interval


def with_completed_times(bulk: Bulk) -> Bulk:
    """The outcome becomes the normal score of the time, and the rows count by their information."""
    data = bulk.data
    times, events = data.outcome.times_and_events(bulk.untransformed.y)
    hazards = events - null_residuals(times, events, data.weights)
    bounds, censored = -ndtri(np.exp(-hazards - 0.5 / data.rows)), events == 0

    # Expectation and maximisation, with a level for each environment.
    columns = centred(data, data.values[: data.starts[-1]])
    columns /= np.abs(columns).max(axis=1, keepdims=True) + 1e-300
    projection, expected, unknown = inverse_gram(columns @ columns.T) @ columns, bounds, 0 * bounds
    for _ in range(_STEPS):
        fitted = expected - centred(data, expected) + projection @ expected @ columns
        deviation = np.sqrt(np.mean((expected - fitted) ** 2 + unknown)) + 1e-9
        cuts = (bounds - fitted) / deviation
        mills = np.exp(-(cuts**2) / 2 - log_ndtr(-cuts)) / np.sqrt(2 * np.pi)
        expected = np.where(censored, fitted + deviation * mills, bounds)
        unknown = censored * deviation**2 * (1 - mills * (mills - cuts)).clip(0, 1)

    # Evenly spread shares stand in for random ones, so that the rows' order does not matter.
    ranks = np.lexsort([cuts.round(9), censored, data.codes]).argsort()
    draws = fitted - deviation * ndtri_exp(log_ndtr(-cuts) + np.log((ranks + 0.5) * _GOLDEN % 1))
    lost = np.add.reduceat(unknown, data.edges[:-1]) / deviation**2 / data.sizes
    completed = np.where(censored, draws, bounds)
    return bulk._replace(
        data=_with_outcome(data, completed),
        untransformed=_with_outcome(bulk.untransformed, completed),
        scales=np.append(bulk.scales[:-1], 0),
        information=(1 - lost) * (1 if bulk.information is None else bulk.information),
    )


def _with_outcome(data: Problem, y: Floats) -> Problem:
    return replace(data, outcome=Outcome(data.target, ()), values=np.vstack([data.values[:-1], y]))
