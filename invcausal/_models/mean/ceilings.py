"""The most that dependence can add to the mean test's variance, for any set."""

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.design_effect import Cells
from invcausal._data.problem import Problem

_CEILING_LEVEL = 1e-3
_LEAST_KEPT = 0.2  # of the noise, by the larger fit


def find_spanning_ceiling(data: Problem, ceilings: Floats) -> Floats:
    """A lower ceiling for the intercepts of a small set, if clusters span many environments.

    It is the first number, plus the second for each of the set's columns. Such clusters can swell
    one contrast of the environments, such as a trend, but not all: the contrasts' variances add up
    to at most the largest cell for each environment, and the largest cluster for each column. At
    worst that total lies in one direction, whose square follows chi-squared with 1 df.
    """
    dependence, environments = data.dependence, len(data.sizes)
    if dependence is None or dependence.lags or environments < 2:
        return np.array([np.inf, 0.0])
    from scipy.special import chdtri

    cell = np.bincount(Cells.of(data, dependence.groups).of_row).max()
    quantiles = chdtri(1, _CEILING_LEVEL) / chdtri(environments - 1, _CEILING_LEVEL)
    student = ceilings[0] / dependence.span
    if student == np.inf:
        return np.array([np.inf, 0.0])
    return student * quantiles * np.array([environments * cell, dependence.span])


def find_ceilings(data: Problem) -> Floats:
    """By part, the most that dependence can multiply a variance by; infinite with too few groups.

    It allows for the groups that the larger fit of any set uses up, and for Student's law.
    """
    if data.dependence is None:
        return np.ones(2)
    from scipy.special import ndtri, stdtrit

    dependence, columns = data.dependence, len(data.owners)
    groups = np.bincount(Cells.of(data, dependence.groups).environments) / (dependence.lags + 1)
    fitted = 1 + columns * np.array([groups / groups.sum(), np.ones(len(groups))])
    left = groups * (1 - dependence.absorbed) - fitted
    student = (stdtrit(np.maximum(left, 2), _CEILING_LEVEL / 2) / ndtri(_CEILING_LEVEL / 2)) ** 2
    factors = np.where(left > 2, student * groups / np.maximum(left, 2), np.inf)
    # In one long series the factor can be measured, and is far below that of rows all alike.
    kept = (1 - data.persistence * fitted / data.sizes).min(axis=1)
    measured = np.where(
        kept > _LEAST_KEPT, data.persistence / np.maximum(kept, _LEAST_KEPT), np.inf
    )
    return np.minimum(dependence.span * factors.max(axis=1), measured)
