"""The most that dependence can add to the mean test's variance, for any set."""

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.design_effect import Cells
from invcausal._data.problem import Problem

_CEILING_LEVEL = 1e-3
_LEAST_KEPT = 0.2  # of the noise, by the larger fit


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
